"""Intervals and tests. Cells, pairs and questions come in related groups, which count as the units."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy import stats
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


def comparison_table(first: ArrayLike, second: ArrayLike, test: dict[str, NDArray[np.float64]]) -> pd.DataFrame:
    """A row for each pair of labels, with their `t_test` adjusted for all the pairs."""
    table = pd.DataFrame({"first": first, "second": second, **test}).rename(columns={"p": "p_holm"})
    p = holm(test["p"])
    return table.assign(p_holm=p, differs=p < ALPHA)


def accuracy_interval(correct: pd.Series, groups: pd.Series) -> tuple[float, float]:
    """Wilson's 95% interval, with each group as one observation. Uneven groups count as Kish's effective number.

    The size does not depend on the answers, so one more right answer never lowers a bound. One group gives NaN.
    """
    if len(sizes := groups.value_counts()) < 2:
        return np.nan, np.nan
    size = sizes.sum() ** 2 / (sizes**2).sum()
    return tuple(np.round(proportion_confint(correct.mean() * size, size, ALPHA, "wilson"), 12).clip(0, 1))


def change_interval(changes: pd.Series, groups: pd.Series) -> tuple[float, float]:
    """A 95% t-interval for the mean of paired differences; NaN where the groups show no spread."""
    mean = float(changes.mean())
    residuals = (changes - mean).groupby(groups).sum()
    count = len(residuals)
    variance = count / max(count - 1, 1) * float((residuals**2).sum()) / len(changes) ** 2
    if count < 2 or variance < 1e-20:
        return np.nan, np.nan
    return tuple(np.clip(stats.t.interval(0.95, count - 1, mean, np.sqrt(variance)), -1, 1))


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
