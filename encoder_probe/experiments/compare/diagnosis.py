"""Finds the fault of the control's input that explains a row's embeddings. docs/guides/compare.md has the method."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.compare.faults import FAMILIES, Family, places_of
from encoder_probe.scores.stats import paired_t

# Shares of the squared difference.
PLAIN_SHARE = 0.6
# Each lies above what noise on the weights imitates. Errors in a first layer act much like the last two faults.
SHARES_BESIDE_DRIFT = {
    "channels": 0.06,
    "saturation": 0.06,
    "range": 0.06,
    "gamma": 0.04,
    "normalisation": 0.1,
    "cast": 0.2,
}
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


def _fits(difference: Floats, steps: Floats) -> list[Fit]:
    """Fit the control's step in each variant to the row's image × feature difference. The best fit comes first."""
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
    return sorted(fits, key=lambda fit: -fit.explained)


def _lengths(points: Floats) -> Floats:
    return np.linalg.norm(points, axis=-1, keepdims=True).clip(1e-12)


def _beside_drift(differences: Floats, start: Floats) -> Floats:
    """Take out of … × image × feature what new weights do most: a shift of all images, and a change of their spread."""
    outwards = start - start.mean(axis=0)
    outwards /= _lengths(outwards)
    centred = differences - differences.mean(axis=-2, keepdims=True)
    return centred - (centred * outwards).sum(axis=-1, keepdims=True) * outwards


def _is_clear_beside_drift(fit: Fit) -> bool:
    return fit.explained >= SHARES_BESIDE_DRIFT[fit.family.fault] and float(paired_t(fit.taken_off)["low"]) > 0


def diagnose(row: Floats, control: Floats) -> tuple[Fit | None, float]:
    """Give the fault if one is clear, and the share that it or the nearest takes off.

    `row` is image × feature points, and `control` is variant × image × feature.
    """
    start = control[0]
    difference = row - start
    steps = control - start
    if np.linalg.norm(difference) <= _ROUNDING * np.linalg.norm(start - start.mean(axis=0)):
        return None, 0.0
    fits = _fits(difference, steps)
    clear = [fit for fit in fits if fit.explained >= PLAIN_SHARE]
    if not clear and (difference := _beside_drift(difference, start)).any():
        lengths = _lengths(difference)  # so that every image counts alike
        fits = _fits(difference / lengths, _beside_drift(steps, start) / lengths)
        clear = list(filter(_is_clear_beside_drift, fits))
    best = (clear or fits)[0]
    is_named = clear and not best.family.is_slight(best.amount)
    return best if is_named else None, best.explained
