"""Colour differences between CIELAB arrays (..., 3), which broadcast. The reference comes first."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from encoder_probe.color.spaces import Floats, channels, to_polar

ALIKE = 2  # ΔE00; colours that are nearer than this count as one unit of a statistic


def _chroma_weight(chroma: Floats) -> Floats:
    return np.sqrt(chroma**7 / (chroma**7 + 25.0**7))


def ciede2000(reference: ArrayLike, sample: ArrayLike) -> Floats:
    """Compute ΔE00 between … × 3 CIELAB colours, with unit weights, after Sharma, Wu & Dalal (2005).

    Examples
    --------
    >>> from encoder_probe.extend import ciede2000
    >>> ciede2000([50, 2.6772, -79.7751], [50, 0, -82.7485]).round(4).item()
    2.0425
    """
    l1, a1, b1 = channels(reference)
    l2, a2, b2 = channels(sample)
    unstretched_chroma = (np.hypot(a1, b1) + np.hypot(a2, b2)) / 2
    stretch = 1.5 - 0.5 * _chroma_weight(unstretched_chroma)  # of a*; the paper's 1 + G
    c1, c2 = np.hypot(stretch * a1, b1), np.hypot(stretch * a2, b2)
    h1 = np.degrees(np.arctan2(b1, stretch * a1)) % 360
    h2 = np.degrees(np.arctan2(b2, stretch * a2)) % 360

    # The margin keeps exactly opposite hues on the branch that the standard gives them.
    wraps = np.abs(h2 - h1) > 180 + 1e-10
    hue_step = np.where(wraps, h2 - h1 - 360 * np.sign(h2 - h1), h2 - h1)
    hue = np.where(c1 * c2 == 0, h1 + h2, ((h1 + h2) / 2 + 180 * wraps) % 360)
    chroma = (c1 + c2) / 2
    from_mid_grey = ((l1 + l2) / 2 - 50) ** 2

    t = (
        1
        - 0.17 * np.cos(np.radians(hue - 30))
        + 0.24 * np.cos(np.radians(2 * hue))
        + 0.32 * np.cos(np.radians(3 * hue + 6))
        - 0.20 * np.cos(np.radians(4 * hue - 63))
    )
    dl = (l2 - l1) / (1 + 0.015 * from_mid_grey / np.sqrt(20 + from_mid_grey))
    dc = (c2 - c1) / (1 + 0.045 * chroma)
    dh = 2 * np.sqrt(c1 * c2) * np.sin(np.radians(hue_step / 2)) / (1 + 0.015 * chroma * t)
    blueness = np.exp(-(((hue - 275) / 25) ** 2))
    rotation = -2 * _chroma_weight(chroma) * np.sin(np.radians(60 * blueness))
    return np.sqrt(dl**2 + dc**2 + dh**2 + rotation * dc * dh)


def cie94(reference: ArrayLike, sample: ArrayLike) -> Floats:
    """Compute ΔE94 with the graphic-arts weights. Not symmetric: the reference's chroma sets the weights."""
    l1, c1, h1 = channels(to_polar(reference))
    l2, c2, h2 = channels(to_polar(sample))
    dh = 2 * np.sqrt(c1 * c2) * np.sin(np.radians(h2 - h1) / 2)
    return np.sqrt((l2 - l1) ** 2 + ((c2 - c1) / (1 + 0.045 * c1)) ** 2 + (dh / (1 + 0.015 * c1)) ** 2)


FORMULAS: dict[str, Callable[[ArrayLike, ArrayLike], Floats]] = {"ciede2000": ciede2000, "cie94": cie94}


def near_groups(lab: Floats, radius: float) -> NDArray[np.intp]:
    """Group N×3 CIELAB colours, and return each one's group number.

    The first ungrouped colour starts a new group, which takes every ungrouped colour within ΔE00 `radius` of it.
    """
    group = np.full(len(lab), -1)
    while len(ungrouped := np.flatnonzero(group < 0)):
        centre = lab[ungrouped[0]]
        # ΔE00 ≥ |ΔL*| / 1.75, so lightness alone rules most colours out.
        candidates = ungrouped[np.abs(lab[ungrouped, 0] - centre[0]) <= 1.75 * radius]
        members = candidates[ciede2000(centre, lab[candidates]) <= radius]
        group[members] = group.max() + 1
    return group
