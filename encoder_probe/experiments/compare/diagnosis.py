"""Finds the fault of the control's input that explains a row's embeddings. docs/guides/compare.md has the method."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.compare.faults import FAMILIES, Family, variant_indices
from encoder_probe.scores.stats import paired_t

# A fault is named if it explains this share of the squared difference,
PLAIN_SHARE = 0.6
# or this share of what is left once drift is removed.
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
    explained_by_image: Floats  # each image's part of the share of the squared difference that the fault explains

    @property
    def explained(self) -> float:
        return float(self.explained_by_image.sum())


def _nearest_blend(steps: Floats, difference: Floats) -> Floats:
    """Find the blend of `steps` (step × image × feature) nearest to `difference`. Its weights sum to 1."""
    columns = steps.reshape(len(steps), -1).T
    system = np.vstack([columns, np.full(len(steps), _STIFFNESS)])
    weights, _ = nnls(system, np.append(difference, _STIFFNESS))
    return weights / weights.sum()


def _fits(difference: Floats, steps: Floats) -> list[Fit]:
    """Fit the control's step in each variant to the row's image × feature difference. The best fit comes first."""
    length = np.linalg.norm(difference)
    difference = difference / length
    steps = np.nan_to_num(steps) / length  # a variant with no embedding explains nothing
    fits = []
    for family in FAMILIES:
        family_steps = steps[variant_indices(family)]
        for cell in map(list, family.cells):
            weights = _nearest_blend(family_steps[cell], difference)
            residual = difference - np.tensordot(weights, family_steps[cell], 1)
            explained_by_image = (difference**2 - residual**2).sum(axis=1)
            fits.append(Fit(family, weights @ family.amounts[cell], explained_by_image))
    return sorted(fits, key=lambda fit: -fit.explained)


def _lengths(points: Floats) -> Floats:
    return np.linalg.norm(points, axis=-1, keepdims=True).clip(1e-12)


def _beside_drift(differences: Floats, start: Floats) -> Floats:
    """Remove drift from … × image × feature differences.

    Drift is what new weights mostly do: they shift all the images, and change their spread about their mean.
    """
    outwards = start - start.mean(axis=0)
    outwards /= _lengths(outwards)
    centred = differences - differences.mean(axis=-2, keepdims=True)
    return centred - (centred * outwards).sum(axis=-1, keepdims=True) * outwards


def _is_clear_beside_drift(fit: Fit) -> bool:
    """Check that the fault explains enough, and does so reliably across the images."""
    is_enough = fit.explained >= SHARES_BESIDE_DRIFT[fit.family.fault]
    return is_enough and float(paired_t(fit.explained_by_image)["low"]) > 0


def diagnose(row: Floats, control: Floats) -> tuple[Fit | None, float]:
    """Give the fault, or None if none is clear, and the share of the difference that the best fit explains.

    `row` is image × feature points, and `control` is variant × image × feature.
    """
    start = control[0]
    difference = row - start
    steps = control - start
    spread = np.linalg.norm(start - start.mean(axis=0))
    if np.linalg.norm(difference) <= _ROUNDING * spread:
        return None, 0.0
    fits = _fits(difference, steps)
    clear = [fit for fit in fits if fit.explained >= PLAIN_SHARE]
    if not clear:
        difference = _beside_drift(difference, start)
        if difference.any():
            lengths = _lengths(difference)  # so that every image counts alike
            fits = _fits(difference / lengths, _beside_drift(steps, start) / lengths)
            clear = [fit for fit in fits if _is_clear_beside_drift(fit)]
    if not clear:
        return None, fits[0].explained
    best = clear[0]
    if best.family.is_slight(best.amount):
        return None, best.explained
    return best, best.explained
