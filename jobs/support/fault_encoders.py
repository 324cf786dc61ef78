"""Small, slow encoders for the fault job: they sleep, so that a fault can land in mid-run."""

import time

import torch
from torch import Tensor, nn

_SECONDS_AN_IMAGE = 0.002


class Sleepy(nn.Module):
    """No matrix product is used, since on some CPUs its rounding depends on the batch, which a resume changes."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 32, generator=torch.Generator().manual_seed(seed)))

    def forward(self, images: Tensor) -> Tensor:
        """Embed N×3×H×W sRGB in [0, 1] by its middle pixel, and a little by its first."""
        time.sleep(_SECONDS_AN_IMAGE * len(images))
        height, width = images.shape[2:]
        srgb = 0.9 * images[:, :, height // 2, width // 2] + 0.1 * images[:, :, 0, 0]
        red, green, blue = (8 * srgb[:, :, None] * self.weight).unbind(dim=1)
        return torch.sin(1 + red + green + blue)  # black must have a direction too

    def encode_text(self, prompts: list[str]) -> Tensor:
        return torch.stack([torch.sin(sum(prompt.encode()) * self.weight[0]) for prompt in prompts])


class SleepyTint(nn.Module):
    """From images to images, for round trips."""

    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(gain))

    def forward(self, images: Tensor) -> Tensor:
        time.sleep(_SECONDS_AN_IMAGE * len(images))
        return self.gain * images


def first() -> nn.Module:
    return Sleepy(1)


def second() -> nn.Module:
    return Sleepy(2)


def third() -> nn.Module:
    return Sleepy(3)


def first_tint() -> nn.Module:
    return SleepyTint(0.97)


def second_tint() -> nn.Module:
    return SleepyTint(0.92)
