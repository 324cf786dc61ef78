"""The scores of the spatial tests. Neighbouring conditions are alike, so the units are runs of neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.spatial import TESTS
from encoder_probe.experiments.spatial.analysis import COLOR_AXES, conditions_of
from encoder_probe.scores.score import CORRELATION, POSITIVE, Score
from encoder_probe.scores.stats import Jackknife, as_units, skewed_interval


class Estimates(NamedTuple):
    ends: Floats  # 3 × row: the score, and the ends of its 95% interval
    by_unit: Floats  # row × unit


def _units(count: int) -> NDArray[np.intp]:
    """Cut a test's conditions into four runs of neighbours, or into three if they are few."""
    runs = 4 if count >= 12 else min(3, count)
    return np.arange(count) * runs // count


def alignment_jackknife(distance: Floats) -> Jackknife:
    """Rank-correlate each row of row × condition × factor distances with the factor."""
    condition, factor = np.indices(distance.shape[1:]).reshape(2, -1)
    unit = _units(distance.shape[1])[condition]
    return Jackknife.of("spearman", distance.reshape(len(distance), -1), factor.astype(float), unit)


def _fisher_z(correlation: Floats) -> Floats:
    return np.arctanh(correlation * (1 - 1e-12))


def alignment_interval(jackknife: Jackknife) -> Floats:
    """Give 2 × row: the t-interval on Fisher's scale. There are too few units to estimate a skew."""
    test = Jackknife(_fisher_z(jackknife.score), _fisher_z(jackknife.without)).test()
    return np.tanh([test["low"], test["high"]])


def _alignment(distance: Floats) -> Estimates:
    """Score row × condition × factor distances. A row leaves out the conditions that cannot be shown to it."""
    rows, conditions, _ = distance.shape
    units = _units(conditions).max() + 1
    ends = np.full((3, rows), np.nan)
    by_unit = np.full((rows, units), np.nan)
    for row, by_condition in enumerate(distance):
        shown = by_condition[np.isfinite(by_condition).all(axis=1)]
        if not len(shown):
            continue
        jackknife = alignment_jackknife(shown[None])
        ends[:, row] = np.ravel([jackknife.score, *alignment_interval(jackknife)])
        if jackknife.without.shape[1] == units:  # with fewer, it cannot be paired with the other rows
            by_unit[row] = jackknife.as_units()[0]
    return Estimates(ends, by_unit)


def _matching_error(contrast: Floats, human: Floats, frequency: Floats) -> Estimates:
    """Score the mean over frequencies of each one's RMS error in log10 contrast."""
    squares = np.square(np.log10(contrast / human))
    mean_squares = [squares[:, frequency == value].mean(axis=1) for value in np.unique(frequency)]
    by_frequency = np.stack(mean_squares, axis=1) ** 0.5
    by_unit = as_units(by_frequency, _units(by_frequency.shape[1]))
    low, high = skewed_interval(by_unit).clip(0)
    return Estimates(np.array([by_unit.mean(axis=1), low, high]), by_unit)


def estimates(cube: xr.Dataset, test: str) -> Estimates:
    conditions = conditions_of(cube, test)
    if test == "matching":
        return _matching_error(conditions.contrast.values, conditions.human.values, conditions.x.values)
    return _alignment(conditions.distance.values)


def _main_tests(tests: Sequence[str]) -> Sequence[str]:
    """Choose the Gabors along the three colour axes, or the first test if none of them ran."""
    return [test for test in COLOR_AXES if test in tests] or tests[:1]


def scores(cube: xr.Dataset) -> list[Score]:
    tests = [test for test in cube.test.values if test in cube.condition_test]
    declared = []
    for test in tests:
        ends, by_unit = estimates(cube, test)
        main = test in _main_tests(tests)
        if test == "matching":
            score = Score("error in contrast matching", "lower", POSITIVE, ends=ends, by_unit=by_unit, main=main)
        else:
            title = TESTS[test]
            name = f"ρ on {title[0].lower()}{title[1:]}"
            score = Score(name, "higher", CORRELATION, ends=ends, by_unit=by_unit, chance=0, main=main)
        declared.append(score)
    return declared
