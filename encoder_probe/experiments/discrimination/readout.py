"""A linear readout of CIELAB from embeddings, by ridge regression."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from encoder_probe.color.spaces import Floats

# Of the features' mean variance along a direction that they span.
_PENALTIES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1)
_USUAL_PENALTY = 1e-3
_HELD_BACK = 4  # one object in so many chooses the penalty


@dataclass(frozen=True)
class Readout:
    weights: Floats  # D × 3
    bias: Floats

    def __call__(self, points: Floats) -> Floats:
        return points @ self.weights + self.bias


def _fits(points: Floats, lab: Floats, penalties: tuple[float, ...]) -> list[Readout]:
    """Fit image × D points to image × 3 CIELAB, once for each penalty."""
    centre, mean = points.mean(axis=0), lab.mean(axis=0)
    x, y = points - centre, lab - mean
    is_wide = x.shape[1] > len(x)
    gram = x @ x.T if is_wide else x.T @ x
    scale = np.trace(gram) / len(gram) + 1e-10 * len(x) * (centre @ centre) / len(gram) + 1e-30  # above rounding
    readouts = []
    for penalty in penalties:
        factor = cho_factor(gram + penalty * scale * np.eye(len(gram)), check_finite=False)
        weights = x.T @ cho_solve(factor, y) if is_wide else cho_solve(factor, x.T @ y)
        readouts.append(Readout(weights, mean - centre @ weights))
    return readouts


def _best_penalty(points: Floats, lab: Floats, objects: NDArray[np.intp]) -> float:
    is_held_back = np.unique(objects, return_inverse=True)[1] % _HELD_BACK == 0
    if is_held_back.all():
        return _USUAL_PENALTY
    readouts = _fits(points[~is_held_back], lab[~is_held_back], _PENALTIES)
    errors = [np.square(readout(points[is_held_back]) - lab[is_held_back]).sum() for readout in readouts]
    return _PENALTIES[int(np.argmin(errors))]


def fit_readout(points: Floats, lab: Floats, objects: NDArray[np.intp] | None) -> Readout:
    """Fit it with the penalty that does best on some of the images' objects. Without those, it takes a usual one."""
    penalty = _USUAL_PENALTY if objects is None else _best_penalty(points, lab, objects)
    return _fits(points, lab, (penalty,))[0]


def read_unseen(points: Floats, lab: Floats, folds: NDArray[np.intp], objects: NDArray[np.intp] | None) -> Floats:
    """Read each image's CIELAB by a readout that was fitted to the other folds alone."""
    read_lab = np.empty_like(lab)
    for fold in np.unique(folds):
        is_seen = folds != fold
        readout = fit_readout(points[is_seen], lab[is_seen], None if objects is None else objects[is_seen])
        read_lab[~is_seen] = readout(points[~is_seen])
    return read_lab
