"""A linear readout of CIELAB from embeddings, by ridge regression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from encoder_probe.color.spaces import Floats

# Of the features' mean variance along a direction that they span.
PENALTIES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1)
USUAL_PENALTY = (1e-3,)
_GROUPS = 3  # of views, each of which is left out in turn to choose the penalty


@dataclass(frozen=True)
class Readout:
    weights: Floats  # D × 3
    bias: Floats

    def __call__(self, points: Floats) -> Floats:
        return points @ self.weights + self.bias


def _fits(points: Floats, lab: Floats, penalties: Sequence[float]) -> list[Readout]:
    """Fit colour × view × D points to colour × 3 CIELAB, once for each penalty."""
    x = points.reshape(-1, points.shape[-1])
    y = lab.repeat(points.shape[1], axis=0)
    centre, mean = x.mean(axis=0), y.mean(axis=0)
    x, y = x - centre, y - mean
    is_wide = x.shape[1] > len(x)
    gram = x @ x.T if is_wide else x.T @ x
    scale = np.trace(gram) / len(gram) + 1e-10 * len(x) * (centre @ centre) / len(gram) + 1e-30  # above rounding
    found = []
    for penalty in penalties:
        factor = cho_factor(gram + penalty * scale * np.eye(len(gram)), check_finite=False)
        weights = x.T @ cho_solve(factor, y) if is_wide else cho_solve(factor, x.T @ y)
        found.append(Readout(weights, mean - centre @ weights))
    return found


def fit_readout(points: Floats, lab: Floats, penalties: Sequence[float] = PENALTIES) -> Readout:
    """Fit colour × view × D points to colour × 3 CIELAB, with the penalty that does best on views left out."""
    errors = np.zeros(len(penalties))
    for group in range(_GROUPS) if len(penalties) > 1 else ():
        is_out = np.arange(points.shape[1]) % _GROUPS == group
        fits = _fits(points[:, ~is_out], lab, penalties)
        errors += [np.square(each(points[:, is_out]) - lab[:, None]).sum() for each in fits]
    return _fits(points, lab, [penalties[int(errors.argmin())]])[0]
