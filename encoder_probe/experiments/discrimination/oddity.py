"""The arithmetic of oddity trials, on the lengths between images.

A trial takes two images in the reference colour and a third a step away. It is right if the two are the nearest pair.
"""

import numpy as np
from scipy.spatial.distance import cdist

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.discrimination import ROUNDS
from encoder_probe.experiments.discrimination.images import Images, Numbers, partners

CRITERION = 2 / 3
CHANCE = 1 / 3
LAB_TIE = 1e-3  # readings of CIELAB that differ by less are the same


def lengths(first: Floats, second: Floats) -> Floats:
    """Give the length between each row of one and each row of the other."""
    centre = second.mean(axis=0)  # which spares the products a large common part
    first, second = first - centre, second - centre
    squares = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1) - 2 * first @ second.T
    return np.sqrt(squares.clip(0))


def shares_right(
    to_odd: Floats, between: Floats, objects: Numbers, odd_objects: Numbers, tie: float, units: int
) -> Floats:
    """Give test × (1 + unit): the share of a test image's trials that are right, and that without each unit.

    `to_odd` and `objects` are test × partner, and `between` is test × pair, for the pairs of `np.triu_indices`.
    Lengths within `tie` of the shortest share a trial. With no trial left, the share is NaN.
    """
    first, second = np.triu_indices(objects.shape[1], 1)
    leads = to_odd[:, first] - between, to_odd[:, second] - between
    ties = (np.abs(leads[0]) <= tie).astype(np.float32) + (np.abs(leads[1]) <= tie)
    counts = np.ones(between.shape, dtype=bool)
    if len(np.unique(objects)) >= 3:  # so that the three images of a trial can all show different objects
        is_other = objects != odd_objects[:, None]
        counts = is_other[:, first] & is_other[:, second] & (objects[:, first] != objects[:, second])
    right = (counts & (np.minimum(*leads) >= -tie)) / (1 + ties)

    unit = objects % units
    cells = (units * np.arange(len(unit))[:, None] + unit).astype(np.int32)
    in_first, in_second = cells[:, first].ravel(), cells[:, second].ravel()
    is_split = in_first != in_second

    def with_and_without(values: Floats) -> Floats:
        of_unit = np.bincount(in_first, values.ravel(), len(unit) * units)
        of_unit += np.bincount(in_second, values.ravel() * is_split, len(unit) * units)
        total = values.sum(axis=1, dtype=float)[:, None]
        return np.hstack([total, total - of_unit.reshape(-1, units)])

    trials = with_and_without(counts)
    trials[np.arange(len(unit)), 1 + odd_objects % units] = 0
    return with_and_without(right) / np.where(trials > 0, trials, np.nan)


def _scored(images: Images, references: Numbers, tests: Numbers, to_odd: Floats, between: Floats, tie: float) -> Floats:
    """Score test images against their partners among `references`, between all of which `between` has the lengths."""
    chosen = partners(tests, len(references))
    first, second = np.triu_indices(chosen.shape[1], 1)
    of_pairs = between[chosen[:, first], chosen[:, second]]
    objects = images.objects[references][chosen]
    return shares_right(to_odd, of_pairs, objects, images.objects[tests], tie, images.units)


def chords(images: Images, points: Floats, rounds: int = ROUNDS) -> tuple[Floats, Floats]:
    """Give all that the trials need of image × D points: test × partner lengths, and reference × view × view."""
    to_odd = np.full((images.tests.size, partners(images.tests.ravel(), images.references.shape[1]).shape[1]), np.nan)
    for place, references in enumerate(images.references):
        tests = images.tests_of(place, rounds)
        to_all = lengths(points[tests], points[references])
        to_odd[tests - images.references.size] = np.take_along_axis(to_all, partners(tests, len(references)), axis=1)
    return to_odd, np.stack([lengths(points[each], points[each]) for each in images.references])


def by_distance(images: Images, to_odd: Floats, between: Floats, tie: float, rounds: int = ROUNDS) -> Floats:
    """Give round × track × view × (1 + unit) shares right, from `chords`."""
    shares = np.full((images.tests.size, 1 + images.units), np.nan)
    for place, references in enumerate(images.references):
        tests = images.tests_of(place, rounds)
        rows = tests - images.references.size
        shares[rows] = _scored(images, references, tests, to_odd[rows], between[place], tie)
    return shares.reshape(*images.tests.shape, -1)[:rounds]


def by_readout(images: Images, read_lab: Floats, rounds: int = ROUNDS) -> Floats:
    """Give the same from image × 3 readings. A trial stays within a fold, so that one readout reads all of it."""
    shares = np.full((images.tests.size, 1 + images.units), np.nan)
    for place, all_references in enumerate(images.references):
        all_tests = images.tests_of(place, rounds)
        for fold in np.unique(images.folds[all_tests]):
            references = all_references[images.folds[all_references] == fold]
            tests = all_tests[images.folds[all_tests] == fold]
            if len(references) < 2:
                continue
            to_all = cdist(read_lab[tests], read_lab[references])
            to_odd = np.take_along_axis(to_all, partners(tests, len(references)), axis=1)
            between = cdist(read_lab[references], read_lab[references])
            shares[tests - images.references.size] = _scored(images, references, tests, to_odd, between, LAB_TIE)
    return shares.reshape(*images.tests.shape, -1)[:rounds]
