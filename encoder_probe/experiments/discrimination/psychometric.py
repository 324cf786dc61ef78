"""Fits a psychometric curve to one track's images, and reads thresholds from curves.

A curve rises from chance as a logistic function of the log level. The fit is the mean of a grid of such curves, each
weighted by its likelihood. It follows a step as well as a slow rise, and changes smoothly with the data.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.discrimination import LEAST_LEVEL
from encoder_probe.experiments.discrimination.oddity import CHANCE, CRITERION
from encoder_probe.scores.stats import jackknife_margin

LEVELS = np.geomspace(LEAST_LEVEL, 160, 449)  # in ΔE00, at which curves are read
_WIDTHS = np.array([0.003, 0.1, 0.22, 0.32, 0.45, 0.65, 1.0])  # in the log level
_HEIGHTS = np.array([0, 0.15, 0.3, 0.42, 0.52, 0.61, 1 - CHANCE])  # above chance
# Further middles of curves, in the log level: below the least level shown, and above the largest.
_BELOW = np.array([-6, -3, -1.5, -0.5])
_ABOVE = np.array([0.3, 1, 2])
_LEAST_VARIANCE = 1e-5
_LEAST_MARGIN = 0.01  # of the accuracy; a curve made of steps can run level along the criterion
_PARAMETERS = 3  # a curve's middle, width and height


def _middles(logs: Floats, per_gap: int) -> tuple[Floats, Floats]:
    """Place the curves' middles among the log levels shown. Each one's prior weight is the span that it covers."""
    shown = np.unique(logs)
    gaps = np.diff(shown)
    inner = shown[:-1, None] + gaps[:, None] * (np.arange(per_gap) + 0.5) / per_gap
    middles = np.concatenate([shown[0] + _BELOW, inner.ravel(), shown[-1] + _ABOVE])
    prior = np.concatenate([np.ones(len(_BELOW)), gaps.repeat(per_gap) / per_gap, np.ones(len(_ABOVE))])
    return middles, prior


@dataclass(frozen=True)
class Fit:
    """Fits of one track's data, for several cases at once: for example all the data, and then without each unit."""

    middles: Floats  # in the log level
    weights: Floats  # height × (middle, width) × case
    shown: tuple[float, float]  # the least and the largest level

    @classmethod
    def of(cls, levels: Floats, shares: Floats, per_gap: int = 1) -> "Fit":
        """Fit image × case shares right, of which NaN is left out, at each image's level in ΔE00."""
        levels = levels.clip(LEAST_LEVEL / 10)
        middles, prior = _middles(np.log(levels), per_gap)
        rises = _rises(middles, levels)
        is_known = np.isfinite(shares)
        above = np.where(is_known, shares - CHANCE, 0)
        heights = _HEIGHTS[:, None, None]
        # The sum of (above − height × rise)² over the images, multiplied out: height × (middle, width) × case.
        errors = np.square(above).sum(axis=0) - 2 * heights * (rises @ above) + heights**2 * (rises**2 @ is_known)
        least_error = errors.min(axis=(0, 1))
        degrees_of_freedom = (is_known.sum(axis=0) - _PARAMETERS).clip(1)
        variance = (least_error / degrees_of_freedom).clip(_LEAST_VARIANCE)
        log_likelihood = ((least_error - errors) / (2 * variance)).clip(-50)
        weights = prior.repeat(len(_WIDTHS))[:, None] * np.exp(log_likelihood)
        return cls(middles, weights / weights.sum(axis=(0, 1)), (levels.min(), levels.max()))

    def accuracy(self) -> Floats:
        """Give level × case at LEVELS. Beyond the levels shown, a curve keeps the accuracy that it had there."""
        levels, place = np.unique(LEVELS.clip(*self.shown), return_inverse=True)
        weighted_heights = np.tensordot(_HEIGHTS, self.weights, 1)
        above_chance = _rises(self.middles, levels).T @ weighted_heights
        return CHANCE + above_chance[place]

    def likely_thresholds(self, count: int) -> Floats:
        """Give `count` evenly spaced quantiles of the first case's threshold, in ΔE00."""
        rise_needed = (CRITERION - CHANCE) / _HEIGHTS.clip(CRITERION - CHANCE)
        # Each curve's log threshold, which is infinite for a curve that stays too low.
        log_thresholds = self.middles[:, None] + logit(rise_needed)[:, None, None] * _WIDTHS
        order = np.argsort(log_thresholds, axis=None)
        cumulative = self.weights[..., 0].ravel()[order].cumsum()
        quantiles = cumulative[-1] * (np.arange(count) + 0.5) / count
        chosen = order[np.searchsorted(cumulative, quantiles)]
        return np.exp(log_thresholds.ravel()[chosen])


def _rises(middles: Floats, levels: Floats) -> Floats:
    """Give (middle, width) × level: how far each logistic curve has risen, from 0 to 1."""
    return expit((np.log(levels) - middles[:, None, None]) / _WIDTHS[:, None]).reshape(-1, len(levels))


def crossing(accuracy: Floats) -> float:
    """Find where a curve over LEVELS first comes to the criterion. It is infinite if it never does."""
    is_reached = accuracy >= CRITERION - 1e-9
    if not is_reached.any():
        return np.inf
    place = int(is_reached.argmax())
    if place == 0:
        return float(LEVELS[0])
    return float(np.interp(CRITERION, accuracy[place - 1 : place + 1], LEVELS[place - 1 : place + 1]))


def threshold_interval(accuracy: Floats, without: Floats, largest_shown: float) -> Floats:
    """Give the threshold, and the first and the last level at which the accuracy's interval holds the criterion.

    All three are NaN where it is not reached. The upper end is infinite where more images might not reach it.
    """
    threshold = crossing(accuracy)
    if np.isinf(threshold) or largest_shown < LEAST_LEVEL:
        return np.full(3, np.nan)
    threshold = min(threshold, largest_shown)
    margin = jackknife_margin(without)
    if np.isnan(margin).any():
        return np.array([threshold, np.nan, np.nan])
    margin = margin.clip(_LEAST_MARGIN)
    spacing = LEVELS[1] / LEVELS[0] if threshold > LEAST_LEVEL else 1  # a step may lie anywhere between two levels
    low = min(crossing(accuracy + margin), threshold / spacing) / spacing
    high = max(crossing(accuracy - margin), threshold * spacing) * spacing
    return np.array([threshold, low, high])
