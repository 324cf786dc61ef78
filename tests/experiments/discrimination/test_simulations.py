"""The coverage and the bias of thresholds, over many runs of the whole method."""

from functools import partial

import numpy as np
import pytest
from simulated_thresholds import NOISES, by_distance, simulated, smooth, stepped, true_thresholds

from encoder_probe.experiments.discrimination.psychometric import LEVELS, Fit, threshold_interval
from encoder_probe.experiments.discrimination.scoring import Curves

ENCODERS = [
    ("a place in a square", smooth),
    ("along the colour too", smooth),
    ("in many dimensions", smooth),
    ("with odd objects", smooth),
    ("none", stepped),
    ("slight", stepped),
]


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "code"), ENCODERS)
def test_intervals_cover_the_true_thresholds_and_estimates_centre_on_them(noise, code):
    truth = true_thresholds(noise, code)
    draws = [partial(NOISES[noise], np.random.default_rng(100 + seed)) for seed in range(60 if code is smooth else 20)]
    runs = [by_distance(simulated(draw, code, seed)) for seed, draw in enumerate(draws)]
    threshold, low, high = np.moveaxis(runs, -1, 0)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    assert np.median(threshold, axis=0) == pytest.approx(truth, rel=0.1)
    assert np.median(high / low) < 2.5


def test_a_stepped_encoder_gets_the_level_of_its_first_step():
    row = simulated(partial(NOISES["none"], None), stepped)
    assert by_distance(row)[:, 0] == pytest.approx(true_thresholds("none", stepped), rel=0.05)


def test_a_curve_that_is_still_rising_at_the_last_level_gives_no_threshold():
    levels = np.geomspace(1, 10, 36)
    shares = 1 / 3 + 2 / 3 / (1 + (11 / levels) ** 3)
    curves = Fit.of(levels, np.tile(shares[:, None], 4)).accuracy()
    assert curves[-1, 0] == pytest.approx(shares[-1], abs=0.03)
    assert np.isnan(threshold_interval(curves[:, 0], curves[:, 1:], 10)).all()


def noise_of(seed, own_seed, scale):
    """Two models share most of what the views do to them."""
    shared, own = np.random.default_rng(seed), np.random.default_rng([seed, 1 + own_seed])
    draw = NOISES["along the colour too"]
    return lambda count: scale * (0.8 * draw(shared, count) + 0.6 * draw(own, count))


@pytest.mark.slow
def test_equal_thresholds_seldom_differ_and_a_double_one_is_covered():
    runs = 60
    scales = (1, 1, 2)
    rows = [
        simulated(noise_of(seed, own, scale), seed=seed) for own, scale in enumerate(scales) for seed in range(runs)
    ]
    accuracy, without = ([row[f"overall_accuracy{end}"][0, 0] for row in rows] for end in ("", "_without"))
    ends = np.transpose([by_distance(row)[0] for row in rows])
    curves = Curves(LEVELS, np.array(accuracy), np.array(without), ends)
    first, equal, double = np.arange(3 * runs).reshape(3, runs)
    assert np.mean(curves.compare(equal, first)["p"] < 0.05) <= 0.07
    test = curves.compare(double, first)
    difference = test["difference"].mean()
    assert np.mean((test["low"] <= difference) & (difference <= test["high"])) >= 0.93
    assert np.mean(test["p"] < 0.05) > 0.9
