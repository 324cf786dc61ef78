"""Intervals and tests of a score for whole conditions, whether its stage gives `by_unit`, `ends` or `compare`."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri

from encoder_probe.color.spaces import Floats
from encoder_probe.scores.runs import Runs, run_variance, two_source_test, widened
from encoder_probe.scores.score import TEST_KEYS, Rows, Score, Test
from encoder_probe.scores.stats import ALPHA

Conditions = Sequence[list[int]]  # the rows of each condition

_Z = float(ndtri(1 - ALPHA / 2))
_MANY_UNITS = 10**6  # makes t equal z, since a margin that the stage gives includes its own t already


def _runs(score: Score, conditions: Conditions) -> Runs:
    by_unit = np.asarray(score.by_unit, float)
    error = np.broadcast_to(score.error, len(by_unit))
    scores = [by_unit[rows] for rows in conditions]
    errors = [error[rows].mean() for rows in conditions]
    return Runs.of(scores, errors)


def _pooled_ends(ends: Floats) -> Floats:
    """Pool the 3 × run values and intervals of one condition.

    Averaging the runs' margins errs on the safe side: their mean is at least the margin of the runs' mean.
    """
    values = ends[0]
    if len(values) == 1:
        return ends[:, 0]
    if np.isinf(values).any():
        return np.array([np.inf, np.nan, np.nan])
    return widened(ends.mean(axis=1), run_variance(values), len(values))


def intervals(score: Score, conditions: Conditions) -> Floats:
    """Give 3 × condition: the value, and the ends of its 95% interval."""
    if score.ends is None:
        value, low, high = _runs(score, conditions).interval(score.bounds)
    else:
        ends = np.asarray(score.ends, float)
        value, low, high = np.transpose([_pooled_ends(ends[:, rows]) for rows in conditions])
    low = np.minimum(low, value).clip(*score.bounds)
    high = np.maximum(high, value).clip(*score.bounds)
    return np.array([value, low, high])


def _as_independent(ends: Floats, first: Rows, second: Rows) -> Test:
    """Test rows by their own intervals. The margins add as squares, separately below and above the difference."""
    value, low, high = ends
    with np.errstate(invalid="ignore"):  # a threshold that was not reached is infinite
        below = value - low
        above = high - value
        difference = value[first] - value[second]
        down = np.hypot(below[first], above[second])
        up = np.hypot(above[first], below[second])
        towards_zero = np.where(difference > 0, down, up)
        p = 2 * ndtr(-_Z * np.abs(difference) / np.maximum(towards_zero, 1e-12))
        return {"difference": difference, "low": difference - down, "high": difference + up, "p": p}


def _mean_over_run_pairs(score: Score, conditions: Conditions, first: Rows, second: Rows) -> Test:
    """For each pair of conditions, test every run of the first against every run of the second, and average."""
    run_pairs = []
    for pair, (first_condition, second_condition) in enumerate(zip(first, second, strict=True)):
        for runs in product(conditions[first_condition], conditions[second_condition]):
            run_pairs.append((pair, *runs))
    pairs, first_runs, second_runs = np.transpose(run_pairs)
    compare = score.compare or partial(_as_independent, np.asarray(score.ends, float))
    tests = compare(first_runs, second_runs)
    return {key: np.bincount(pairs, values) / np.bincount(pairs) for key, values in tests.items()}


def _by_comparing_runs(score: Score, conditions: Conditions, first: Rows, second: Rows) -> Test:
    """Compare conditions run by run, and widen the intervals by the spread between their runs."""
    mean = _mean_over_run_pairs(score, conditions, first, second)
    pairs = np.column_stack([first, second])
    run_counts = np.array([len(rows) for rows in conditions])[pairs]
    are_single_runs = (run_counts == 1).all(axis=1)
    if are_single_runs.all():
        return mean

    difference = mean["difference"]
    with np.errstate(invalid="ignore"):
        run_variances = np.array([run_variance(score.values[rows]) for rows in conditions])[pairs]
        # An interval need not be symmetric, so each of its sides is widened separately.
        variance_below = np.square((difference - mean["low"]) / _Z)
        variance_above = np.square((mean["high"] - difference) / _Z)
        downwards = two_source_test(difference, variance_below, _MANY_UNITS, run_variances, run_counts)
        upwards = two_source_test(difference, variance_above, _MANY_UNITS, run_variances, run_counts)
    p = np.where(difference > 0, downwards["p"], upwards["p"])
    pooled = {"difference": difference, "low": downwards["low"], "high": upwards["high"], "p": p}
    return {key: np.where(are_single_runs, mean[key], values) for key, values in pooled.items()}


def advantages(score: Score, conditions: Conditions, first: Rows, second: Rows) -> Test:
    """Test by how much each condition in `first` is better than its partner in `second`."""
    if not len(first):
        return {key: np.empty(0) for key in TEST_KEYS}
    if score.by_unit is None:
        test = _by_comparing_runs(score, conditions, first, second)
    else:
        test = _runs(score, conditions).test(first, second)
    widest = score.bounds[1] - score.bounds[0]
    low = score.sign * test["low"].clip(-widest, widest)
    high = score.sign * test["high"].clip(-widest, widest)
    if score.better == "lower":
        low, high = high, low
    difference = score.sign * test["difference"] + 0.0  # adding zero turns −0.0 into 0.0
    return {"difference": difference, "low": low, "high": high, "p": test["p"]}
