"""Finds the fault of the control's input that explains a row's embeddings. docs/compare.md has the method."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.compare.faults import FAMILIES, Family, places_of
from encoder_probe.scores.stats import paired_t

# Shares of the squared difference.
PLAIN_SHARE = 0.6
SHARE_BESIDE_DRIFT = 0.08
CAST_SHARE_BESIDE_DRIFT = 0.2  # small errors in a first layer act much like a cast
_ROUNDING = 1e-4  # of the length between images
_STIFFNESS = 1e3  # holds the sum of the weights at 1


@dataclass(frozen=True)
class Fit:
    family: Family
    amount: Floats
    taken_off: Floats  # image; each one's part of the share of the squared difference that the fault takes off

    @property
    def explained(self) -> float:
        return float(self.taken_off.sum())


def _nearest_blend(steps: Floats, difference: Floats) -> Floats:
    """Give the weights, of sum 1, of the blend of step × image × feature that lies nearest to `difference`."""
    system = np.vstack([steps.reshape(len(steps), -1).T, np.full(len(steps), _STIFFNESS)])
    weights, _ = nnls(system, np.append(difference, _STIFFNESS))
    return weights / weights.sum()


def _nearest_fault(difference: Floats, steps: Floats) -> Fit:
    """Take the row's image × feature difference from the control, and the control's own step in each variant."""
    length = np.linalg.norm(difference)
    difference = difference / length
    steps = np.nan_to_num(steps) / length  # a variant with no embedding explains nothing
    fits = []
    for family in FAMILIES:
        family_steps = steps[places_of(family)]
        for cell in map(list, family.cells):
            weights = _nearest_blend(family_steps[cell], difference)
            left = difference - np.tensordot(weights, family_steps[cell], 1)
            taken_off = (difference**2 - left**2).sum(axis=1)
            fits.append(Fit(family, weights @ family.amounts[cell], taken_off))
    return max(fits, key=lambda fit: fit.explained)


def _lengths(points: Floats) -> Floats:
    return np.linalg.norm(points, axis=-1, keepdims=True).clip(1e-12)


def _beside_drift(differences: Floats, start: Floats) -> Floats:
    """Take out of … × image × feature what new weights do most: a shift of all images, and a change of their spread."""
    outwards = start - start.mean(axis=0)
    outwards /= _lengths(outwards)
    centred = differences - differences.mean(axis=-2, keepdims=True)
    return centred - (centred * outwards).sum(axis=-1, keepdims=True) * outwards


def diagnose(row: Floats, control: Floats) -> tuple[Fit | None, float]:
    """Give the fault if one is clear, and the share that the nearest takes off.

    `row` is image × feature points, and `control` is variant × image × feature.
    """
    start = control[0]
    difference = row - start
    steps = control - start
    if np.linalg.norm(difference) <= _ROUNDING * np.linalg.norm(start - start.mean(axis=0)):
        return None, 0.0
    fit = _nearest_fault(difference, steps)
    is_clear = fit.explained >= PLAIN_SHARE
    if not is_clear and (difference := _beside_drift(difference, start)).any():
        lengths = _lengths(difference)  # so that every image counts alike
        fit = _nearest_fault(difference / lengths, _beside_drift(steps, start) / lengths)
        least = CAST_SHARE_BESIDE_DRIFT if fit.family.fault == "cast" else SHARE_BESIDE_DRIFT
        is_clear = fit.explained >= least and float(paired_t(fit.taken_off)["low"]) > 0
    is_named = is_clear and not fit.family.is_slight(fit.amount)
    return fit if is_named else None, fit.explained
