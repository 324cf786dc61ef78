"""`baseline:NAME`: a colour space, which is shown patches of one pixel, or a baseline of whole images."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from encoder_probe.color.spaces import BASELINES
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.options import OWN_MODULE_SIZE, EncoderOptions

_JPEG_QUALITY = 75


def locate(name: str) -> None:
    """Find nothing, since a baseline has no files."""


def _through_jpeg(_: nn.Module, images: Tensor) -> Tensor:
    """Compress and decode N×3×H×W sRGB in [0, 1]."""
    in_8_bits = (255 * images).round().byte().permute(0, 2, 3, 1).numpy()
    decoded = []
    for pixels in in_8_bits:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "jpeg", quality=_JPEG_QUALITY)
        decoded.append(np.asarray(Image.open(file)))
    return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2) / 255


def _color_space(name: str) -> Encoder:
    def coordinates(_: nn.Module, images: Tensor) -> Tensor:
        srgb = images[:, :, 0, 0].cpu().numpy()
        return torch.from_numpy(BASELINES[name](srgb)).to(images.device)

    return Encoder(
        nn.Identity(),
        Normalisation.of((1, 1)),
        f"{name} coordinates",
        coordinates,
        is_baseline=True,
        takes_colors_only=True,
        euclidean=True,
        flat_maps=False,
    )


def load(name: str, options: EncoderOptions) -> Encoder:
    if name in ("identity", "jpeg"):
        round_trip = _through_jpeg if name == "jpeg" else nn.Module.__call__
        side = options.input_size or OWN_MODULE_SIZE
        normalise = Normalisation.of((side, side))
        return Encoder(nn.Identity(), normalise, "decoded image", round_trip, is_baseline=True)
    if name == "pixels":
        return Encoder(nn.Flatten(), Normalisation.of((224, 224)), "encoded pixels", is_baseline=True, flat_maps=False)
    return _color_space(name)
