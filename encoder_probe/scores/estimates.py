"""A score's intervals and tests for conditions, whichever way its stage gives it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from encoder_probe.color.spaces import Floats
from encoder_probe.scores.runs import Runs, run_variance, two_source_test, widened
from encoder_probe.scores.score import Rows, Score, Test
from encoder_probe.scores.stats import ALPHA

Conditions = Sequence[list[int]]  # the rows of each

_Z = float(ndtri(1 - ALPHA / 2))
_MANY_UNITS = 10**6  # a margin that is given has its own t in it already


def _runs(score: Score, conditions: Conditions) -> Runs:
    by_unit = np.asarray(score.by_unit, float)
    error = np.broadcast_to(score.error, len(by_unit))
    return Runs.of((by_unit[rows] for rows in conditions), [error[rows].mean() for rows in conditions])


def _of_runs(ends: Floats) -> Floats:
    """Pool 3 × run. The mean of the runs' margins is at least the margin of their mean."""
    if ends.shape[1] == 1:
        return ends[:, 0]
    if np.isinf(ends[0]).any():
        return np.array([np.inf, np.nan, np.nan])
    return widened(ends.mean(axis=1), run_variance(ends[0]), ends.shape[1])


def intervals(score: Score, conditions: Conditions) -> Floats:
    """Give 3 × condition: the value, and the ends of its 95% interval."""
    if score.ends is None:
        value, low, high = _runs(score, conditions).interval(score.bounds)
    else:
        ends = np.asarray(score.ends, float)
        value, low, high = np.transpose([_of_runs(ends[:, rows]) for rows in conditions])
    return np.array([value, np.minimum(low, value).clip(*score.bounds), np.maximum(high, value).clip(*score.bounds)])


def _as_independent(ends: Floats, first: Rows, second: Rows) -> Test:
    """Test rows by their own intervals, whose margins add as squares, on each side by itself."""
    with np.errstate(invalid="ignore"):  # of thresholds that were not reached
        value, below, above = ends[0], ends[0] - ends[1], ends[2] - ends[0]
        difference = value[first] - value[second]
        down = np.hypot(below[first], above[second])
        up = np.hypot(above[first], below[second])
        towards_zero = np.where(difference > 0, down, up)
        p = 2 * ndtr(-_Z * np.abs(difference) / np.maximum(towards_zero, 1e-12))
        return {"difference": difference, "low": difference - down, "high": difference + up, "p": p}


def _by_comparing_runs(score: Score, conditions: Conditions, first: Rows, second: Rows) -> Test:
    """Compare every run of one condition with every run of the other, and add the spread between runs."""
    compare = score.compare or partial(_as_independent, np.asarray(score.ends, float))
    run_pairs = [
        (place, one, other)
        for place, pair in enumerate(zip(first, second, strict=True))
        for one in conditions[pair[0]]
        for other in conditions[pair[1]]
    ]
    place, ones, others = np.transpose(run_pairs)
    sizes = np.bincount(place)
    mean = {key: np.bincount(place, values) / sizes for key, values in compare(ones, others).items()}
    if (sizes == 1).all():
        return mean
    pairs = np.column_stack([first, second])
    counts = np.array([len(rows) for rows in conditions])[pairs]
    with np.errstate(invalid="ignore"):
        of_runs = np.array([run_variance(score.values[rows]) for rows in conditions])[pairs]
        difference = mean["difference"]
        downwards, upwards = (
            two_source_test(difference, np.square(margin / _Z), _MANY_UNITS, of_runs, counts)
            for margin in (difference - mean["low"], mean["high"] - difference)
        )
    p = np.where(difference > 0, downwards["p"], upwards["p"])
    pooled = {"difference": difference, "low": downwards["low"], "high": upwards["high"], "p": p}
    return {key: np.where(sizes == 1, mean[key], values) for key, values in pooled.items()}


def advantages(score: Score, conditions: Conditions, first: Rows, second: Rows) -> Test:
    """Test by how much these conditions are better than those, pair by pair."""
    if not len(first):
        return {key: np.empty(0) for key in ("difference", "low", "high", "p")}
    if score.by_unit is None:
        test = _by_comparing_runs(score, conditions, first, second)
    else:
        test = _runs(score, conditions).test(first, second)
    widest = score.bounds[1] - score.bounds[0]
    ends = [score.sign * test[key].clip(-widest, widest) for key in ("low", "high")]
    low, high = ends if score.better == "higher" else reversed(ends)
    return {"difference": score.sign * test["difference"] + 0.0, "low": low, "high": high, "p": test["p"]}
