"""A Bayesian staircase for a choice between two. docs/experiments/psychometric.md has the method.

The observer sees a level x with probability S = (1 − 2 lapse)(1 − exp(−k (x / threshold)^slope)), and otherwise
guesses; k puts 75% correct at the threshold. An invalid reply may come at any level, or in place of a guess.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, logsumexp

from encoder_probe.color.spaces import Floats

_THRESHOLDS = 180
_REACH = 4  # the factor by which the thresholds that are considered reach beyond the levels, at each end
# The values of each parameter, with their prior weights. The steepest slope is a model that never wavers.
_SLOPES = {1.0: 1, 1.5: 2, 2.2: 3, 3.3: 3, 5.0: 2, 8.0: 1, 15.0: 1, 40.0: 1}
_LAPSES = {0.002: 4, 0.02: 3, 0.06: 2, 0.13: 1}
_INVALID_AT_ANY_LEVEL = {0.001: 12, 0.05: 1, 0.2: 1, 0.5: 1, 0.9: 1}
_INVALID_FOR_A_GUESS = {0.0: 12, 0.5: 1, 0.95: 1}
_EVIDENCE = 30  # the Bayes factor over pure guessing that a threshold needs


class Outcome(IntEnum):
    WRONG = 0
    RIGHT = 1
    INVALID = 2  # the model's own reply, with no side in it
    UNSCORED = 3  # filtered or cut off


def _axis(grid: dict[float, int], later_axes: int) -> tuple[Floats, Floats]:
    """Give a parameter's values and their log prior, shaped to broadcast against `later_axes` more axes."""
    shape = (-1,) + (1,) * later_axes
    values = np.reshape(list(grid), shape)
    weights = np.reshape(list(grid.values()), shape)
    return values, np.log(weights / weights.sum())


def seen(level: Floats | float, threshold: Floats | float, slope: Floats | float, lapse: Floats | float) -> Floats:
    """Give S, the probability that the observer sees a level."""
    k = -np.log1p(-0.5 / (1 - 2 * lapse))
    return (1 - 2 * lapse) * -np.expm1(-k * (level / threshold) ** slope)


@dataclass(frozen=True)
class Estimate:
    """The threshold and its 95% interval are NaN unless it is `reached`."""

    threshold: float
    low: float
    high: float
    reached: bool
    at_limit: bool  # it sees the smallest level, which is then its `threshold`
    slope: float
    lapse: float


@lru_cache(maxsize=256)
def _grid(levels: tuple[float, ...]) -> tuple[Floats, Floats]:
    """Give the edges of the thresholds' bins, in log units; and S as rung × threshold × slope × lapse."""
    edges = np.linspace(np.log(levels[0] / _REACH), np.log(levels[-1] * _REACH), _THRESHOLDS + 1)
    thresholds = np.exp((edges[1:] + edges[:-1]) / 2)[:, None, None]
    slopes, _ = _axis(_SLOPES, 1)
    lapses, _ = _axis(_LAPSES, 0)
    sees = seen(np.reshape(levels, (-1, 1, 1, 1)), thresholds, slopes, lapses)
    return edges, sees.astype(np.float32)


def _log_likelihood(sees: Floats, counts: NDArray[np.intp]) -> Floats:
    """Give the log likelihood of the rung × outcome `counts`, with the two kinds of invalid reply summed out.

    `sees` is S, as rung × any further axes. The result has those further axes.
    """
    wrong, right, invalid = counts.T[:3].astype(np.float32)

    def of_valid(guessing: float) -> Floats:
        half = (1 - sees) * np.float32(guessing / 2)
        return (np.tensordot(right, np.log(sees + half), 1) + np.tensordot(wrong, np.log(half), 1)).astype(float)

    if not invalid.any():
        return of_valid(1)
    anywhere, anywhere_prior = _axis(_INVALID_AT_ANY_LEVEL, sees.ndim - 1)
    terms = []
    for for_a_guess, prior in zip(*_axis(_INVALID_FOR_A_GUESS, 0), strict=True):
        chance = anywhere[:, None] + (1 - anywhere[:, None]) * (1 - sees[invalid > 0]) * for_a_guess
        of_invalid = np.tensordot(invalid[invalid > 0], np.log(chance), (0, 1))
        of_the_rest = of_valid(1 - for_a_guess) + (right + wrong).sum() * np.log1p(-anywhere)
        terms.append(prior + anywhere_prior + of_invalid + of_the_rest)
    return logsumexp(np.concatenate(terms), axis=0)


class Staircase:
    def __init__(self, levels: Floats) -> None:
        self._levels = levels
        self._edges, self._sees = _grid(tuple(levels))
        self._slopes, slope_prior = _axis(_SLOPES, 1)
        self._lapses, lapse_prior = _axis(_LAPSES, 0)
        self._prior = slope_prior + lapse_prior - np.log(_THRESHOLDS)
        self._counts = np.zeros((len(levels), len(Outcome)), dtype=int)

    def record(self, rung: int, outcome: Outcome) -> None:
        self._counts[rung, outcome] += 1

    def _posterior(self) -> tuple[Floats, float]:
        """Give the posterior, as threshold × slope × lapse, and the log Bayes factor over a blind observer."""
        tried = np.flatnonzero(self._counts.any(axis=1))
        joint = self._prior + _log_likelihood(self._sees[tried], self._counts[tried])
        blind = _log_likelihood(np.zeros((len(tried), 1)), self._counts[tried])
        total = logsumexp(joint)
        return np.exp(joint - total), float(total - blind[0])

    def next_rung(self) -> int:
        """Choose the rung whose answer is expected to leave the least entropy in the threshold."""
        posterior, _ = self._posterior()
        sees = np.einsum("rtsl,tsl->rt", self._sees, posterior.astype(np.float32))
        by_threshold = posterior.sum(axis=(1, 2))
        joint = np.stack([by_threshold + sees, (by_threshold - sees).clip(0)]) / 2  # right or wrong × rung × threshold
        entropy_left = entr(joint).sum(axis=2) - entr(joint.sum(axis=2))
        return int(entropy_left.sum(axis=0).argmin())

    def _widened(self, low: float, high: float) -> tuple[float, float]:
        """Widen an interval to the next levels that can be shown, since no trial tells what happens between two."""
        levels = self._levels
        if low >= levels[0]:
            low = float(levels[levels <= low].max())
        if high <= levels[-1]:
            high = float(levels[levels >= high].min())
        return low, high

    def estimate(self) -> Estimate:
        posterior, evidence = self._posterior()
        cumulative = np.append(0, posterior.sum(axis=(1, 2)).cumsum())
        low, middle, high = np.exp(np.interp([0.025, 0.5, 0.975], cumulative, self._edges)).tolist()
        if middle > self._levels[-1] or evidence < np.log(_EVIDENCE):
            return Estimate(np.nan, np.nan, np.nan, reached=False, at_limit=False, slope=np.nan, lapse=np.nan)
        low, high = self._widened(low, high)
        slope = float(np.exp((posterior * np.log(self._slopes)).sum()))
        lapse = float((posterior * self._lapses).sum())
        least = float(self._levels[0])
        if middle <= least:
            return Estimate(least, 0, max(high, least), reached=True, at_limit=True, slope=slope, lapse=lapse)
        return Estimate(middle, low, high, reached=True, at_limit=False, slope=slope, lapse=lapse)
