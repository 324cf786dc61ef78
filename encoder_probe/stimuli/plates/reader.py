"""Reads a plate from its colours alone: the pixel oracle, and quality control's proof that the figure is there."""

from functools import cache
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from encoder_probe.color.spaces import srgb_to_linear
from encoder_probe.stimuli.plates import vocabulary
from encoder_probe.stimuli.plates.dots import PAPER
from encoder_probe.stimuli.plates.figures import draw_figure

_STEP, _GRID = 4, 40
_DIFFERENT_CHROMATICITY = 0.02
_TO_LINEAR = srgb_to_linear(np.arange(256) / 255)


def _standardise(figure: NDArray[np.floating]) -> NDArray[np.float32]:
    """The figure about its centroid and in units of its own spread, as a unit vector."""
    places, weights = np.indices(figure.shape).reshape(2, -1), figure.ravel() + 1e-12
    centre = np.average(places, axis=1, weights=weights)
    spread = np.sqrt(np.average(((places.T - centre) ** 2).sum(axis=1), weights=weights))
    grid = centre[:, None, None] + spread * (np.indices((_GRID, _GRID)) / (_GRID - 1) - 0.5) * 3.8
    view = ndimage.map_coordinates(figure, grid, order=1).ravel()
    view -= view.mean()
    return (view / (np.linalg.norm(view) + 1e-12)).astype(np.float32)


@cache
def _templates() -> tuple[list[tuple[str, tuple[str, ...]]], NDArray[np.float32]]:
    """Every figure that a plate can show, as (category, parts)."""
    known = [
        *(("number", tuple(str(number))) for number in range(1, 1000)),
        *(("animal", (name,)) for name in vocabulary.ANIMALS),
        *(("object", (name,)) for name in vocabulary.OBJECTS),
        *(("character", (name,)) for name in (*vocabulary.LETTERS, *vocabulary.HANZI)),
        *(("shape", names) for count in (1, 2) for names in permutations(vocabulary.SHAPES, count)),
    ]
    blurred = (ndimage.gaussian_filter((draw_figure(parts, 128, 0.8) > 0).astype(float), 1) for _, parts in known)
    return known, np.stack([_standardise(figure) for figure in blurred])


def read_plate(image: NDArray[np.uint8]) -> tuple[str, tuple[str, ...]]:
    """The known figure that best fits the dots whose chromaticity differs from the rim's. Luminance is divided out."""
    pixels = image[::_STEP, ::_STEP]
    on_dot = (pixels != PAPER).any(axis=-1)
    linear = _TO_LINEAR[pixels] + 1e-6
    chromaticity = linear / linear.sum(axis=-1, keepdims=True)
    rim = on_dot & (np.hypot(*(np.indices(on_dot.shape) / len(on_dot) - 0.5)) > 0.45)
    differs = np.linalg.norm(chromaticity - np.median(chromaticity[rim], axis=0), axis=-1) > _DIFFERENT_CHROMATICITY
    figure, dots = (ndimage.gaussian_filter(mask.astype(float), 1) for mask in (differs & on_dot, on_dot))
    known, templates = _templates()
    return known[int((templates @ _standardise(figure / (dots + 1e-3))).argmax())]
