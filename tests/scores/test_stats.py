import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from encoder_probe.scores.stats import (
    accuracy_interval,
    change_interval,
    holm,
    mean_interval,
    rank_correlation,
    skewed_interval,
)


def test_independent_questions_give_the_exact_binomial_interval():
    correct = pd.Series([1.0] * 300 + [0.0] * 100)
    expected = stats.binomtest(300, 400).proportion_ci()
    assert accuracy_interval(correct, pd.Series(range(400))) == pytest.approx(expected, abs=1e-9)


def test_copies_of_a_question_add_no_certainty():
    once, groups = pd.Series([1.0, 0, 1, 1, 0, 1]), pd.Series(range(6))
    copied = accuracy_interval(once.repeat(10).reset_index(drop=True), groups.repeat(10).reset_index(drop=True))
    assert copied == pytest.approx(accuracy_interval(once, groups))


def test_a_perfect_score_is_uncertain_and_one_group_gives_no_interval():
    perfect = pd.Series([1.0] * 16)
    assert accuracy_interval(perfect, pd.Series(range(16)) // 4) == pytest.approx((0.025 ** (1 / 4), 1), abs=1e-4)
    assert np.isnan(accuracy_interval(perfect, perfect)).all()


@pytest.mark.parametrize("sizes", [[4] * 16, [1] * 64, [1, 2, 30, 3, 8]])
def test_one_more_right_answer_never_lowers_a_bound(sizes):
    groups = pd.Series(np.arange(len(sizes)).repeat(sizes))
    for order in (np.arange(len(groups)), np.random.default_rng(0).permutation(len(groups))):
        bounds = [accuracy_interval(pd.Series(1.0 * (order < right)), groups) for right in range(len(groups) + 1)]
        assert (np.diff(bounds, axis=0) >= 0).all()


def test_a_change_is_a_t_interval_over_groups_with_a_gain_and_a_loss_added():
    changes, groups = pd.Series([1.0, 0, 0, 0, 1, 0, 0, 0, 0, -1]), pd.Series(range(10)) // 2
    padded = [0.5, 0, 0.5, 0, -0.5, 1, -1]
    assert change_interval(changes, groups) == pytest.approx(stats.t.interval(0.95, 5, 1 / 14, stats.sem(padded)))


def test_a_symmetric_sample_gets_the_t_interval_and_a_skewed_one_a_longer_tail():
    even, skewed = np.array([0.4, 0.45, 0.5, 0.55, 0.6]), np.array([0.4, 0.41, 0.42, 0.43, 0.7])
    assert mean_interval(even)[1:] == pytest.approx(stats.ttest_1samp(even, 0).confidence_interval())
    low, high = stats.ttest_1samp(skewed, 0).confidence_interval()
    longer = stats.skew(skewed, bias=False) * (2 * 2.7764**2 + 1) / (6 * 5**0.5) * stats.sem(skewed)
    assert skewed_interval(skewed) == pytest.approx((low, high + longer), abs=1e-4)


@pytest.mark.parametrize("score", [0, 1 / 3, 1])
def test_equal_scores_have_no_spread(score):
    assert mean_interval(np.full(4, score)) == pytest.approx([score] * 3, abs=1e-6)


@pytest.mark.parametrize("size", [4, 6, 9, 52])
@pytest.mark.parametrize("pearson", [0, 0.6, 0.95])
def test_a_rank_correlation_is_scipys_and_its_interval_covers(size, pearson):
    samples = np.random.default_rng(size).multivariate_normal([0, 0], [[1, pearson], [pearson, 1]], (500, size))
    rho, low, high = np.array([rank_correlation(*each.T) for each in samples]).T
    truth = 6 / np.pi * np.arcsin(pearson / 2)
    assert rho[0] == pytest.approx(stats.spearmanr(samples[0]).statistic)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93


def test_holms_adjustment_is_that_of_statsmodels_and_passes_over_nan():
    p = np.random.default_rng(0).random(30) ** 4
    adjusted = holm(np.insert(p, 3, np.nan))
    assert np.isnan(adjusted[3])
    assert np.delete(adjusted, 3) == pytest.approx(multipletests(p, method="holm")[1])
