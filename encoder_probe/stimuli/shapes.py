"""Outlines of objects, as corner × 2 with y upwards. Each is centred, and its longer side runs from −1 to 1."""

from functools import lru_cache

import numpy as np

from encoder_probe.color.spaces import Floats
from encoder_probe.stimuli.draws import stream, uniform

_KEY = 5  # of the random stream
_CORNERS = (3, 4, 5, 6, 8, 10, 12, 72, 72, 72, 72, 72)  # 72 makes a smooth blob
_LOBES = np.arange(2, 8)
_DEEPEST = 0.6  # of the radius


def _circle(angles: Floats) -> Floats:
    return np.stack([np.sin(angles), np.cos(angles)], axis=1)


def _fitted(corners: Floats) -> Floats:
    low, high = corners.min(axis=0), corners.max(axis=0)
    return (corners - (low + high) / 2) * 2 / (high - low).max()


DISC = _fitted(_circle(np.linspace(0, 2 * np.pi, 180, endpoint=False)))


@lru_cache(maxsize=256)
def outline(seed: int, number: int) -> Floats:
    """Generate one of an endless series: a polygon or a smooth blob, with lobes, squashed and turned at random."""
    bits = stream(seed, _KEY, number)
    kind, depth, squash, turn = uniform(bits, 4)
    strengths, phases = uniform(bits, 2, len(_LOBES))
    corner_count = _CORNERS[int(kind * len(_CORNERS))]
    angles = np.linspace(0, 2 * np.pi, corner_count, endpoint=False)
    strengths = strengths**4 / (strengths**4).sum()  # so that one or two kinds of lobe stand out
    waves = np.cos(angles[:, None] * _LOBES + 2 * np.pi * phases) @ strengths
    radii = 1 + _DEEPEST * depth * waves
    corners = _circle(angles) * radii[:, None] * (1, 1 - squash / 2)
    sine, cosine = np.sin(2 * np.pi * turn), np.cos(2 * np.pi * turn)
    return _fitted(corners @ [[cosine, sine], [-sine, cosine]])
