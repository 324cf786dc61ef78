"""Packs a disc with dots. A layout knows nothing of the figure, so no dot's size or place can give it away."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

SIDE = 512
PAPER = (250, 250, 250)
_RADII = {7.5: 60, 6.0: 220, 4.7: 650, 3.6: 10_000, 2.5: 10_000}  # and the most dots of each
_GAP = 0.7


@dataclass(frozen=True)
class Layout:
    centres: NDArray[np.intp]  # dot × (row, column)
    radii: NDArray[np.float64]
    owner: NDArray[np.int16]  # SIDE × SIDE: the dot on each pixel, or -1 for paper

    def paint(self, colors: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Paint dot × 3 colours as SIDE × SIDE × 3, both 8-bit sRGB."""
        return np.vstack([colors, np.array(PAPER, dtype=np.uint8)]).take(self.owner, axis=0)

    def read(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Read the value at each dot's centre."""
        return image[self.centres[:, 0], self.centres[:, 1]]


@cache
def layout(seed: int, number: int) -> Layout:
    """Drop dots at random, the largest first, wherever there is room."""
    random = np.random.default_rng([seed, number])
    room = SIDE / 2 - 4 - np.hypot(*(np.indices((SIDE, SIDE)) - SIDE / 2))
    owner = np.full((SIDE, SIDE), -1, dtype=np.int16)
    centres: list[tuple[int, int]] = []
    radii: list[float] = []
    for radius, most in _RADII.items():
        stop = len(radii) + most
        for row, column in random.permutation(np.argwhere(room >= radius + _GAP)).tolist():
            if room[row, column] < radius + _GAP:
                continue
            near = np.s_[max(row - 20, 0) : min(row + 21, SIDE), max(column - 20, 0) : min(column + 21, SIDE)]
            down, across = np.ogrid[near]
            outside = np.hypot(down - row, across - column) - radius
            room[near] = np.minimum(room[near], outside)
            owner[near][outside <= 0] = len(radii)
            centres.append((row, column))
            radii.append(radius)
            if len(radii) == stop:
                break
    return Layout(np.array(centres), np.array(radii), owner)
