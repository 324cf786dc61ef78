"""Quality control, on a plate's final 8-bit pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from encoder_probe.color.deficiency import DEFICIENCIES, simulate
from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, srgb_to_lab
from encoder_probe.stimuli.plates.dots import Layout
from encoder_probe.stimuli.plates.reader import read_plate

MIN_CONTRAST = 8.0  # ΔE00 between the mean colours of ground and figure
MAX_SIMULATED_CONTRAST = 3.0
MAX_LEAK = 0.06  # see `leak`
MAX_SIMULATED_LEAK = 0.08


def leak(values: Floats, in_figure: NDArray[np.bool_]) -> float:
    """How well `values` sort figure dots from ground dots: |AUC − ½|, from 0 (not at all) to ½ (fully)."""
    figure, ground = in_figure.sum(), (~in_figure).sum()
    return float(abs((rankdata(values)[in_figure].sum() - figure * (figure + 1) / 2) / (figure * ground) - 0.5))


def _contrast(lab: Floats, part: NDArray[np.uint8]) -> float:
    """Of the figure's faintest part."""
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
    """The measures, and the first check that fails. `part` is 0 for a ground dot. A control may show in luminance."""
    srgb = layout.read(image) / 255
    lab, in_figure = srgb_to_lab(srgb), part > 0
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
