"""The trials' arithmetic, against trials that are drawn one at a time."""

from itertools import combinations

import numpy as np
import pytest

from encoder_probe.experiments.discrimination import oddity
from encoder_probe.experiments.discrimination.scoring import Curves

LEVELS = np.geomspace(0.01, 160, 113)[40:96]
STEPS = np.array([0, 160.0])
NOISES = {
    "a place in a square": lambda random, shape: random.uniform(-3, 3, (*shape, 2)) @ np.eye(3)[1:],
    "along the colour too": lambda random, shape: random.normal(0, 2, (*shape, 3)),
    "in many dimensions": lambda random, shape: random.normal(0, 3, (*shape, 40)) / np.arange(1, 41) ** 0.5,
    "with odd objects": lambda random, shape: random.normal(size=(*shape, 8)) * random.lognormal(0, 0.6, (*shape, 1)),
}


def moved(noise, step):
    return noise + step * np.eye(noise.shape[-1])[0]


def true_threshold(draw):
    first, second, third = draw(np.random.default_rng(0), (3, 20_000))
    low, high = 0, 100
    for _ in range(20):
        odd = moved(third, step := (low + high) / 2)
        pair, *others = (np.square(a - b).sum(axis=1) for a, b in ((first, second), (first, odd), (second, odd)))
        low, high = (step, high) if np.mean(pair < np.minimum(*others)) < 2 / 3 else (low, step)
    return step


def test_a_tally_is_that_of_the_trials_one_by_one():
    points = np.random.default_rng(0).normal(size=(2, 7, 4))
    odd_points = 0.75 * points[0] + 0.25 * points[1]
    trials = {}
    for first, second in combinations(range(7), 2):
        for odd in set(range(7)) - {first, second}:
            apart = [np.linalg.norm(points[0, each] - odd_points[odd]) for each in (first, second)]
            trials[first, second, odd] = np.linalg.norm(points[0, first] - points[0, second]) < min(apart)
    found = oddity.tally(points, np.array([0, 4.0]), np.array([1.0]), np.arange(7), 0)
    assert found.accuracy == pytest.approx([np.mean(list(trials.values()))])
    without = [np.mean([right for views, right in trials.items() if view not in views]) for view in range(7)]
    assert found.without[0] == pytest.approx(without)


@pytest.mark.parametrize("distinct", [1, 2, 5, 12])
def test_no_step_gives_exactly_a_third_whatever_the_ties(distinct):
    views = np.resize(np.random.default_rng(0).normal(size=(distinct, 6)), (12, 6))
    found = oddity.tally(np.stack([views, views + 1]), STEPS, np.zeros(1), np.arange(12), 1e-5)
    assert found.accuracy == pytest.approx([1 / 3], abs=1e-12)


@pytest.mark.parametrize("noise", NOISES)
def test_intervals_cover_the_true_threshold_and_estimates_centre_on_it(noise):
    truth = true_threshold(NOISES[noise])
    found = []
    for views in NOISES[noise](np.random.default_rng(1), (1500, 12)):
        trials = oddity.tally(np.stack([views, moved(views, STEPS[1])]), STEPS, LEVELS, np.arange(12), 0)
        found.append(oddity.threshold_interval(LEVELS, trials.accuracy, trials.without))
    threshold, low, high = np.transpose(found)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    assert np.median(threshold) == pytest.approx(truth, rel=0.1)
    assert np.median(high / low) < 5


@pytest.mark.parametrize("spread", [0.3, 1])
def test_the_interval_of_top_1_covers(spread):
    random = np.random.default_rng(0)
    colors = np.arange(6.0)[:, None, None]
    apart = np.abs(colors + random.normal(0, spread * 2**0.5, (1, 20_000, 1)) - colors.T)
    truth = np.mean(apart.argmin(axis=2) == colors[..., 0])
    covered = []
    for noise in random.normal(0, spread, (150, 12, 1)):
        _, low, high = oddity.top1_interval(oddity.retrieval(colors + noise, np.arange(12), 0)[1], 6)
        covered.append(low <= truth <= high)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("ratio", [1, 2])
@pytest.mark.parametrize("noise", ["along the colour too", "in many dimensions"])
def test_the_difference_of_two_thresholds_is_covered_and_equal_ones_seldom_differ(noise, ratio):
    """Two models share most of what the views do to them. The first's noise is `ratio` times the second's."""
    random = np.random.default_rng(2)
    shared, *apart = (NOISES[noise](random, (400, 12)) for _ in range(3))
    views = np.concatenate([scale * (0.8 * shared + 0.6 * own) for scale, own in zip((ratio, 1), apart, strict=True)])
    trials = [oddity.tally(np.stack([each, moved(each, STEPS[1])]), STEPS, LEVELS, np.arange(12), 0) for each in views]
    ends = np.transpose([oddity.threshold_interval(LEVELS, each.accuracy, each.without) for each in trials])
    curves = Curves(
        LEVELS, np.stack([each.accuracy for each in trials]), np.stack([each.without for each in trials]), ends
    )
    test = curves.compare(np.arange(400), np.arange(400, 800))
    truth = (ratio - 1) * true_threshold(NOISES[noise])
    assert np.mean((test["low"] <= truth) & (truth <= test["high"])) >= 0.93
    assert np.array_equal(test["p"] < 0.05, (test["low"] > 0) | (test["high"] < 0))
    assert np.mean(test["p"] < 0.05) <= 0.07 if ratio == 1 else np.mean(test["p"] < 0.05) > 0.5
