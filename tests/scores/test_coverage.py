"""Every stage's 95% interval covers the truth at least 93% of the time, in seeded simulations.

Run it with `-s` to see the shares.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from encoder_probe.experiments.spatial.scoring import alignment_interval, alignment_jackknife
from encoder_probe.scores.stats import (
    SCORES,
    Jackknife,
    accuracy_interval,
    as_units,
    change_interval,
    change_test,
    mean_interval,
    paired_t,
    skewed_interval,
)
from encoder_probe.stimuli.spatial.conditions import FACTORS

RUNS = 20_000
IOUS = {
    "symmetric": stats.beta(30, 20),
    "near the ceiling": stats.beta(18, 2),
    "near chance": stats.gamma(2, loc=1 / 3, scale=0.03),
    "spread out": stats.uniform(0.35, 0.6),
}


@pytest.fixture(params=[3, 6, 18])
def units(request):
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def assert_covers(request):
    def check(low, high, truth, chances=None):
        share = np.average((np.asarray(low) <= truth) & (truth <= np.asarray(high)), weights=chances)
        print(f"\n{request.node.name}: {share:.3f}", end="")
        assert share >= 0.93

    return check


@pytest.mark.parametrize("shape", IOUS)
def test_a_mean_iou(units, shape, random, assert_covers):
    _, low, high = mean_interval(IOUS[shape].rvs((RUNS, units), random))
    assert_covers(low, high, IOUS[shape].mean())
    assert np.median(high - low) < 4 * 2 * 1.96 * IOUS[shape].std() / np.sqrt(units)  # and not by being useless


@pytest.mark.parametrize("shapes", [("near the ceiling", "symmetric"), ("near the ceiling", "near chance")], ids=str)
def test_a_difference_of_ious(units, shapes, random, assert_covers):
    first, second = (IOUS[shape] for shape in shapes)
    found = paired_t(first.rvs((RUNS, units), random) - second.rvs((RUNS, units), random))
    assert_covers(found["low"], found["high"], first.mean() - second.mean())


def test_a_matching_error(units, random, assert_covers):
    errors = stats.chi(4, scale=0.15)  # the root of a mean of squares
    assert_covers(*skewed_interval(errors.rvs((RUNS, units), random)), errors.mean())


def test_an_agreement_over_uneven_blocks(units, random, assert_covers):
    blocks, by_block = pd.Series(np.arange(units).repeat(np.resize([20, 24, 35], units))), stats.beta(6, 10)
    draws = (random.binomial(8, by_block.rvs(units, random)[blocks]) / 8 for _ in range(1500))
    _, low, high = mean_interval(np.array([as_units(pd.Series(each), blocks) for each in draws]))
    assert_covers(low, high, by_block.mean())


@pytest.mark.parametrize("truth", [0.05, 0.3, 0.5, 0.9])
def test_an_accuracy_whose_groups_answer_alike(units, truth, assert_covers):
    groups, counts = pd.Series(np.arange(units).repeat(4)), np.arange(units + 1)
    low, high = np.transpose([accuracy_interval(1.0 * (groups < right), groups) for right in counts])
    assert_covers(low, high, truth, stats.binom.pmf(counts, units, truth))


@pytest.mark.parametrize(("gain", "loss"), [(0.05, 0), (0.3, 0.05), (0.3, 0.3), (0.6, 0), (0.9, 0.02)])
def test_a_change_of_accuracy(units, gain, loss, assert_covers):
    counts = [(up, down, units - up - down) for up in range(units + 1) for down in range(units + 1 - up)]
    changes = (pd.Series(np.repeat([1.0, -1, 0], each)) for each in counts)
    low, high = np.transpose([change_interval(each, pd.Series(range(units))) for each in changes])
    assert_covers(low, high, gain - loss, stats.multinomial.pmf(counts, units, [gain, loss, 1 - gain - loss]))


def judged_and_predicted(random, centres, rows):
    """A centre's pairs err together. Each row of the predictions is a run of the simulation."""
    centre, judged = np.arange(centres).repeat(12), random.uniform(0.5, 3, 12 * centres)
    errors = random.normal(0, 0.3, (rows, centres))[:, centre] + random.normal(0, 0.1, (rows, len(centre)))
    return judged * np.exp(errors), judged, centre


@pytest.mark.parametrize("score", SCORES)
def test_a_score_against_people_and_a_difference_of_two(units, score, random, assert_covers):
    truth = SCORES[score](*judged_and_predicted(random, 20_000, 2)[:2]).mean()
    found = [Jackknife.of(score, *judged_and_predicted(random, units, 40)) for _ in range(100)]
    assert_covers(*np.hstack([each.interval(score) for each in found]), truth)
    differences = [each.difference(np.arange(20), np.arange(20, 40)).test() for each in found]
    assert_covers(*(np.hstack([each[end] for each in differences]) for end in ("low", "high")), 0)


@pytest.mark.parametrize("conditions", [6, 13])
def test_a_spatial_score_over_its_range_of_conditions(conditions, random, assert_covers):
    """The truth is the score over the whole of that range."""

    def jackknife(count, waves):
        places = (np.arange(count) + 0.5) / count
        log_gain = sum(size * np.cos(np.pi * (k + 1) * places + phase) for k, (size, phase) in enumerate(waves))
        distance = np.exp(log_gain)[:, None] * FACTORS
        return alignment_jackknife(distance[None])

    ends, truths = [], []
    for _ in range(200):
        waves = np.column_stack([random.normal(0, [0.6, 0.3, 0.15]), random.uniform(0, 2 * np.pi, 3)])
        ends.append(np.ravel(alignment_interval(jackknife(conditions, waves))))
        truths.append(jackknife(50, waves).score[0])
    assert_covers(*np.transpose(ends), np.array(truths))


@pytest.mark.parametrize("conditions", [6, 8, 20])
def test_spatial_scores_whose_neighbouring_conditions_err_alike(conditions, random, assert_covers):
    def jackknife(rows, count):
        log_gain = random.normal(0, 0.5, (rows, count))
        for place in range(1, count):
            log_gain[:, place] = 0.5 * log_gain[:, place - 1] + 0.75**0.5 * log_gain[:, place]
        return alignment_jackknife(np.exp(log_gain)[..., None] * FACTORS)

    models = jackknife(2000, conditions)
    assert_covers(*alignment_interval(models), jackknife(1, 20_000).score[0])
    by_unit = models.as_units()
    assert np.mean(paired_t(by_unit[::2] - by_unit[1::2])["p"] < 0.05) <= 0.07


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_vlms_of_equal_accuracy_are_seldom_separated(units, share, random):
    groups = np.arange(units).repeat(4)
    answers = (random.random((1000, 2, units)) < share).astype(float)[..., groups]
    assert np.mean([change_test(first - second, groups)["p"] < 0.05 for first, second in answers]) <= 0.07
