"""Intervals and tests. Questions come in related groups, which count as the units."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint


def holm(p: NDArray[np.float64]) -> NDArray[np.float64]:
    """Holm's adjustment; NaN is no test."""
    adjusted = p.copy()
    if (tested := np.isfinite(p)).any():
        adjusted[tested] = multipletests(p[tested], method="holm")[1]
    return adjusted


def _clustered(values: pd.Series, groups: pd.Series) -> tuple[float, float, int]:
    """The mean, its variance with groups as the units, and the number of groups."""
    mean = float(values.mean())
    residuals = (values - mean).groupby(groups).sum()
    count = len(residuals)
    return mean, count / max(count - 1, 1) * float((residuals**2).sum()) / len(values) ** 2, count


def accuracy_interval(correct: pd.Series, groups: pd.Series) -> tuple[float, float]:
    """Wilson's 95% interval on the effective sample size, with Student's t for the number of groups.

    Unlike a bootstrap, it does not shrink to a point when every answer is right. One group gives NaN.
    """
    share, variance, count = _clustered(correct, groups)
    if count < 2:
        return np.nan, np.nan
    if share in (0, 1):  # nothing shows how alike a group's answers are, so each group counts once
        size, alpha = float(count), 0.05
    else:
        size = min(len(correct), share * (1 - share) / max(variance, 1e-12))
        alpha = 2 * stats.norm.sf(stats.t.ppf(0.975, count - 1))
    return tuple(np.round(proportion_confint(share * size, size, alpha, "wilson"), 12).clip(0, 1))


def change_interval(changes: pd.Series, groups: pd.Series) -> tuple[float, float]:
    """A 95% t-interval for the mean of paired differences; NaN where the groups show no spread."""
    mean, variance, count = _clustered(changes, groups)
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
