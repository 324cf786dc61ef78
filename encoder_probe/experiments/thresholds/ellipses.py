"""Fits each cell's field with a local metric: length² ≈ xᵀMx for a step x in a*b*, or in CIELAB."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations_with_replacement

import numpy as np

from encoder_probe.color.spaces import Floats

_SAMPLES_AT_ONCE = 200_000
_FLATTEST = 1e-6  # an eigenvalue ratio below this is a band, not an ellipse
_ROUNDEST = 1.01  # below this ratio it is a circle, which has no angle


def _monomials(offsets: Floats, degree: int) -> Floats:
    """List the monomials of the last axis. Those of degree 2 end with a², ab and b², and in CIELAB begin with L²."""
    terms = combinations_with_replacement(range(offsets.shape[-1]), degree)
    return np.stack([offsets[..., list(factors)].prod(axis=-1) for factors in terms], axis=-1)


class EllipseFitter:
    """Fits ellipses at the offsets (cell × sample × 2 or 3) that all encoders share.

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
        # The eigenvalues of the metric in a*b* are mean ± half_gap.
        mean = (aa + bb) / 2
        half_gap = np.hypot((aa - bb) / 2, ab)
        is_ellipse = (mean - half_gap > _FLATTEST * mean) & (mean > 0) & self._enough_samples
        fitted = np.sqrt(np.einsum("cst,ct->cs", self._quadratic, metric).clip(0))
        variance = np.where(is_ellipse, length.var(axis=1).clip(1e-300), np.nan)
        r_squared = 1 - ((length - fitted) ** 2).mean(axis=1) / variance
        low = np.where(r_squared > 0, mean - half_gap, np.nan)
        high = np.where(r_squared > 0, mean + half_gap, np.nan)
        ratio = np.sqrt(high / low)
        size = (low * high) ** -0.25
        angle = (np.degrees(np.arctan2(2 * ab, aa - bb)) / 2 + 90) % 180
        ellipses = {
            "angle": np.where(ratio > _ROUNDEST, angle, np.nan),
            "ratio": ratio,
            "size": size,
            "fit": r_squared,
        }
        if self._has_lightness:
            ll = metric[:, 0]
            reach = np.where(ll > _FLATTEST * mean, ll, np.nan) ** -0.5
            ellipses["lightness"] = reach / size
        return ellipses


def _joined(parts: Sequence[dict[str, Floats]]) -> dict[str, Floats]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def fit_ellipses(offsets: Floats, lengths: Callable[[slice], Iterable[Floats]]) -> list[dict[str, Floats]]:
    """Fit the ellipses of several fields. `lengths(cells)` gives each field's lengths in those cells.

    The cells are fitted in batches, since a fitter takes 400 bytes a sample.
    """
    cells_at_once = max(1, _SAMPLES_AT_ONCE // offsets.shape[1])
    batches = []
    for start in range(0, len(offsets), cells_at_once):
        cells = slice(start, start + cells_at_once)
        fitter = EllipseFitter(offsets[cells])
        batches.append([fitter.fit(length) for length in lengths(cells)])
        del fitter  # before the next is made
    return [_joined(parts_of_field) for parts_of_field in zip(*batches, strict=True)]
