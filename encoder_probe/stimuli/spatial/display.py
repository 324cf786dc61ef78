"""Draws the spatial tests' images, on a display with the sRGB curve and a peak of 400 cd/m²."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats, linear_to_srgb
from encoder_probe.stimuli.scenes import Scene
from encoder_probe.stimuli.spatial.conditions import FLOOR, PEAK, Condition, Size

if TYPE_CHECKING:
    from torch import Tensor

_KNEE = 0.04045 / 12.92


def example(condition: Condition, contrast: float, size: Size) -> Floats:
    """H×W×3 sRGB in [0, 1], for a figure."""
    mask, target = (each.draw(size)[..., None] for each in (condition.mask, condition.target))
    light = (1 + condition.mask_contrast * mask) * condition.ground + contrast * target * condition.axis
    return linear_to_srgb((condition.luminance * light).clip(FLOOR, PEAK) / PEAK)


class PatternScene(Scene):
    """Takes (condition, contrast, 0) in place of a colour, so that an embedder can batch it."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        super().__init__()
        self.is_flat, self._conditions = False, conditions
        grounds = [(each.luminance, each.ground, each.mask, each.mask_contrast) for each in conditions]
        self._first_with_ground = np.array([grounds.index(each) for each in grounds])

    def codes(self, condition: NDArray[Any] | int, contrast: NDArray[Any] | float) -> NDArray[np.float32]:
        """… × 3."""
        return np.stack(np.broadcast_arrays(condition, contrast, 0), axis=-1).astype(np.float32)

    def references(self, condition: NDArray[Any] | int) -> NDArray[np.float32]:
        """Equal images get equal codes."""
        return self.codes(self._first_with_ground[condition], 0)

    def _tables(self, size: Size) -> list[NDArray[Any]]:
        """The patterns; for each condition, which are its mask and its target; and its three colours."""
        used = [(each.mask, each.target) for each in self._conditions]
        patterns = list(dict.fromkeys(pattern for pair in used for pattern in pair))
        colors = [
            each.luminance / PEAK * np.array([each.ground, np.multiply(each.mask_contrast, each.ground), each.axis])
            for each in self._conditions
        ]
        planes = np.array([each.draw(size) for each in patterns], dtype=np.float32)
        return [planes[:, None], np.array([list(map(patterns.index, pair)) for pair in used]), np.array(colors)]

    def __call__(self, colors: "Tensor", size: Size) -> "Tensor":
        if (key := (size, colors.device)) not in self._on_device:
            self._on_device[key] = tuple(map(colors.new_tensor, self._tables(size)))
        planes, places, own_colors = self._on_device[key]
        condition, contrast = colors[:, 0].long(), colors[:, 1, None, None, None]
        (mask, target), (ground, mask_color, axis) = (
            places[condition].long().T,
            own_colors[condition, :, :, None, None].unbind(1),
        )
        linear = (
            ground.addcmul(mask_color, planes[mask]).addcmul_(contrast * axis, planes[target]).clamp_(FLOOR / PEAK, 1)
        )
        # The sRGB curve is the lower of its two parts. On a CPU, pow and where would take several times as long.
        upper = linear.clamp_min(_KNEE).log_().div_(2.4).exp_().mul_(1.055).sub_(0.055)
        return upper.clamp_max_(linear.mul_(12.92))
