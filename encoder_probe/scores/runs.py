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
    """Give the variance of the mean of the runs' scores, or 0 for a single run."""
    return float(scores.var(ddof=1) / len(scores)) if len(scores) > 1 else 0.0


def widened(ends: Floats, variance: ArrayLike, runs: ArrayLike) -> Floats:
    """Widen intervals over the stimuli by the variance between runs. `ends` is 3 × …: mean, low and high."""
    mean, low, high = ends
    degrees_of_freedom = np.maximum(np.subtract(runs, 1), 1)
    margin = stdtrit(degrees_of_freedom, 1 - ALPHA / 2) * np.sqrt(variance)
    return np.array([mean, mean - np.hypot(mean - low, margin), mean + np.hypot(high - mean, margin)])


def two_source_test(
    difference: Floats, unit_variance: Floats, units: int, run_variances: Floats, run_counts: Floats
) -> Test:
    """Test differences whose error comes both from the units and from the runs.

    `unit_variance` has the shape of `difference`. `run_variances` and `run_counts` are … × condition.
    """
    total_run_variance = run_variances.sum(axis=-1)
    welch_terms = np.square(run_variances) / np.maximum(run_counts - 1, 1)
    welch_freedom = np.square(total_run_variance) / welch_terms.sum(axis=-1).clip(1e-300)

    def margin_at(p: Floats | float) -> Floats:
        t_units = stdtrit(units - 1, p / 2)
        t_runs = stdtrit(welch_freedom.clip(1), p / 2)
        return np.sqrt(t_units**2 * unit_variance + t_runs**2 * total_run_variance)

    # p is the level at which the interval just reaches 0. Find its logarithm by bisection.
    log_p_low = np.full(np.shape(difference), _LEAST_LOG_P)
    log_p_high = np.zeros(np.shape(difference))
    for _ in range(_HALVINGS):
        middle = (log_p_low + log_p_high) / 2
        reaches_zero = margin_at(np.exp(middle)) >= np.abs(difference) - 1e-12
        log_p_low = np.where(reaches_zero, middle, log_p_low)
        log_p_high = np.where(reaches_zero, log_p_high, middle)
    margin = margin_at(ALPHA)
    p = np.where(np.isnan(margin), np.nan, np.exp(log_p_high))
    return {"difference": difference, "low": difference - margin, "high": difference + margin, "p": p}


def _residual_variance(scores: Floats) -> float:
    """Give the variance of the mean of run × unit scores that comes from what neither a run nor a unit explains."""
    runs, units = scores.shape
    residuals = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
    return np.square(residuals).sum() / max((runs - 1) * (units - 1), 1) / scores.size


@dataclass(frozen=True)
class Runs:
    """The scores of several conditions, each summed up over its runs."""

    means: Floats  # condition × unit
    counts: Floats  # condition; how many runs it has
    between: Floats  # condition; the variance of its mean, from its runs
    residual: Floats  # condition; the part of that which also shows over the units
    solver_error: Floats  # condition; how far interpolation may have moved its mean

    @classmethod
    def of(cls, conditions: Iterable[Floats], solver_error: ArrayLike = 0) -> "Runs":
        """Take run × unit scores for each condition. A run that lacks a score is left out, unless all do."""
        rows = []
        for all_runs in conditions:
            is_complete = np.isfinite(all_runs).all(axis=1)
            scores = all_runs[is_complete] if is_complete.any() else all_runs[:1]
            between_runs = run_variance(scores.mean(axis=1))
            rows.append((scores.mean(axis=0), len(scores), between_runs, _residual_variance(scores)))
        means, counts, between, residuals = map(np.array, zip(*rows, strict=True))
        return cls(means, counts, between, residuals, np.broadcast_to(solver_error, len(rows)))

    def interval(self, bounds: tuple[float, float] = SHARE) -> Floats:
        """Give 3 × condition: the mean of scores within these bounds, and its 95% interval."""
        if tuple(bounds) == SHARE:
            over_units = mean_interval(self.means)
        else:
            over_units = np.array([self.means.mean(axis=1), *skewed_interval(self.means)])
        over_both = widened(over_units, self.between, self.counts)
        mean, low, high = np.where(self.counts > 1, over_both, over_units)
        return np.array([mean, (low - self.solver_error).clip(*bounds), (high + self.solver_error).clip(*bounds)])

    def contrast(self, rows: NDArray[np.intp], weights: ArrayLike) -> Test:
        """Test weighted sums of the conditions. `rows` is … × term, and has no condition twice."""
        weights = np.asarray(weights, dtype=float)
        by_unit = np.einsum("...tu,t->...u", self.means[rows], weights)
        difference = by_unit.mean(axis=-1)
        # The solver's errors may all point one way, so they add up, and only what they cannot explain is tested.
        slack = self.solver_error[rows] @ np.abs(weights)
        explained = np.clip(difference, -slack, slack)
        test = self._sampling_test(by_unit - explained[..., None], rows, weights)
        low = test["low"] + explained - slack
        high = test["high"] + explained + slack
        return {"difference": difference, "low": low, "high": high, "p": test["p"]}

    def _sampling_test(self, by_unit: Floats, rows: NDArray[np.intp], weights: Floats) -> Test:
        """Test the mean of … × unit differences, allowing for the choice of units and of runs."""
        paired = paired_t(by_unit)
        units = by_unit.shape[-1]
        run_counts = self.counts[rows]
        if (run_counts == 1).all() or units < MIN_UNITS:
            return paired
        # The residual shows both over the units and between the runs, and must count only once.
        residual = self.residual[rows] @ weights**2
        unit_variance = (by_unit.var(axis=-1, ddof=1) / units - residual).clip(0)
        run_variances = self.between[rows] * weights**2
        return two_source_test(paired["difference"], unit_variance, units, run_variances, run_counts)

    def test(self, first: ArrayLike, second: ArrayLike) -> Test:
        """Test each condition in `first` against its partner in `second`."""
        return self.contrast(np.stack([first, second], axis=-1), (1, -1))
