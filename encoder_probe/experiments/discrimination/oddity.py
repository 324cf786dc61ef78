"""The arithmetic of oddity trials and of retrieval, on points that stand for images. Views are the units.

A trial takes two views in the reference colour and a third a step away. It is right if the two are the nearest pair.
"""

from dataclasses import dataclass, fields
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.scores.stats import jackknife_margin, share_interval

CRITERION = 2 / 3
CHANCE = 1 / 3
_WIDEST = 0.3  # so that chance and certainty can still be told from the criterion


def distances(first: Floats, second: Floats) -> Floats:
    """Give the squared distance between each row of one and each row of the other."""
    centre = first.mean(axis=0)  # which spares the products a large common part
    first, second = first - centre, second - centre
    return (np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1) - 2 * first @ second.T).clip(0)


@dataclass(frozen=True)
class Tally:
    """Trials by level. Those that a view takes part in are counted for it too."""

    right: Floats  # level
    right_with: Floats  # level × view
    trials: float
    trials_with: Floats  # view

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))

    @property
    def accuracy(self) -> Floats:
        return self.right / self.trials

    @property
    def without(self) -> Floats:
        """Give level × view accuracies, each without that view's trials."""
        return (self.right[:, None] - self.right_with) / (self.trials - self.trials_with)


def tally(points: Floats, steps: Floats, at: Floats, views: NDArray[np.intp], tie: float) -> Tally:
    """Count the trials among `views`, at each of the steps `at`.

    `points` is step × view × D, for the measured `steps`, which rise from 0. Between two of those, a view's point
    moves in a straight line. Lengths within `tie` of the shortest share a trial.
    """
    own = points[:, views]
    to_reference = np.stack([distances(own[0], each) for each in own])
    strides = np.square(np.diff(own, axis=0)).sum(axis=-1)
    below = np.searchsorted(steps, at, "right").clip(1, len(steps) - 1) - 1
    share = ((at - steps[below]) / np.diff(steps)[below])[:, None]
    pair = np.sqrt(to_reference[0])
    count = len(views)
    right_with = np.zeros((len(at), points.shape[1]))
    for odd in range(count):  # one at a time, so that memory does not grow with the trials
        ends = to_reference[below, :, odd], to_reference[below + 1, :, odd]
        squared = (1 - share) * ends[0] + share * ends[1] - share * (1 - share) * strides[below, odd, None]
        lead = np.sqrt(squared.clip(0))[:, :, None] - pair  # level × first × second: the odd one from the first
        is_tied = (np.abs(lead) <= tie).astype(float)
        is_right = (lead >= -tie) & (lead.swapaxes(1, 2) >= -tie)
        is_right &= ~np.eye(count, dtype=bool)
        is_right[:, odd] = is_right[:, :, odd] = False
        by_view = (is_right / (1 + is_tied + is_tied.swapaxes(1, 2))).sum(axis=2)
        right_with[:, views] += by_view
        right_with[:, views[odd]] += by_view.sum(axis=1) / 2
    trials = count * (count - 1) * (count - 2) / 2
    trials_with = np.isin(np.arange(points.shape[1]), views) * 3 * trials / count
    return Tally(right_with.sum(axis=1) / 3, right_with, trials, trials_with)


def crossing(levels: Floats, accuracy: Floats) -> float:
    """Find the level at which the accuracy first comes to the criterion. It is infinite if it never does."""
    if not (is_there := accuracy >= CRITERION - 1e-12).any():
        return np.inf
    place = int(is_there.argmax())
    if place == 0:
        return float(levels[0])
    return float(np.interp(CRITERION, accuracy[place - 1 : place + 1], levels[place - 1 : place + 1]))


def threshold_interval(levels: Floats, accuracy: Floats, without: Floats) -> Floats:
    """Give the threshold, and the first and the last level at which the accuracy's interval holds the criterion.

    All three are NaN where it is not reached. The upper end is infinite where more views might not reach it.
    """
    if np.isinf(threshold := crossing(levels, accuracy)):
        return np.full(3, np.nan)
    wide = jackknife_margin(without)
    place = max(int(np.searchsorted(levels, threshold)) - 1, 0)
    # Near chance and near 1 a few views show too little spread, so those levels borrow it from the ones between.
    least = np.where(accuracy < CRITERION, wide[place], np.maximum.accumulate(wide))
    wide = np.maximum(wide, least.clip(max=_WIDEST))
    return np.array([threshold, crossing(levels, accuracy + wide), crossing(levels, accuracy - wide)])


def retrieval(points: Floats, views: NDArray[np.intp], tie: float) -> tuple[Floats, Tally]:
    """Search for each colour in one view among all the colours in another. `points` is colour × view × D.

    Return colour × retrieved counts, and the tally of the searches that found their own colour.
    """
    found = np.zeros((len(points), len(points)))
    right_with = np.zeros((1, points.shape[1]))
    for query, gallery in permutations(views, 2):
        lengths = np.sqrt(distances(points[:, query], points[:, gallery]))
        is_nearest = lengths <= lengths.min(axis=1, keepdims=True) + tie
        shares = is_nearest / is_nearest.sum(axis=1, keepdims=True)
        found += shares
        right_with[0, [query, gallery]] += np.trace(shares)
    trials_with = np.isin(np.arange(points.shape[1]), views) * 2 * found.sum() / len(views)
    return found, Tally(right_with.sum(axis=1) / 2, right_with, found.sum(), trials_with)


def top1_interval(searches: Tally, colors: int) -> Floats:
    """Give the share right and its 95% interval: Clopper and Pearson's, for as many trials as its spread is worth."""
    share = float(searches.accuracy[0].clip(0, 1))
    views = len(searches.trials_with)
    error = float(jackknife_margin(searches.without)[0]) / 1.96
    size = min(share * (1 - share) / error**2, views * colors) if error > 1e-9 else views
    return np.array([share, *share_interval(share, size)])
