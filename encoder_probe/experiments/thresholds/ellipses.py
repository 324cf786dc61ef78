"""Fits each cell's field with a local metric: length² ≈ xᵀMx for a step x in a*b*."""

import numpy as np

from encoder_probe.color.spaces import Floats

MIN_SAMPLES = 14  # twice the number of terms
_FLATTEST = 1e-6  # an eigenvalue ratio below this is a band, not an ellipse
_ROUNDEST = 1.01  # below this ratio it is a circle, which has no angle


class EllipseFitter:
    """For the offsets (cell × sample × 2) that all encoders share.

    Cubic terms are fitted too and then dropped, so that a lopsided field does not bend the metric.
    Each sample is weighted by 1 / |x|², which keeps the rim from outweighing the centre.
    """

    def __init__(self, offsets: Floats) -> None:
        a, b = np.moveaxis(offsets, -1, 0)
        self._radius = np.hypot(a, b).clip(1e-12)
        self._quadratic = np.stack([a * a, 2 * a * b, b * b], axis=-1)
        terms = np.concatenate([self._quadratic, np.stack([a**3, a * a * b, a * b * b, b**3], axis=-1)], axis=-1)
        self._solver = np.linalg.pinv(terms / self._radius[..., None])[:, :3]

    def fit(self, length: Floats) -> dict[str, Floats]:
        """Per cell, the ellipse on which `length` (cell × sample) is 1. NaN where the field is no ellipse.

        angle: of the long axis, in degrees from +a*, in [0, 180). ratio: long axis over short.
        size: the geometric mean of the semi-axes, in a*b* units. fit: R² of the lengths.
        """
        metric = np.einsum("cts,cs->ct", self._solver, length**2 / self._radius)
        aa, ab, bb = metric.T
        mean, half_gap = (aa + bb) / 2, np.hypot((aa - bb) / 2, ab)
        valid = (mean - half_gap > _FLATTEST * mean) & (mean > 0) & (length.shape[1] >= MIN_SAMPLES)
        fitted = np.sqrt(np.einsum("cst,ct->cs", self._quadratic, metric).clip(0))
        fit = 1 - ((length - fitted) ** 2).mean(axis=1) / np.where(valid, length.var(axis=1).clip(1e-300), np.nan)
        low, high = (np.where(fit > 0, mean + sign * half_gap, np.nan) for sign in (-1, 1))
        ratio, angle = np.sqrt(high / low), (np.degrees(np.arctan2(2 * ab, aa - bb)) / 2 + 90) % 180
        return {
            "angle": np.where(ratio > _ROUNDEST, angle, np.nan),
            "ratio": ratio,
            "size": (low * high) ** -0.25,
            "fit": fit,
        }
