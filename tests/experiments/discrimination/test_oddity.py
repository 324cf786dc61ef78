"""The trials' and the search's arithmetic, against trials and searches that are made one at a time."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from encoder_probe.experiments.discrimination import oddity, search
from encoder_probe.experiments.discrimination.readout import read_unseen


def shares_of(references, odd, objects, odd_object, tie=0):
    return oddity.shares_right(
        cdist([odd], references), pdist(references)[None], np.array([objects]), np.array([odd_object]), tie, 4
    )[0]


def test_the_shares_right_are_those_of_the_trials_one_by_one():
    *references, odd = np.random.default_rng(0).normal(size=(13, 4))
    objects = [0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3]
    trials = []
    for (first, one), (second, other) in combinations(zip(references, objects, strict=True), 2):
        if len({one, other, 5}) == 3:
            is_right = np.linalg.norm(first - second) < cdist([odd], [first, second]).min()
            trials.append((is_right, {one % 4, other % 4}))
    without = [np.mean([right for right, units in trials if unit not in units]) for unit in (0, 2, 3)]
    overall, *by_unit = shares_of(references, odd, objects, 5)
    assert overall == pytest.approx(np.mean([right for right, _ in trials]))
    assert by_unit == pytest.approx([without[0], np.nan, *without[1:]], nan_ok=True)


@pytest.mark.parametrize("distinct", [1, 2, 5, 12])
def test_no_step_gives_exactly_a_third_whatever_the_ties(distinct):
    views = np.resize(np.random.default_rng(0).normal(size=(distinct, 6)), (12, 6))
    shares = [
        shares_of(np.delete(views, odd, 0), views[odd], np.delete(range(12), odd), odd, 1e-5) for odd in range(12)
    ]
    assert np.mean(shares, axis=0)[0] == pytest.approx(1 / 3, abs=1e-6)


def test_a_search_is_among_all_objects_in_all_colours():
    points = np.random.default_rng(0).normal(size=(5, 3, 4)) + np.arange(3)[:, None]
    items = list(product(range(5), range(3)))
    expected = np.zeros((5, 3, 3))
    for query in items:
        others = [item for item in items if item != query]
        _, color = min(others, key=lambda item: np.linalg.norm(points[item] - points[query]))
        expected[*query, color] = 1
    np.testing.assert_array_equal(search.retrieved(search.nearest_by_color(points), 0), expected)


@pytest.mark.parametrize("spread", [0.3, 1, 3])
def test_the_interval_of_a_search_covers(spread):
    random = np.random.default_rng(0)
    ends = []
    for _ in range(400):
        points = np.arange(6.0)[:, None] * (1, 0, 0) + random.normal(0, spread, (24, 1, 3))
        points += random.normal(0, spread / 3, (24, 6, 3))
        shares = search.retrieved(search.nearest_by_color(points), 0)
        ends.append(search.top1_interval(shares.diagonal(axis1=1, axis2=2).mean(axis=1), 6))
    share, low, high = np.transpose(ends)
    assert np.mean((low <= share.mean()) & (share.mean() <= high)) >= 0.93


def test_a_code_that_tells_objects_apart_does_not_help_to_read_them():
    random = np.random.default_rng(0)
    objects = np.arange(300) % 12
    lab = random.normal(0, 10, (300, 3))
    biased = lab + random.normal(0, 3, (12, 3))[objects]
    read_lab = read_unseen(np.hstack([biased, np.eye(12)[objects]]), lab, objects % 3, objects)
    assert (read_lab - lab).std() > 0.8 * (biased - lab).std()
