"""Intervals and tests for conditions, each of which is one or more training runs scored on the same stimuli.

A mean then has two sources of error: the units of the stimuli, such as hues, and the runs. Each gets its own t, and
their margins add as squares.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from encoder_probe.color.spaces import Floats
from encoder_probe.scores.score import SHARE, Test
from encoder_probe.scores.stats import ALPHA, MIN_UNITS, mean_interval, paired_t, skewed_interval

_HALVINGS = 30
_LEAST_LOG_P = -30.0


def run_variance(scores: Floats) -> float:
    """Give the variance of the runs' mean. One run is taken as it is."""
    return float(scores.var(ddof=1) / len(scores)) if len(scores) > 1 else 0.0


def widened(ends: Floats, variance: ArrayLike, runs: ArrayLike) -> Floats:
    """Widen 3 × … means with their intervals over the stimuli by the variance between runs."""
    mean, low, high = ends
    margin = stdtrit(np.maximum(np.subtract(runs, 1), 1), 1 - ALPHA / 2) * np.sqrt(variance)
    return np.array([mean, mean - np.hypot(mean - low, margin), mean + np.hypot(high - mean, margin)])


def two_source_test(difference: Floats, of_units: Floats, units: int, of_runs: Floats, runs: Floats) -> Test:
    """Test differences, from their variance over the units, and … × condition variances and counts of the runs."""
    total = of_runs.sum(axis=-1)
    welch = np.square(total) / (np.square(of_runs) / np.maximum(runs - 1, 1)).sum(axis=-1).clip(1e-300)

    def margin(p: Floats | float) -> Floats:
        t_units, t_runs = stdtrit(units - 1, p / 2), stdtrit(welch.clip(1), p / 2)
        return np.sqrt(t_units**2 * of_units + t_runs**2 * total)

    low, high = np.full(np.shape(difference), _LEAST_LOG_P), np.zeros(np.shape(difference))
    for _ in range(_HALVINGS):  # p is the level at which the interval just reaches 0
        is_wider = margin(np.exp(middle := (low + high) / 2)) >= np.abs(difference) - 1e-12
        low, high = np.where(is_wider, middle, low), np.where(is_wider, high, middle)
    wide = margin(ALPHA)
    p = np.where(np.isnan(wide), np.nan, np.exp(high))
    return {"difference": difference, "low": difference - wide, "high": difference + wide, "p": p}


@dataclass(frozen=True)
class Runs:
    """The scores of some conditions."""

    means: Floats  # condition × unit
    counts: Floats  # condition; of its runs
    between: Floats  # condition; the variance of its mean, from its runs
    residual: Floats  # condition; the part of that which also shows over the units
    solver_error: Floats  # condition; how far interpolation may have moved its mean

    @classmethod
    def of(cls, conditions: Iterable[Floats], solver_error: ArrayLike = 0) -> "Runs":
        """Take run × unit scores for each. A run that lacks a score is left out, unless all do."""
        rows = []
        for given in conditions:
            scores = given[whole] if (whole := np.isfinite(given).all(axis=1)).any() else given[:1]
            runs, units = scores.shape
            rest = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
            residual = np.square(rest).sum() / max((runs - 1) * (units - 1), 1) / scores.size
            rows.append((scores.mean(axis=0), runs, run_variance(scores.mean(axis=1)), residual))
        means, counts, between, residuals = map(np.array, zip(*rows, strict=True))
        return cls(means, counts, between, residuals, np.broadcast_to(solver_error, len(rows)))

    def interval(self, bounds: tuple[float, float] = SHARE) -> Floats:
        """Give 3 × condition: the mean of scores within these bounds, and its 95% interval."""
        if tuple(bounds) == SHARE:
            over_units = mean_interval(self.means)
        else:
            over_units = np.array([self.means.mean(axis=1), *skewed_interval(self.means)])
        mean, low, high = np.where(self.counts > 1, widened(over_units, self.between, self.counts), over_units)
        return np.array([mean, (low - self.solver_error).clip(*bounds), (high + self.solver_error).clip(*bounds)])

    def contrast(self, rows: NDArray[np.intp], weights: ArrayLike) -> Test:
        """Test weighted sums of the conditions. `rows` is … × term, and has no condition twice."""
        weights = np.asarray(weights, dtype=float)
        steps = np.einsum("...tu,t->...u", self.means[rows], weights)
        difference = steps.mean(axis=-1)
        # The solver's errors may all point one way, so they add up, and only what they cannot explain is tested.
        slack = self.solver_error[rows] @ np.abs(weights)
        explained = np.clip(difference, -slack, slack)
        test = self._sampling_test(steps - explained[..., None], rows, weights)
        low = test["low"] + explained - slack
        high = test["high"] + explained + slack
        return {"difference": difference, "low": low, "high": high, "p": test["p"]}

    def _sampling_test(self, steps: Floats, rows: NDArray[np.intp], weights: Floats) -> Test:
        plain = paired_t(steps)
        if (self.counts[rows] == 1).all() or (units := steps.shape[-1]) < MIN_UNITS:
            return plain
        of_units = (steps.var(axis=-1, ddof=1) / units - self.residual[rows] @ weights**2).clip(0)
        return two_source_test(plain["difference"], of_units, units, self.between[rows] * weights**2, self.counts[rows])

    def test(self, first: ArrayLike, second: ArrayLike) -> Test:
        """Test these conditions against those, pair by pair."""
        return self.contrast(np.stack([first, second], axis=-1), (1, -1))
