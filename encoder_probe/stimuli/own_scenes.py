"""`protocol.scene=python:MODULE:FUNCTION`: the user's own scene, which a study identifies by its images and source."""

import torch
from torch import Tensor

from encoder_probe.errors import ProbeError, describe, is_out_of_memory
from encoder_probe.imports import import_named
from encoder_probe.source_hash import package_of, source_hash
from encoder_probe.store import fingerprint

_TRIAL_SIZE = (224, 224)
_TRIAL_COLORS = ((0, 0, 0), (1, 1, 1), (0.5, 0.5, 0.5), (0.8, 0.3, 0.2), (0.25, 0.6, 0.3), (0.2, 0.4, 0.8), (1, 0, 1))
_ROUNDING = 1e-5
_LOWEST, _HIGHEST = -0.5, 1.5  # values beyond these are on another scale, and not an overshoot that we may clip


class OwnScene:
    """Calls the user's function, and checks what it returns."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.draw = import_named(name.removeprefix("python:"), "function")

    def _fault(self, text: str) -> ProbeError:
        return ProbeError(f"The scene {self._name} {text}")

    def __call__(self, colors: Tensor, size: tuple[int, int]) -> Tensor:
        """Draw N×3 sRGB as N×3×H×W sRGB in fp32, on the colours' device."""
        try:
            with torch.autocast(colors.device.type, enabled=False), torch.no_grad():
                images = self.draw(colors.clone(), size)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise self._fault(f"fails ({describe(error)}). It takes N×3 colours and (height, width).") from error
        self._check_shape(images, (len(colors), 3, *size))
        self._check_range(images, colors)
        return images.to(colors.device, torch.float32)

    def _check_shape(self, images: object, shape: tuple[int, ...]) -> None:
        if not isinstance(images, Tensor):
            actual = type(images).__name__
        elif images.shape != shape or not images.is_floating_point():
            actual = f"{images.dtype} of shape {tuple(images.shape)}"
        else:
            return
        raise self._fault(f"must return a float tensor of shape {shape}, and not {actual}.")

    def _check_range(self, images: Tensor, colors: Tensor) -> None:
        # Colours outside sRGB, as under protocol.gamut=extend, may take their images as far out.
        lowest_allowed = _LOWEST + 2 * colors.min().clamp(max=0)
        highest_allowed = _HIGHEST * colors.max().clamp(min=1)
        low, high = torch.aminmax(images)
        if not (low >= lowest_allowed and high <= highest_allowed):  # NaN fails too
            raise self._fault(f"gives values from {low:.3g} to {high:.3g}. It must give sRGB from 0 to 1.")

    def source_hash(self) -> str:
        return source_hash([self.draw], package_of(self._name))

    def drawing_hash(self) -> str:
        """Hash its images of a few fixed colours, and refuse a scene in which an image depends on anything else."""
        colors = torch.tensor(_TRIAL_COLORS)
        images = self(colors, _TRIAL_SIZE).clone()
        subset = [5, 3, 2]
        drawn_again = self(colors[subset], _TRIAL_SIZE)
        if not torch.allclose(drawn_again, images[subset], atol=_ROUNDING):
            raise self._fault(
                "draws another image when it is given a colour again, or among other colours. "
                "Seed any noise inside the function, and draw it once for all images."
            )
        return fingerprint.rounded_hash(images.numpy())
