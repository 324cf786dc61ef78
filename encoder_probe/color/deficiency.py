"""Colour vision deficiency, by Machado, Oliveira & Fernandes (2009) at its tabulated severity of 1."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from encoder_probe.color.spaces import Floats, linear_to_srgb, srgb_to_linear

DEFICIENCIES = {"protan": "Protanomaly", "deutan": "Deuteranomaly", "tritan": "Tritanomaly"}


@cache
def machado_matrix(deficiency: str) -> Floats:
    """Return the 3×3 matrix that simulates the deficiency in linear sRGB."""
    from colour.blindness import CVD_MATRICES_MACHADO2010

    return np.asarray(CVD_MATRICES_MACHADO2010[DEFICIENCIES[deficiency]][1.0])


def simulate(srgb: ArrayLike, deficiency: str) -> Floats:
    """Convert … × 3 sRGB in [0, 1] to the sRGB that an observer with this deficiency would see."""
    linear = srgb_to_linear(srgb) @ machado_matrix(deficiency).T
    return linear_to_srgb(linear.clip(0, 1))
