"""Intervals and tests. Cells, pairs and questions come in related groups, which count as the units."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy import special, stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

ALPHA = 0.05
MIN_UNITS = 3


def holm(p: NDArray[np.float64]) -> NDArray[np.float64]:
    """Holm's adjustment; NaN is no test."""
    adjusted = p.copy()
    if (tested := np.isfinite(p)).any():
        adjusted[tested] = multipletests(p[tested], method="holm")[1]
    return adjusted


def t_test(difference: NDArray[np.float64], error: NDArray[np.float64], units: int) -> dict[str, NDArray[np.float64]]:
    """Each difference with its 95% interval and its two-sided p, from its standard error."""
    margin = error * stats.t.ppf(1 - ALPHA / 2, units - 1)
    p = 2 * stats.t.sf(np.abs(difference) / np.maximum(error, 1e-12), units - 1)
    return {"difference": difference, "low": difference - margin, "high": difference + margin, "p": p}


def paired_t(steps: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """`t_test` of the mean over the last axis, which holds the units' paired differences."""
    units, mean = steps.shape[-1], steps.mean(axis=-1)
    return t_test(mean, steps.std(axis=-1, ddof=1) / np.sqrt(units) if units >= MIN_UNITS else mean * np.nan, units)


def skewed_interval(values: NDArray[np.float64], alpha: float = ALPHA) -> NDArray[np.float64]:
    """Return 2 × …: the t-interval of the mean over the last axis, widened on the side that the values are skewed to.

    The widening is the first term of the Edgeworth expansion of t (Johnson 1978). Under three units give NaN.
    """
    units, mean = values.shape[-1], values.mean(axis=-1)
    if units < MIN_UNITS:
        return np.full((2, *np.shape(mean)), np.nan)
    deviation, t = values.std(axis=-1, ddof=1), stats.t.ppf(1 - alpha / 2, units - 1)
    third_moment = ((values - mean[..., None]) ** 3).sum(axis=-1) * units / ((units - 1) * (units - 2))
    shift = third_moment / np.maximum(deviation, 1e-12) ** 3 * (2 * t**2 + 1) / (6 * np.sqrt(units))
    return mean + np.array([np.minimum(shift, 0) - t, np.maximum(shift, 0) + t]) * deviation / np.sqrt(units)


def mean_interval(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return 3 × …: the mean over the last axis of scores from 0 to 1, and its 95% interval.

    Near 0 or 1, a sample that misses the long tail shows little spread. So the interval also spans its logit form.
    """
    mean, plain = shares.mean(axis=-1), skewed_interval(shares)
    inner = np.clip(mean, 1e-9, 1 - 1e-9)
    low, high = special.expit(special.logit(inner) + (plain - mean) / (inner * (1 - inner)))
    return np.array([mean, np.minimum(plain[0], low).clip(0), np.maximum(plain[1], high).clip(max=1)])


def as_units(values: pd.Series, groups: pd.Series) -> NDArray[np.float64]:
    """Give each group one value, so that their mean and its standard error are those of all the values together."""
    residuals = (values - values.mean()).groupby(groups).sum().to_numpy()
    return values.mean() + residuals * len(residuals) / len(values)


def comparison_table(first: ArrayLike, second: ArrayLike, test: dict[str, NDArray[np.float64]]) -> pd.DataFrame:
    """A row for each pair of labels, with their `t_test` adjusted for all the pairs."""
    table = pd.DataFrame({"first": first, "second": second, **test}).rename(columns={"p": "p_holm"})
    p = holm(test["p"])
    return table.assign(p_holm=p, differs=p < ALPHA)


def accuracy_interval(correct: pd.Series, groups: pd.Series) -> tuple[float, float]:
    """Return Clopper and Pearson's 95% interval, with each group as one observation, or Kish's effective number.

    The size does not depend on the answers, so one more right answer never lowers a bound. One group gives NaN.
    """
    if len(sizes := groups.value_counts()) < 2:
        return np.nan, np.nan
    size = sizes.sum() ** 2 / (sizes**2).sum()
    return tuple(np.round(proportion_confint(correct.mean() * size, size, ALPHA, "beta"), 12).clip(0, 1))


def change_interval(changes: pd.Series, groups: pd.Series) -> tuple[float, float]:
    """Return a 95% t-interval over groups for the mean of changes that are -1, 0 or 1. One group gives NaN.

    A few groups often show no spread. So, as Bonett and Price (2012) do, it adds one that gains and one that loses.
    """
    if len(units := as_units(changes, groups)) < 2:
        return np.nan, np.nan
    padded = np.append(units, [-1, 1])
    margin = stats.t.ppf(1 - ALPHA / 2, len(units)) * stats.sem(padded)
    return max(float(padded.mean() - margin), -1), min(float(padded.mean() + margin), 1)


def accuracy_table(answers: pd.DataFrame, by: list[str], score: str = "correct", **means: str) -> pd.DataFrame:
    """A row for each combination of `by`: count, accuracy, interval, and the mean of each further column."""
    rows = [
        (
            *key,
            len(part),
            part[score].mean(),
            *accuracy_interval(part[score], part.group),
            *(part[source].mean(skipna=False) for source in means.values()),
        )
        for key, part in answers.dropna(subset=score).groupby(by, sort=False)
    ]
    return pd.DataFrame(rows, columns=[*by, "answered", "accuracy", "low", "high", *means])


def answered(cube: xr.Dataset) -> pd.DataFrame:
    """A row for each model and question that has a reply."""
    return cube.to_dataframe(["model", "question"]).reset_index().dropna(subset="correct")
