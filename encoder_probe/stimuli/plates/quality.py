"""Quality control, on a plate's final 8-bit pixels. `read_plate` also serves as the oracle baseline."""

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

_STEP = 4  # pixels between those that `read_plate` looks at
_GRID = 40  # the side of a standardised figure
_DIFFERENT_CHROMATICITY = 0.02
_TO_LINEAR = srgb_to_linear(np.arange(256) / 255)

MIN_CONTRAST = 8.0  # ΔE00 between the mean colours of ground and figure
MAX_SIMULATED_CONTRAST = 3.0
MAX_LEAK = 0.06  # see `leak`
MAX_SIMULATED_LEAK = 0.08


def _standardise(figure: NDArray[np.floating]) -> NDArray[np.float32]:
    """Resample an H×W figure around its centroid, scaled by its spread. Return it as a unit vector of mean 0."""
    places = np.indices(figure.shape).reshape(2, -1)
    weights = figure.ravel() + 1e-12
    centre = np.average(places, axis=1, weights=weights)
    squared_distances = ((places.T - centre) ** 2).sum(axis=1)
    spread = np.sqrt(np.average(squared_distances, weights=weights))
    offsets = np.indices((_GRID, _GRID)) / (_GRID - 1) - 0.5
    grid = centre[:, None, None] + spread * offsets * 3.8
    view = ndimage.map_coordinates(figure, grid, order=1).ravel()
    view -= view.mean()
    return (view / (np.linalg.norm(view) + 1e-12)).astype(np.float32)


def _blurred(mask: NDArray[np.bool_]) -> Floats:
    return ndimage.gaussian_filter(mask.astype(float), 1)


@cache
def _templates() -> tuple[list[tuple[str, tuple[str, ...]]], NDArray[np.float32]]:
    """List every figure that a plate can show, as (category, parts), and return their standardised images too."""
    known = [
        *(("number", tuple(str(number))) for number in range(1, 1000)),
        *(("animal", (name,)) for name in vocabulary.ANIMALS),
        *(("object", (name,)) for name in vocabulary.OBJECTS),
        *(("character", (name,)) for name in (*vocabulary.LETTERS, *vocabulary.HANZI)),
        *(("shape", (name,)) for name in vocabulary.SHAPES),
        *(("shape", pair) for pair in permutations(vocabulary.SHAPES, 2)),
    ]
    templates = []
    for _, parts in known:
        in_figure = draw_figure(parts, 128, 0.8) > 0
        templates.append(_standardise(_blurred(in_figure)))
    return known, np.stack(templates)


def read_plate(image: NDArray[np.uint8]) -> tuple[str, tuple[str, ...]]:
    """Find the known figure that best fits the dots whose chromaticity differs from the rim's.

    Luminance is divided out.
    """
    pixels = image[::_STEP, ::_STEP]
    on_dot = (pixels != PAPER).any(axis=-1)
    linear = _TO_LINEAR[pixels] + 1e-6
    chromaticity = linear / linear.sum(axis=-1, keepdims=True)
    from_centre = np.hypot(*(np.indices(on_dot.shape) / len(on_dot) - 0.5))
    ground = np.median(chromaticity[on_dot & (from_centre > 0.45)], axis=0)
    differs = np.linalg.norm(chromaticity - ground, axis=-1) > _DIFFERENT_CHROMATICITY
    figure = _blurred(differs & on_dot) / (_blurred(on_dot) + 1e-3)  # the share of the dots nearby that differ
    known, templates = _templates()
    similarities = templates @ _standardise(figure)
    return known[int(similarities.argmax())]


def leak(values: Floats, in_figure: NDArray[np.bool_]) -> float:
    """Measure how well `values` sort figure dots from ground dots: |AUC − ½|, from 0 (not at all) to ½ (fully)."""
    figure_dots = in_figure.sum()
    ground_dots = (~in_figure).sum()
    mann_whitney_u = rankdata(values)[in_figure].sum() - figure_dots * (figure_dots + 1) / 2
    auc = mann_whitney_u / (figure_dots * ground_dots)
    return float(abs(auc - 0.5))


def _contrast(lab: Floats, part_of_dot: NDArray[np.uint8]) -> float:
    """Measure the ΔE00 between the ground and the figure's faintest part, in dot × 3 CIELAB."""
    ground, *figure = (lab[part_of_dot == part].mean(axis=0) for part in np.unique(part_of_dot))
    return float(ciede2000(ground, figure).min())


@dataclass(frozen=True)
class Quality:
    contrast: float
    luminance_leak: float
    size_leak: float
    simulated_contrast: float | None
    simulated_leak: float | None


def _measure(image: NDArray[np.uint8], layout: Layout, part_of_dot: NDArray[np.uint8], axis: str) -> Quality:
    srgb = layout.read(image) / 255
    lab = srgb_to_lab(srgb)
    in_figure = part_of_dot > 0
    simulated_contrast = simulated_leak = None
    if axis in DEFICIENCIES:
        simulated = srgb_to_lab(simulate(srgb, axis))
        simulated_contrast = round(_contrast(simulated, part_of_dot), 3)
        simulated_leak = round(leak(simulated[:, 0], in_figure), 4)
    return Quality(
        contrast=round(_contrast(lab, part_of_dot), 3),
        luminance_leak=round(leak(lab[:, 0], in_figure), 4),
        size_leak=round(leak(layout.radii, in_figure), 4),
        simulated_contrast=simulated_contrast,
        simulated_leak=simulated_leak,
    )


def inspect(
    image: NDArray[np.uint8], layout: Layout, part_of_dot: NDArray[np.uint8], parts: tuple[str, ...], axis: str
) -> tuple[Quality, str | None]:
    """Return the plate's measures, and the first check that it fails, if any.

    `part_of_dot` is 0 for a dot of the ground. A control may show in luminance.
    """
    quality = _measure(image, layout, part_of_dot, axis)
    if axis != "control" and quality.luminance_leak > MAX_LEAK:
        return quality, "shows in luminance"
    if quality.size_leak > MAX_LEAK:
        return quality, "shows in dot size"
    if (quality.simulated_contrast or 0) > MAX_SIMULATED_CONTRAST or (quality.simulated_leak or 0) > MAX_SIMULATED_LEAK:
        return quality, "shows under the deficiency"
    if quality.contrast < MIN_CONTRAST or read_plate(image)[1] != parts:
        return quality, "cannot be read from colour"
    return quality, None
