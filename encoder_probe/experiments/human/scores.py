"""STRESS and Spearman's ρ, with standard errors from a jackknife over colour centres."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from encoder_probe.color.spaces import Floats
from encoder_probe.stats import ALPHA, MIN_UNITS, skewed_interval, t_test

_MOST_UNITS = 200  # more centres than this are left out several at a time


def _cosine(predicted: Floats, judged: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return predicted @ judged / (np.linalg.norm(predicted, axis=-1) * np.linalg.norm(judged))


def stress(predicted: Floats, judged: Floats) -> Floats:
    """García et al. (2007): 0 is proportional to the judgements, 100 is the worst. NaN if either is all zero."""
    return 100 * np.sqrt(np.maximum(0, 1 - _cosine(predicted, judged) ** 2))


def spearman(predicted: Floats, judged: Floats) -> Floats:
    """NaN where a set gives all its pairs one value, as RIT-DuPont and the ellipses do."""
    middle = (len(judged) + 1) / 2
    return _cosine(rankdata(predicted, axis=-1) - middle, rankdata(judged) - middle).round(12)


SCORES: dict[str, Callable[[Floats, Floats], Floats]] = {"stress": stress, "spearman": spearman}
# To a scale on which the score is nearer to normal, and back. Intervals made there cover the truth more often.
_SCALES: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]] = {
    "stress": (lambda x: np.log(x + 1e-12), lambda x: np.exp(np.minimum(x, np.log(100)))),
    "spearman": (lambda x: np.arctanh(x * (1 - 1e-12)), np.tanh),
}
# A few centres make most of STRESS, and a sample may lack them. At ALPHA its interval would cover about 90%.
_ALPHAS = {"stress": ALPHA / 2, "spearman": ALPHA}


@dataclass(frozen=True)
class Jackknife:
    """The pairs of one centre share their colours and their observers, so they are left out together."""

    score: Floats  # row
    without: Floats  # row × unit: the score without that unit

    @classmethod
    def of(cls, name: str, predicted: Floats, judged: Floats, centre: NDArray[np.intp]) -> "Jackknife":
        """`predicted` is row × pair."""
        score, unit = SCORES[name](predicted, judged), centre % _MOST_UNITS
        if len(units := np.unique(unit)) < MIN_UNITS or np.isnan(score).all():
            return cls(score, np.full((len(score), MIN_UNITS), np.nan))
        return cls(score, np.stack([SCORES[name](predicted[:, unit != x], judged[unit != x]) for x in units], axis=1))

    def test(self) -> dict[str, Floats]:
        units = self.without.shape[1]
        return t_test(self.score, np.sqrt((units - 1) * self.without.var(axis=1)), units)

    def interval(self, name: str) -> tuple[Floats, Floats]:
        """At 95%, for the score of this name."""
        there, back = _SCALES[name]
        score, units = there(self.score), self.without.shape[1]
        pseudovalues = units * score[:, None] - (units - 1) * there(self.without)
        corrected = skewed_interval(pseudovalues, _ALPHAS[name])
        plain = corrected + score - pseudovalues.mean(axis=1)  # the correction of the bias is itself noisy
        return back(np.minimum(corrected[0], plain[0])), back(np.maximum(corrected[1], plain[1]))

    def difference(self, first: NDArray[np.intp], second: NDArray[np.intp]) -> "Jackknife":
        """Between these rows and those, on the same centres."""
        return Jackknife(*(each.take(first, axis=0) - each.take(second, axis=0) for each in (self.score, self.without)))
