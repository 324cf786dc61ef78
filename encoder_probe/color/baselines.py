"""Observers that need no model. Each maps sRGB (..., 3) to coordinates compared by Euclidean distance."""

import hashlib
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from encoder_probe.color.spaces import Floats, srgb_to_cam16ucs, srgb_to_lab, srgb_to_oklab


def _random(srgb: ArrayLike) -> Floats:
    """A hash of the colour: no structure, and no dependence on batch, order or machine."""
    colors = np.asarray(srgb, dtype="<f4")
    digests = b"".join(hashlib.sha256(color.tobytes()).digest() for color in colors.reshape(-1, 3))
    return np.frombuffer(digests, dtype="<u4").reshape(*colors.shape[:-1], 8) / 2.0**32


BASELINES: dict[str, Callable[[ArrayLike], Floats]] = {
    "constant": lambda srgb: np.ones(np.shape(srgb)),
    "random": _random,
    "srgb": lambda srgb: np.asarray(srgb, dtype=float),
    "cielab": srgb_to_lab,
    "oklab": srgb_to_oklab,
    "cam16ucs": srgb_to_cam16ucs,
}
