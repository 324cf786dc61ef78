"""The arithmetic of oddity trials, on the lengths between images.

A trial takes two images in the reference colour and a third a step away. It is right if the two are the nearest pair.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.discrimination import ROUNDS
from encoder_probe.experiments.discrimination.images import Images, Numbers, partner_count, partners

CRITERION = 2 / 3
CHANCE = 1 / 3
LAB_TIE = 1e-3  # readings of CIELAB that differ by less are the same


def lengths(first: Floats, second: Floats) -> Floats:
    """Give the length between each row of one and each row of the other."""
    centre = second.mean(axis=0)  # a large common part would cost precision
    first = first - centre
    second = second - centre
    squares = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1) - 2 * first @ second.T
    return np.sqrt(squares.clip(0))


def _credit(to_odd: Floats, between: Floats, tie: float) -> Floats:
    """Give test × pair: 1 where the pair is the nearest, 0 where it is not, and 1/2 or 1/3 where it is tied."""
    first, second = np.triu_indices(to_odd.shape[1], 1)
    first_lead = to_odd[:, first] - between
    second_lead = to_odd[:, second] - between
    is_nearest = np.minimum(first_lead, second_lead) >= -tie
    ties = (np.abs(first_lead) <= tie).astype(np.float32) + (np.abs(second_lead) <= tie)
    return is_nearest / (1 + ties)


def _counted_trials(objects: Numbers, odd_objects: Numbers) -> NDArray[np.bool_]:
    """Mark the test × pair trials that show three different objects, or all of them if there are not three."""
    first, second = np.triu_indices(objects.shape[1], 1)
    if len(np.unique(objects)) < 3:
        return np.ones((len(objects), len(first)), dtype=bool)
    differs_from_odd = objects != odd_objects[:, None]
    return differs_from_odd[:, first] & differs_from_odd[:, second] & (objects[:, first] != objects[:, second])


def shares_right(
    to_odd: Floats, between: Floats, objects: Numbers, odd_objects: Numbers, tie: float, units: int
) -> Floats:
    """Give test × (1 + unit): the share of a test image's trials that are right, and that share without each unit.

    `to_odd` has the lengths from each test image to its partners, and `objects` has their objects: both are
    test × partner. `between` is test × pair: the lengths between the partners, for the pairs of `np.triu_indices`.
    Lengths within `tie` of the shortest share a trial. With no trial left, the share is NaN.
    """
    tests, partners_per_test = objects.shape
    is_counted = _counted_trials(objects, odd_objects)
    right = is_counted * _credit(to_odd, between, tie)

    # There is a bin for each test image and unit. A trial goes into the bins of its two partners' units.
    first, second = np.triu_indices(partners_per_test, 1)
    bins = (units * np.arange(tests)[:, None] + objects % units).astype(np.int32)
    first_bin = bins[:, first].ravel()
    second_bin = bins[:, second].ravel()
    has_two_units = first_bin != second_bin

    def with_and_without(values: NDArray[Any]) -> Floats:
        by_unit = np.bincount(first_bin, values.ravel(), tests * units)
        by_unit += np.bincount(second_bin, values.ravel() * has_two_units, tests * units)
        total = values.sum(axis=1, dtype=float)[:, None]
        return np.hstack([total, total - by_unit.reshape(-1, units)])

    trials = with_and_without(is_counted)
    trials[np.arange(tests), 1 + odd_objects % units] = 0  # without its own unit, a test image has no trials
    return with_and_without(right) / np.where(trials > 0, trials, np.nan)


def _scored(images: Images, references: Numbers, tests: Numbers, to_odd: Floats, between: Floats, tie: float) -> Floats:
    """Score test images against their partners among `references`. `between` is references × references lengths."""
    chosen = partners(tests, len(references))
    first, second = np.triu_indices(chosen.shape[1], 1)
    between_partners = between[chosen[:, first], chosen[:, second]]
    objects = images.objects[references][chosen]
    return shares_right(to_odd, between_partners, objects, images.objects[tests], tie, images.units)


def _to_partners(to_all: Floats, tests: Numbers) -> Floats:
    """Pick the test × partner lengths from those to all the images of the reference."""
    return np.take_along_axis(to_all, partners(tests, to_all.shape[1]), axis=1)


def chords(images: Images, points: Floats, rounds: int = ROUNDS) -> tuple[Floats, Floats]:
    """Give the lengths that the trials need, from image × D points: test × partner, and reference × view × view."""
    to_odd = np.full((images.tests.size, partner_count(images.references.shape[1])), np.nan)
    for place, references in enumerate(images.references):
        tests = images.tests_of(place, rounds)
        to_all = lengths(points[tests], points[references])
        to_odd[images.test_rows(tests)] = _to_partners(to_all, tests)
    between = [lengths(points[references], points[references]) for references in images.references]
    return to_odd, np.stack(between)


def by_distance(images: Images, to_odd: Floats, between: Floats, tie: float, rounds: int = ROUNDS) -> Floats:
    """Give round × track × view × (1 + unit) shares right, from `chords`."""
    shares = np.full((images.tests.size, 1 + images.units), np.nan)
    for place, references in enumerate(images.references):
        tests = images.tests_of(place, rounds)
        rows = images.test_rows(tests)
        shares[rows] = _scored(images, references, tests, to_odd[rows], between[place], tie)
    return shares.reshape(*images.tests.shape, -1)[:rounds]


def by_readout(images: Images, read_lab: Floats, rounds: int = ROUNDS) -> Floats:
    """Give round × track × view × (1 + unit) shares right, from the image × 3 CIELAB that was read.

    A trial stays within a fold, so that one readout reads all its three images.
    """
    shares = np.full((images.tests.size, 1 + images.units), np.nan)
    for place, all_references in enumerate(images.references):
        all_tests = images.tests_of(place, rounds)
        for fold in np.unique(images.folds[all_tests]):
            references = all_references[images.folds[all_references] == fold]
            tests = all_tests[images.folds[all_tests] == fold]
            if len(references) < 2:
                continue
            to_all = cdist(read_lab[tests], read_lab[references])
            to_odd = _to_partners(to_all, tests)
            between = cdist(read_lab[references], read_lab[references])
            shares[images.test_rows(tests)] = _scored(images, references, tests, to_odd, between, LAB_TIE)
    return shares.reshape(*images.tests.shape, -1)[:rounds]
