"""Quality control, on a plate's final 8-bit pixels. Reading a plate from its colours alone is also the oracle."""

from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.stats import rankdata

from encoder_probe.color.deficiency import DEFICIENCIES, simulate
from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, srgb_to_lab, srgb_to_linear
from encoder_probe.stimuli.plates import vocabulary
from encoder_probe.stimuli.plates.dots import PAPER, Layout
from encoder_probe.stimuli.plates.figures import draw_figure

_STEP, _GRID = 4, 40
_DIFFERENT_CHROMATICITY = 0.02
_TO_LINEAR = srgb_to_linear(np.arange(256) / 255)

MIN_CONTRAST = 8.0  # ΔE00 between the mean colours of ground and figure
MAX_SIMULATED_CONTRAST = 3.0
MAX_LEAK = 0.06  # see `leak`
MAX_SIMULATED_LEAK = 0.08


def _standardise(figure: NDArray[np.floating]) -> NDArray[np.float32]:
    """Give the figure about its centroid and in units of its own spread, as a unit vector."""
    places = np.indices(figure.shape).reshape(2, -1)
    weights = figure.ravel() + 1e-12
    centre = np.average(places, axis=1, weights=weights)
    spread = np.sqrt(np.average(((places.T - centre) ** 2).sum(axis=1), weights=weights))
    grid = centre[:, None, None] + spread * (np.indices((_GRID, _GRID)) / (_GRID - 1) - 0.5) * 3.8
    view = ndimage.map_coordinates(figure, grid, order=1).ravel()
    view -= view.mean()
    return (view / (np.linalg.norm(view) + 1e-12)).astype(np.float32)


@cache
def _templates() -> tuple[list[tuple[str, tuple[str, ...]]], NDArray[np.float32]]:
    """List every figure that a plate can show, as (category, parts)."""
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
    """Find the known figure that best fits the dots whose chromaticity differs from the rim's.

    Luminance is divided out.
    """
    pixels = image[::_STEP, ::_STEP]
    on_dot = (pixels != PAPER).any(axis=-1)
    linear = _TO_LINEAR[pixels] + 1e-6
    chromaticity = linear / linear.sum(axis=-1, keepdims=True)
    rim = on_dot & (np.hypot(*(np.indices(on_dot.shape) / len(on_dot) - 0.5)) > 0.45)
    differs = np.linalg.norm(chromaticity - np.median(chromaticity[rim], axis=0), axis=-1) > _DIFFERENT_CHROMATICITY
    figure, dots = (ndimage.gaussian_filter(mask.astype(float), 1) for mask in (differs & on_dot, on_dot))
    known, templates = _templates()
    return known[int((templates @ _standardise(figure / (dots + 1e-3))).argmax())]


def leak(values: Floats, in_figure: NDArray[np.bool_]) -> float:
    """Measure how well `values` sort figure dots from ground dots: |AUC − ½|, from 0 (not at all) to ½ (fully)."""
    figure = in_figure.sum()
    ground = (~in_figure).sum()
    return float(abs((rankdata(values)[in_figure].sum() - figure * (figure + 1) / 2) / (figure * ground) - 0.5))


def _contrast(lab: Floats, part: NDArray[np.uint8]) -> float:
    """Measure the contrast of the figure's faintest part."""
    ground, *figure = (lab[part == number].mean(axis=0) for number in np.unique(part))
    return float(ciede2000(ground, figure).min())


@dataclass(frozen=True)
class Quality:
    contrast: float
    luminance_leak: float
    size_leak: float
    simulated_contrast: float | None
    simulated_leak: float | None


def inspect(
    image: NDArray[np.uint8], layout: Layout, part: NDArray[np.uint8], parts: tuple[str, ...], axis: str
) -> tuple[Quality, str | None]:
    """Give the measures, and the first check that fails.

    `part` is 0 for a ground dot. A control may show in luminance.
    """
    srgb = layout.read(image) / 255
    lab = srgb_to_lab(srgb)
    in_figure = part > 0
    seen = srgb_to_lab(simulate(srgb, axis)) if axis in DEFICIENCIES else None
    quality = Quality(
        round(_contrast(lab, part), 3),
        round(leak(lab[:, 0], in_figure), 4),
        round(leak(layout.radii, in_figure), 4),
        None if seen is None else round(_contrast(seen, part), 3),
        None if seen is None else round(leak(seen[:, 0], in_figure), 4),
    )
    if axis != "control" and quality.luminance_leak > MAX_LEAK:
        return quality, "shows in luminance"
    if quality.size_leak > MAX_LEAK:
        return quality, "shows in dot size"
    if (quality.simulated_contrast or 0) > MAX_SIMULATED_CONTRAST or (quality.simulated_leak or 0) > MAX_SIMULATED_LEAK:
        return quality, "shows under the deficiency"
    if quality.contrast < MIN_CONTRAST or read_plate(image)[1] != parts:
        return quality, "cannot be read from colour"
    return quality, None
