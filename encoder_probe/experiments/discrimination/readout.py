"""A linear readout of CIELAB from embeddings, by ridge regression."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from encoder_probe.color.spaces import Floats

# Penalties are multiples of the features' mean variance along the directions that they span.
_PENALTIES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1)
_USUAL_PENALTY = 1e-3
_HELD_BACK = 4  # one object in this many is held back, to choose the penalty


@dataclass(frozen=True)
class Readout:
    weights: Floats  # D × 3
    bias: Floats

    def __call__(self, points: Floats) -> Floats:
        return points @ self.weights + self.bias


def _fits(points: Floats, lab: Floats, penalties: tuple[float, ...]) -> list[Readout]:
    """Fit image × D points to image × 3 CIELAB, once for each penalty."""
    centre = points.mean(axis=0)
    mean_lab = lab.mean(axis=0)
    x = points - centre
    y = lab - mean_lab
    is_wide = x.shape[1] > len(x)  # then the dual form has the smaller system
    gram = x @ x.T if is_wide else x.T @ x
    above_rounding = 1e-10 * len(x) * (centre @ centre) / len(gram)
    scale = np.trace(gram) / len(gram) + above_rounding + 1e-30
    readouts = []
    for penalty in penalties:
        factor = cho_factor(gram + penalty * scale * np.eye(len(gram)), check_finite=False)
        weights = x.T @ cho_solve(factor, y) if is_wide else cho_solve(factor, x.T @ y)
        readouts.append(Readout(weights, mean_lab - centre @ weights))
    return readouts


def _best_penalty(points: Floats, lab: Floats, objects: NDArray[np.intp]) -> float:
    _, object_index = np.unique(objects, return_inverse=True)
    is_held_back = object_index % _HELD_BACK == 0
    if is_held_back.all():
        return _USUAL_PENALTY
    readouts = _fits(points[~is_held_back], lab[~is_held_back], _PENALTIES)
    errors = [np.square(readout(points[is_held_back]) - lab[is_held_back]).sum() for readout in readouts]
    return _PENALTIES[int(np.argmin(errors))]


def fit_readout(points: Floats, lab: Floats, objects: NDArray[np.intp] | None) -> Readout:
    """Fit a readout, with the penalty that does best on held-back objects. With no `objects`, take the usual one."""
    penalty = _USUAL_PENALTY if objects is None else _best_penalty(points, lab, objects)
    return _fits(points, lab, (penalty,))[0]


def read_unseen(points: Floats, lab: Floats, folds: NDArray[np.intp], objects: NDArray[np.intp] | None) -> Floats:
    """Read each image's CIELAB by a readout that was fitted to the other folds alone."""
    read_lab = np.empty_like(lab)
    for fold in np.unique(folds):
        is_seen = folds != fold
        seen_objects = None if objects is None else objects[is_seen]
        readout = fit_readout(points[is_seen], lab[is_seen], seen_objects)
        read_lab[~is_seen] = readout(points[~is_seen])
    return read_lab
