"""`baseline:NAME`: a colour space behind the encoder interface, shown one-pixel patches; or one of whole images."""

import io
from dataclasses import replace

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
    found = []
    for pixels in (255 * images).round().byte().permute(0, 2, 3, 1).numpy():
        Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg", quality=_JPEG_QUALITY)
        found.append(np.asarray(Image.open(file)))
    return torch.from_numpy(np.stack(found)).permute(0, 3, 1, 2) / 255


def load(name: str, options: EncoderOptions) -> Encoder:
    if trip := {"identity": nn.Module.__call__, "jpeg": _through_jpeg}.get(name):
        size = (options.input_size or OWN_MODULE_SIZE,) * 2
        return Encoder(nn.Identity(), Normalisation.of(size), "decoded image", trip, is_baseline=True)
    if name == "pixels":
        return Encoder(nn.Flatten(), Normalisation.of((224, 224)), "encoded pixels", is_baseline=True, flat_maps=False)

    def coordinates(_: nn.Module, images: Tensor) -> Tensor:
        return torch.from_numpy(BASELINES[name](images[:, :, 0, 0].cpu().numpy())).to(images.device)

    normalise = Normalisation.of((1, 1))
    encoder = Encoder(nn.Identity(), normalise, f"{name} coordinates", coordinates, euclidean=True, flat_maps=False)
    return replace(encoder, is_baseline=True, takes_colors_only=True)
