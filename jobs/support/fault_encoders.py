"""Small, slow encoders for the fault job: they sleep, so that a fault can land in mid-run."""

import time

import torch
from torch import Tensor, nn


class Sleepy(nn.Module):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 32, generator=torch.Generator().manual_seed(seed)))

    def forward(self, images: Tensor) -> Tensor:
        time.sleep(0.004 * len(images))
        # No matrix product, since on some CPUs its rounding depends on the batch, which a resume changes.
        red, green, blue = (8 * images[:, :, 0, :1] * self.weight).unbind(dim=1)
        return torch.sin(red + green + blue)


def first() -> nn.Module:
    return Sleepy(1)


def second() -> nn.Module:
    return Sleepy(2)


def third() -> nn.Module:
    return Sleepy(3)
