"""Packs a disc with dots. A layout knows nothing of the figure, so no dot's size or place can give it away."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

SIDE = 512
PAPER = (250, 250, 250)
_MOST_DOTS = {7.5: 60, 6.0: 220, 4.7: 650, 3.6: 10_000, 2.5: 10_000}  # by radius, in pixels
_GAP = 0.7  # pixels between two dots
_NEIGHBOURHOOD = 20  # pixels, beyond which one dot cannot be in the way of another


@dataclass(frozen=True)
class Layout:
    centres: NDArray[np.intp]  # dot × (row, column)
    radii: NDArray[np.float64]
    owner: NDArray[np.int16]  # SIDE × SIDE: the dot on each pixel, or -1 for paper

    def paint(self, colors: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Paint dot × 3 colours as SIDE × SIDE × 3, both 8-bit sRGB."""
        palette = np.vstack([colors, np.array(PAPER, dtype=np.uint8)])
        return palette.take(self.owner, axis=0)

    def read(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Read the value at each dot's centre."""
        return image[self.centres[:, 0], self.centres[:, 1]]


def _around(pixel: int) -> slice:
    return slice(max(pixel - _NEIGHBOURHOOD, 0), min(pixel + _NEIGHBOURHOOD + 1, SIDE))


@cache
def layout(seed: int, number: int) -> Layout:
    """Drop dots at random, the largest first, wherever there is room."""
    random = np.random.default_rng([seed, number])
    from_centre = np.hypot(*(np.indices((SIDE, SIDE)) - SIDE / 2))
    room = SIDE / 2 - 4 - from_centre  # each pixel's distance to the rim, or to the nearest dot
    owner = np.full((SIDE, SIDE), -1, dtype=np.int16)
    centres: list[tuple[int, int]] = []
    radii: list[float] = []
    for radius, most in _MOST_DOTS.items():
        stop = len(radii) + most
        candidates = random.permutation(np.argwhere(room >= radius + _GAP))
        for row, column in candidates.tolist():
            if room[row, column] < radius + _GAP:  # a dot has landed near it since
                continue
            near = (_around(row), _around(column))
            down, across = np.ogrid[near]
            to_edge = np.hypot(down - row, across - column) - radius
            room[near] = np.minimum(room[near], to_edge)
            owner[near][to_edge <= 0] = len(radii)
            centres.append((row, column))
            radii.append(radius)
            if len(radii) == stop:
                break
    return Layout(np.array(centres), np.array(radii), owner)
