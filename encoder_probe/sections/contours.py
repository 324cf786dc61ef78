"""Draws thresholds around a reference in a*b*, with their fitted ellipse, over CIEDE2000's contours."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, from_polar
from encoder_probe.plotting import GREY
from encoder_probe.stimuli.cells import region_boundary

_CROSS_SPACING = 0.14


def _steps(reference: Floats, directions: Floats, levels: Floats) -> Floats:
    """Give direction × 2 in a*b*: where each direction comes to its level in ΔE00."""
    headings = from_polar(np.stack([0 * directions, 1 + 0 * directions, directions], axis=1))
    radii = np.linspace(0, 150, 1500)
    along = ciede2000(reference, reference + radii[:, None, None] * headings).T
    reach = [np.interp(level, np.maximum.accumulate(each), radii) for level, each in zip(levels, along, strict=True)]
    return np.array(reach)[:, None] * headings[:, 1:]


def _ellipse(steps: Floats) -> Floats | None:
    """Fit a centred ellipse, if three or more axes give one."""
    radius = np.linalg.norm(steps, axis=1)
    a, b = (steps / radius[:, None]).T
    metric, _, rank, _ = np.linalg.lstsq(
        np.stack([a * a, 2 * a * b, b * b], axis=1) * radius[:, None] ** 2, np.ones(len(a))
    )
    if rank < 3 or metric[0] <= 0 or metric[0] * metric[2] <= metric[1] ** 2:
        return None
    a = np.cos(turn := np.linspace(0, 2 * np.pi, 100))
    b = np.sin(turn)
    return np.stack([a, b], axis=1) / np.sqrt(metric @ [a * a, 2 * a * b, b * b])[:, None]


def draw_threshold_contours(
    axes: Axes,
    reference: Floats,
    directions: Floats,
    thresholds: Floats,
    most: Floats,
    looks: Sequence[Mapping[str, Any]],
) -> None:
    """Draw series × direction thresholds in ΔE00. One that is NaN gets a cross, at `most` if that is not far out."""
    for level, ink, dashes in ((1, "black", "-"), (5, GREY, "--")):
        rim = region_boundary(reference, "ciede2000", level, 72)
        axes.plot(*np.vstack([rim, rim[:1]]).T, dashes, color=ink, linewidth=0.7, label=f"ΔE00 = {level}")
    # Crosses far out at the gamut's edge would shrink the ellipses to dots.
    beyond = np.minimum(most, 1.3 * np.nan_to_num(thresholds).max(initial=5))
    for place, (look, found) in enumerate(zip(looks, thresholds, strict=True)):
        apart = beyond * (1 + _CROSS_SPACING * place)  # so that one series' cross hides no other's
        steps = _steps(reference, directions, np.where(np.isnan(found), apart, found))
        axes.plot(*steps[~np.isnan(found)].T, **{**look, "linestyle": ""})
        if np.isnan(found).any():
            axes.plot(*steps[np.isnan(found)].T, "x", color=look["color"])
            axes.plot([], "kx", label="not reached")
        elif (outline := _ellipse(steps)) is not None:
            axes.plot(*outline.T, color=look["color"], linestyle="--" if "markerfacecolor" in look else "-")
    axes.set(xlabel="Δa*", ylabel="Δb*")
    axes.set_aspect("equal", "datalim")
