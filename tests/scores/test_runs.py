"""Tests between conditions, in seeded simulations of runs that are scored on the same hues."""

import numpy as np
import pytest
from scipy import stats

from encoder_probe.scores.runs import Runs

STUDIES = 1500
# The deviations of each condition's runs, of a condition from hue to hue, and of one run at one hue.
NOISES = {
    "runs": ((0.03, 0.03), 0.002, 0.002),
    "the runs of one arm": ((0.03, 0.01), 0.002, 0.002),
    "hues": ((0, 0), 0.05, 0.005),
    "single scores": ((0, 0), 0, 0.04),
    "all alike": ((0.015, 0.015), 0.04, 0.04),
}


def studies(noise, runs, effect=0.0, hues=18):
    of_runs, of_hues, of_scores = NOISES[noise]
    random = np.random.default_rng(0)
    scores = 0.7 + random.normal(0, 0.05, (STUDIES, 1, 1, hues)) + random.normal(0, of_hues, (STUDIES, 2, 1, hues))
    scores = scores + random.normal(size=(STUDIES, 2, runs, 1)) * np.reshape(of_runs, (2, 1, 1))
    scores = scores + random.normal(0, of_scores, (STUDIES, 2, runs, hues)) + np.reshape([effect, 0], (2, 1, 1))
    return Runs.of(scores.reshape(-1, runs, hues))


def p_values(found):
    return found.test(np.arange(0, 2 * STUDIES, 2), np.arange(1, 2 * STUDIES, 2))["p"]


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("runs", [2, 3, 6])
def test_equal_conditions_differ_in_about_one_study_of_twenty_or_fewer(noise, runs):
    found = studies(noise, runs)
    rate = np.mean(p_values(found) < 0.05)
    assert (0.02 if runs > 2 else 0) < rate <= 0.07
    _, low, high = found.interval()
    assert np.mean((low <= 0.7) & (high >= 0.7)) >= 0.93


def test_a_real_difference_is_found():
    assert np.mean(p_values(studies("all alike", 3, effect=0.08)) < 0.05) > 0.8


def test_with_one_source_of_error_it_is_that_sources_t_test():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 4, 1)) * [[[1]], [[3]]] + random.normal(size=9)
    by_runs = stats.ttest_ind(first.mean(axis=1), second.mean(axis=1), equal_var=False)
    first_hues, second_hues = random.normal(size=(2, 1, 9))
    by_hues = stats.ttest_rel(first_hues[0], second_hues[0])
    for scores, expected in (([first, second], by_runs), ([first_hues.repeat(3, 0), second_hues], by_hues)):
        test = Runs.of(scores).test(0, 1)
        found = (test["low"], test["high"], test["p"])
        assert found == pytest.approx((*expected.confidence_interval(), expected.pvalue), rel=1e-5)
