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
    """Give the direction × 2 steps in a*b* at which each direction, in degrees, reaches its level in ΔE00."""
    unit_steps_polar = np.stack([0 * directions, 1 + 0 * directions, directions], axis=1)  # L*, chroma and hue
    headings = from_polar(unit_steps_polar)
    radii = np.linspace(0, 150, 1500)
    delta_e = ciede2000(reference, reference + radii[:, None, None] * headings).T  # direction × radius
    rising = np.maximum.accumulate(delta_e, axis=1)
    reach = [np.interp(level, curve, radii) for level, curve in zip(levels, rising, strict=True)]
    return np.array(reach)[:, None] * headings[:, 1:]


def _quadratic_terms(a: Floats, b: Floats) -> list[Floats]:
    return [a * a, 2 * a * b, b * b]


def _ellipse(steps: Floats) -> Floats | None:
    """Fit a centred ellipse to steps in a*b*, and give its point × 2 outline.

    Return None if the steps lie on fewer than three axes, or if the best fit is not an ellipse.
    """
    radius = np.linalg.norm(steps, axis=1)
    a, b = (steps / radius[:, None]).T
    terms = np.stack(_quadratic_terms(a, b), axis=1) * radius[:, None] ** 2
    metric, _, rank, _ = np.linalg.lstsq(terms, np.ones(len(steps)))
    if rank < 3 or metric[0] <= 0 or metric[0] * metric[2] <= metric[1] ** 2:
        return None
    angles = np.linspace(0, 2 * np.pi, 100)
    a, b = np.cos(angles), np.sin(angles)
    return np.stack([a, b], axis=1) / np.sqrt(metric @ _quadratic_terms(a, b))[:, None]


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
    cross_levels = np.minimum(most, 1.3 * np.nan_to_num(thresholds).max(initial=5))
    for place, (look, levels) in enumerate(zip(looks, thresholds, strict=True)):
        not_reached = np.isnan(levels)
        spaced_crosses = cross_levels * (1 + _CROSS_SPACING * place)  # so that one series' cross hides no other's
        steps = _steps(reference, directions, np.where(not_reached, spaced_crosses, levels))
        axes.plot(*steps[~not_reached].T, **{**look, "linestyle": ""})
        if not_reached.any():
            axes.plot(*steps[not_reached].T, "x", color=look["color"])
            axes.plot([], "kx", label="not reached")
        elif (outline := _ellipse(steps)) is not None:
            is_control = "markerfacecolor" in look
            axes.plot(*outline.T, color=look["color"], linestyle="--" if is_control else "-")
    axes.set(xlabel="Δa*", ylabel="Δb*")
    axes.set_aspect("equal", "datalim")
