"""`baseline:NAME`: a colour space behind the encoder interface, shown one-pixel patches; or raw pixels."""

import torch
from torch import Tensor, nn

from encoder_probe.color.spaces import BASELINES
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.options import EncoderOptions


def locate(name: str) -> None:
    """Find nothing, since a baseline has no files."""


def load(name: str, options: EncoderOptions) -> Encoder:
    if name == "pixels":
        return Encoder(nn.Flatten(), Normalisation.of((224, 224)), "encoded pixels", is_baseline=True, flat_maps=False)

    def coordinates(_: nn.Module, images: Tensor) -> Tensor:
        return torch.from_numpy(BASELINES[name](images[:, :, 0, 0].cpu().numpy())).to(images.device)

    normalise = Normalisation.of((1, 1))
    return Encoder(
        nn.Identity(), normalise, f"{name} coordinates", coordinates, is_baseline=True, euclidean=True, flat_maps=False
    )
