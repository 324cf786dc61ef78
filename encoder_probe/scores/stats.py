"""Intervals and tests. Cells, pairs and questions come in related groups, which count as the units."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy import special, stats
from scipy.stats import rankdata
from statsmodels.stats.proportion import proportion_confint

from encoder_probe.color.spaces import Floats
from encoder_probe.scores.score import TEST_KEYS, Test

ALPHA = 0.05
MIN_UNITS = 3
MIN_RANKED = 4  # for a rank correlation's interval

_MOST_UNITS = 200  # with more centres than this, the jackknife leaves out several at a time


def holm(p: Floats) -> Floats:
    """Apply Holm's adjustment. A NaN does not count as a test.

    statsmodels has this too, but it collects garbage in every call, which makes it far slower.
    """
    tests = np.isfinite(p).sum()
    in_order = np.argsort(p)[:tests]
    adjusted = p.copy()
    adjusted[in_order] = np.maximum.accumulate(p[in_order] * np.arange(tests, 0, -1)).clip(max=1)
    return adjusted


def _t_margin(error: Floats, units: int) -> Floats:
    """Give half the width of the 95% t-interval, from a standard error."""
    return error * special.stdtrit(units - 1, 1 - ALPHA / 2)


def t_test(difference: Floats, error: Floats, units: int) -> Test:
    """Give each difference with its 95% interval and its two-sided p, from its standard error."""
    margin = _t_margin(error, units)
    p = 2 * special.stdtr(units - 1, -np.abs(difference) / np.maximum(error, 1e-12))
    return {"difference": difference, "low": difference - margin, "high": difference + margin, "p": p}


def paired_t(differences: Floats) -> Test:
    """Test the mean of … × unit paired differences. With fewer than three units, the interval and p are NaN."""
    units = differences.shape[-1]
    mean = differences.mean(axis=-1)
    if units < MIN_UNITS:
        return t_test(mean, mean * np.nan, units)
    return t_test(mean, differences.std(axis=-1, ddof=1) / np.sqrt(units), units)


def skewed_interval(values: Floats, alpha: float = ALPHA) -> Floats:
    """Return 2 × …: the t-interval of the mean over the last axis, widened on the side that the values are skewed to.

    The widening is the first term of the Edgeworth expansion of t (Johnson 1978). Under three units give NaN.
    """
    units = values.shape[-1]
    mean = values.mean(axis=-1)
    if units < MIN_UNITS:
        return np.full((2, *np.shape(mean)), np.nan)
    deviation = values.std(axis=-1, ddof=1)
    t = stats.t.ppf(1 - alpha / 2, units - 1)
    third_moment = ((values - mean[..., None]) ** 3).sum(axis=-1) * units / ((units - 1) * (units - 2))
    skewness = third_moment / np.maximum(deviation, 1e-12) ** 3
    shift = skewness * (2 * t**2 + 1) / (6 * np.sqrt(units))
    in_standard_errors = np.array([np.minimum(shift, 0) - t, np.maximum(shift, 0) + t])
    return mean + in_standard_errors * deviation / np.sqrt(units)


def mean_interval(shares: Floats) -> Floats:
    """Return 3 × …: the mean over the last axis of scores from 0 to 1, and its 95% interval.

    Near 0 or 1, a sample that misses the long tail shows little spread. So the interval also spans its logit form.
    """
    mean = shares.mean(axis=-1)
    plain = skewed_interval(shares)
    clipped = np.clip(mean, 1e-9, 1 - 1e-9)
    logit_margins = (plain - mean) / (clipped * (1 - clipped))
    by_logit = special.expit(special.logit(clipped) + logit_margins)
    low = np.minimum(plain[0], by_logit[0]).clip(0)
    high = np.maximum(plain[1], by_logit[1]).clip(max=1)
    return np.array([mean, low, high])


def as_units(values: ArrayLike, groups: ArrayLike) -> Floats:
    """Turn … × value into … × group, so that each group can count as one unit.

    The groups' mean is that of all the values, and its standard error allows for groups of different sizes.
    """
    values = np.asarray(values, float)
    mean = values.mean(axis=-1, keepdims=True)
    names, unit = np.unique(np.asarray(groups), return_inverse=True)
    sums = np.zeros((len(names), *values.shape[:-1]))
    np.add.at(sums, unit, np.moveaxis(values - mean, -1, 0))
    return mean + np.moveaxis(sums, 0, -1) * len(names) / values.shape[-1]


def stacked_tests(tests: Iterable[Mapping[str, ArrayLike]]) -> Test:
    """Join the tests of single pairs."""
    tests = list(tests)
    return {key: np.array([test[key] for test in tests], float) for key in TEST_KEYS}


def comparison_table(first: ArrayLike, second: ArrayLike, test: Test) -> pd.DataFrame:
    """Make a row for each pair of labels, with their `t_test` adjusted for all the pairs."""
    table = pd.DataFrame({"first": first, "second": second, **test}).rename(columns={"p": "p_holm"})
    p = holm(test["p"])
    return table.assign(p_holm=p, differs=p < ALPHA)


def share_interval(share: float, size: float) -> tuple[float, float]:
    """Return Clopper and Pearson's 95% interval, for a `size` that need not be whole."""
    ends = proportion_confint(share * size, size, ALPHA, "beta")
    return tuple(np.round(ends, 12).clip(0, 1))


def accuracy_interval(correct: pd.Series, groups: pd.Series) -> tuple[float, float]:
    """Return Clopper and Pearson's 95% interval, with each group as one observation. One group alone gives NaN.

    Groups of different sizes count as Kish's effective number. That number does not depend on the answers, so one
    more right answer never lowers a bound.
    """
    sizes = groups.value_counts()
    if len(sizes) < 2:
        return np.nan, np.nan
    effective_size = sizes.sum() ** 2 / (sizes**2).sum()
    return share_interval(correct.mean(), effective_size)


def change_test(changes: ArrayLike, groups: ArrayLike) -> dict[str, float]:
    """Test the mean of changes that are -1, 0 or 1, by a t-test over groups. Under two groups give NaN.

    A few groups often show no spread. So, as Bonett and Price (2012) do, it adds one that gains and one that loses.
    """
    changes = np.asarray(changes, float)
    if len(np.unique(np.asarray(groups))) < 2:
        difference = changes.mean() if changes.size else np.nan
        return {"difference": difference, "low": np.nan, "high": np.nan, "p": np.nan}
    padded = np.append(as_units(changes, groups), [-1, 1])
    error = padded.std(ddof=1) / np.sqrt(len(padded))
    test = t_test(padded.mean(), error, len(padded) - 1)
    low, high = np.clip([test["low"], test["high"]], -1, 1)
    return {"difference": changes.mean(), "low": low, "high": high, "p": float(test["p"])}


def change_interval(changes: pd.Series, groups: pd.Series) -> tuple[float, float]:
    test = change_test(changes, groups)
    return test["low"], test["high"]


def accuracy_table(answers: pd.DataFrame, by: list[str], score: str = "correct", **means: str) -> pd.DataFrame:
    """Make a row for each combination of `by`, with its count of answers, its accuracy and the 95% interval.

    Each keyword in `means` adds a column of that name: the mean of the column of `answers` that it gives.
    """
    rows = []
    for key, part in answers.dropna(subset=score).groupby(by, sort=False):
        low, high = accuracy_interval(part[score], part.group)
        further_means = [part[source].mean(skipna=False) for source in means.values()]
        rows.append((*key, len(part), part[score].mean(), low, high, *further_means))
    return pd.DataFrame(rows, columns=[*by, "answered", "accuracy", "low", "high", *means])


def answered(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each model and question that has a reply."""
    return cube.to_dataframe(["model", "question"]).reset_index().dropna(subset="correct")


def _cosine(predicted: Floats, judged: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return predicted @ judged / (np.linalg.norm(predicted, axis=-1) * np.linalg.norm(judged))


def stress(predicted: Floats, judged: Floats) -> Floats:
    """Compute STRESS (García et al. 2007). It is 0 for predictions proportional to the judgements, and 100 at worst.

    It is NaN if either is all zero.
    """
    return 100 * np.sqrt(np.maximum(0, 1 - _cosine(predicted, judged) ** 2))


def spearman(predicted: Floats, judged: Floats) -> Floats:
    """Compute ρ, which is NaN where a set gives all its pairs one value, as RIT-DuPont and the ellipses do."""
    middle = (len(judged) + 1) / 2
    return _cosine(rankdata(predicted, axis=-1) - middle, rankdata(judged) - middle).round(12)


def rank_correlation(first: Floats, second: Floats) -> tuple[float, float, float]:
    """Give Spearman's ρ of at least four independent pairs, and its 95% interval on Fisher's scale."""
    size = len(first)
    rho = float(spearman(first, second))
    # A perfect order would get an interval of no width, so it counts as if half a pair of neighbours were swapped.
    limit = 1 - 6 / (size * (size**2 - 1))
    margin = stats.norm.ppf(1 - ALPHA / 2) * np.sqrt((1 + rho**2 / 2) / (size - 3))
    fisher_z = np.arctanh(np.clip(rho, -limit, limit))
    low, high = np.tanh(fisher_z + np.array([-margin, margin]))
    return rho, min(low, rho), max(high, rho)


SCORES: dict[str, Callable[[Floats, Floats], Floats]] = {"stress": stress, "spearman": spearman}
# To a scale on which the score is nearer to normal, and back. Intervals made there cover the truth more often.
_SCALES: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]] = {
    "stress": (lambda x: np.log(x + 1e-12), lambda x: np.exp(np.minimum(x, np.log(100)))),
    "spearman": (lambda x: np.arctanh(x * (1 - 1e-12)), np.tanh),
}
# A few centres account for most of STRESS, and a sample may lack them. At ALPHA its interval would cover about 90%.
_ALPHAS = {"stress": ALPHA / 2, "spearman": ALPHA}


def _jackknife_error(without: Floats) -> Floats:
    return np.sqrt((without.shape[-1] - 1) * without.var(axis=-1))


def jackknife_margin(without: Floats) -> Floats:
    """Give half the width of the 95% t-interval. `without` is … × unit: the estimate with that unit left out."""
    return _t_margin(_jackknife_error(without), without.shape[-1])


@dataclass(frozen=True)
class Jackknife:
    """The pairs of one centre share their colours and their observers, so they are left out together."""

    score: Floats  # row
    without: Floats  # row × unit: the score without that unit

    @classmethod
    def of(cls, name: str, predicted: Floats, judged: Floats, centre: NDArray[np.intp]) -> "Jackknife":
        """Compute the score of this name for row × pair predictions. `centre` numbers each pair's colour centre."""
        score_of = SCORES[name]
        score = score_of(predicted, judged)
        unit_of_pair = centre % _MOST_UNITS
        units = np.unique(unit_of_pair)
        if len(units) < MIN_UNITS or np.isnan(score).all():
            return cls(score, np.full((len(score), MIN_UNITS), np.nan))
        without = []
        for unit in units:
            is_kept = unit_of_pair != unit
            without.append(score_of(predicted[:, is_kept], judged[is_kept]))
        return cls(score, np.stack(without, axis=1))

    def test(self) -> Test:
        return t_test(self.score, _jackknife_error(self.without), self.without.shape[1])

    def as_units(self) -> Floats:
        """Give row × unit pseudovalues whose mean is the score. A paired t-test on them is the jackknife's test."""
        deviations = self.without.mean(axis=1, keepdims=True) - self.without
        return self.score[:, None] + (self.without.shape[1] - 1) * deviations

    def interval(self, name: str) -> tuple[Floats, Floats]:
        """Give the 95% interval, for the score of this name."""
        to_scale, from_scale = _SCALES[name]
        score = to_scale(self.score)
        units = self.without.shape[1]
        pseudovalues = units * score[:, None] - (units - 1) * to_scale(self.without)
        # The jackknife's correction of the bias is itself noisy, so the interval spans the score with and without it.
        corrected = skewed_interval(pseudovalues, _ALPHAS[name])
        uncorrected = corrected + score - pseudovalues.mean(axis=1)
        low = np.minimum(corrected[0], uncorrected[0])
        high = np.maximum(corrected[1], uncorrected[1])
        return from_scale(low), from_scale(high)

    def difference(self, first: NDArray[np.intp], second: NDArray[np.intp]) -> "Jackknife":
        """Subtract the rows in `second` from those in `first`, on the same centres."""
        score = self.score.take(first, axis=0) - self.score.take(second, axis=0)
        without = self.without.take(first, axis=0) - self.without.take(second, axis=0)
        return Jackknife(score, without)
