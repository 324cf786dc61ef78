"""Fits each cell's field with a local metric: length² ≈ xᵀMx for a step x in a*b*, or in CIELAB."""

from collections.abc import Callable, Iterable
from itertools import combinations_with_replacement

import numpy as np

from encoder_probe.color.spaces import Floats

_SAMPLES_AT_ONCE = 200_000
_FLATTEST = 1e-6  # an eigenvalue ratio below this is a band, not an ellipse
_ROUNDEST = 1.01  # below this ratio it is a circle, which has no angle


def _monomials(offsets: Floats, degree: int) -> Floats:
    """List the monomials of the last axis. Those of degree 2 end with a², ab and b², and in CIELAB begin with L²."""
    factors = combinations_with_replacement(range(offsets.shape[-1]), degree)
    return np.stack([offsets[..., list(each)].prod(axis=-1) for each in factors], axis=-1)


class EllipseFitter:
    """For the offsets (cell × sample × 2 or 3) that all encoders share.

    Cubic terms are fitted too and then dropped, so that a lopsided field does not bend the metric.
    Each sample is weighted by 1 / |x|², which keeps the rim from outweighing the centre.
    """

    def __init__(self, offsets: Floats) -> None:
        self._radius = np.linalg.norm(offsets, axis=-1).clip(1e-12)
        self._quadratic = _monomials(offsets, 2)
        self._has_lightness = offsets.shape[-1] == 3
        terms = np.concatenate([self._quadratic, _monomials(offsets, 3)], axis=-1)
        self._enough_samples = offsets.shape[1] >= 2 * terms.shape[-1]
        self._solver = np.linalg.pinv(terms / self._radius[..., None])[:, : self._quadratic.shape[-1]]

    def fit(self, length: Floats) -> dict[str, Floats]:
        """Fit, per cell, the ellipse in a*b* on which `length` (cell × sample) is 1. NaN where the field is no ellipse.

        angle: of the long axis, in degrees from +a*, in [0, 180). ratio: long axis over short.
        size: the geometric mean of the semi-axes, in a*b* units. fit: R² of the lengths.
        lightness, for offsets in CIELAB: the reach along L* over `size`.
        """
        metric = np.einsum("cts,cs->ct", self._solver, length**2 / self._radius)
        aa, ab, bb = metric.T[-3:] * [[1], [0.5], [1]]
        mean = (aa + bb) / 2
        half_gap = np.hypot((aa - bb) / 2, ab)
        valid = (mean - half_gap > _FLATTEST * mean) & (mean > 0) & self._enough_samples
        fitted = np.sqrt(np.einsum("cst,ct->cs", self._quadratic, metric).clip(0))
        fit = 1 - ((length - fitted) ** 2).mean(axis=1) / np.where(valid, length.var(axis=1).clip(1e-300), np.nan)
        low, high = (np.where(fit > 0, mean + sign * half_gap, np.nan) for sign in (-1, 1))
        ratio = np.sqrt(high / low)
        angle = (np.degrees(np.arctan2(2 * ab, aa - bb)) / 2 + 90) % 180
        found = {
            "angle": np.where(ratio > _ROUNDEST, angle, np.nan),
            "ratio": ratio,
            "size": (low * high) ** -0.25,
            "fit": fit,
        }
        if self._has_lightness:
            found["lightness"] = np.where(metric[:, 0] > _FLATTEST * mean, metric[:, 0], np.nan) ** -0.5 / found["size"]
        return found


def fit_ellipses(offsets: Floats, lengths: Callable[[slice], Iterable[Floats]]) -> list[dict[str, Floats]]:
    """Fit each field that `lengths` gives for a run of cells. A fitter takes 400 bytes a sample."""
    step = max(1, _SAMPLES_AT_ONCE // offsets.shape[1])
    parts = []
    for cells in (slice(start, start + step) for start in range(0, len(offsets), step)):
        parts.append(list(map(EllipseFitter(offsets[cells]).fit, lengths(cells))))
    return [
        {name: np.concatenate([part[name] for part in field]) for name in field[0]}
        for field in zip(*parts, strict=True)
    ]
