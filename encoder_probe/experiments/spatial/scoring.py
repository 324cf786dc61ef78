"""The scores of the spatial tests. Neighbouring conditions are alike, so the units are runs of neighbours."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.spatial import TESTS
from encoder_probe.scores.score import CORRELATION, POSITIVE, Score
from encoder_probe.scores.stats import Jackknife, as_units, skewed_interval

_MAIN = ("gabor_ach", "gabor_rg", "gabor_yv")


def _units(count: int) -> NDArray[np.intp]:
    """Cut a test's conditions into four runs of neighbours, or into three if they are few."""
    return np.arange(count) * min(4 if count >= 12 else 3, count) // count


def alignment_jackknife(distance: Floats) -> Jackknife:
    """Rank-correlate each row of row × condition × factor distances with the factor."""
    condition, factor = np.indices(distance.shape[1:]).reshape(2, -1)
    unit = _units(distance.shape[1])[condition]
    return Jackknife.of("spearman", distance.reshape(len(distance), -1), factor.astype(float), unit)


def alignment_interval(jackknife: Jackknife) -> Floats:
    """Give 2 × row: the t-interval on Fisher's scale. The units are too few to tell of skew."""
    test = Jackknife(*(np.arctanh(each * (1 - 1e-12)) for each in (jackknife.score, jackknife.without))).test()
    return np.tanh([test["low"], test["high"]])


def _alignment(distance: Floats) -> tuple[Floats, Floats]:
    """Give 3 × row ends and row × unit values. A row leaves out the conditions that cannot be shown to it."""
    ends = np.full((3, len(distance)), np.nan)
    by_unit = np.full((len(distance), _units(distance.shape[1]).max() + 1), np.nan)
    for row, by_condition in enumerate(distance):
        if len(shown := by_condition[np.isfinite(by_condition).all(axis=1)]):
            jackknife = alignment_jackknife(shown[None])
            ends[:, row] = np.ravel([jackknife.score, *alignment_interval(jackknife)])
            if jackknife.without.shape[1] == by_unit.shape[1]:
                by_unit[row] = jackknife.as_units()[0]
    return ends, by_unit


def _matching_error(contrast: Floats, human: Floats, frequency: Floats) -> tuple[Floats, Floats]:
    """Score the mean over frequencies of each one's RMS error in log10 contrast."""
    squares = np.square(np.log10(contrast / human))
    by_frequency = (
        np.stack([squares[:, frequency == each].mean(axis=1) for each in np.unique(frequency)], axis=1) ** 0.5
    )
    by_unit = as_units(by_frequency, _units(by_frequency.shape[1]))
    return np.array([by_unit.mean(axis=1), *skewed_interval(by_unit).clip(0)]), by_unit


def estimates(cube: xr.Dataset, test: str) -> tuple[Floats, Floats]:
    """Give one test's 3 × row scores with their intervals, and its row × unit values."""
    one = cube.isel(condition=cube.condition_test.values == test)
    if test == "matching":
        return _matching_error(one.contrast.values, one.human.values, one.x.values)
    return _alignment(one.distance.values)


def _main(tests: Sequence[str]) -> Sequence[str]:
    return [test for test in _MAIN if test in tests] or tests[:1]


def scores(cube: xr.Dataset) -> list[Score]:
    tests = [test for test in cube.test.values if test in cube.condition_test]
    declared = []
    for test in tests:
        ends, by_unit = estimates(cube, test)
        main = test in _main(tests)
        if test == "matching":
            score = Score("error in contrast matching", "lower", POSITIVE, ends=ends, by_unit=by_unit, main=main)
        else:
            name = f"ρ on {TESTS[test][0].lower()}{TESTS[test][1:]}"
            score = Score(name, "higher", CORRELATION, ends=ends, by_unit=by_unit, chance=0, main=main)
        declared.append(score)
    return declared
