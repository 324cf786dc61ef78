"""Scenes turn colours into images, on the colours' own device.

A scene takes N×3 sRGB in [0, 1] and an encoder's (height, width). It gives N×3×height×width sRGB in float.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

Scene = Callable[["Tensor", tuple[int, int]], "Tensor"]


def flat(srgb: "Tensor", size: tuple[int, int]) -> "Tensor":
    """A view that stores one pixel an image. Encoders recognise that, and skip the repeated work."""
    return srgb[:, :, None, None].expand(-1, -1, *size)


SCENES: dict[str, Scene] = {"flat": flat}
