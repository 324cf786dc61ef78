"""Intervals, paired tests and rank stability for the threshold cube.

The unit is the hue: the chromas of one hue are alike, so they are resampled and tested together.
"""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import stats

from encoder_probe.color.spaces import Floats
from encoder_probe.stats import holm

RESAMPLES = 2000
ALPHA = 0.05
MIN_HUES = 3
_FACTS = ("paradigm", "architecture", "training_data", "parameters", "solver", "precision", "published_miou")


def ranked(cube: xr.Dataset) -> xr.Dataset:
    """Best first; an encoder with unfinished cells last."""
    return cube.isel(encoder=np.argsort(-cube.iou.values.mean(axis=(1, 2)), kind="stable"))


def models_first(cube: xr.Dataset) -> xr.Dataset:
    """The ranked cube without its baselines, unless it has nothing else."""
    cube = ranked(cube)
    is_model = cube.paradigm.values != "baseline"
    return cube.isel(encoder=is_model) if is_model.any() else cube


def _by_hue(cube: xr.Dataset) -> Floats:
    return cube.iou.values.mean(axis=1)  # encoder × hue


def _bootstrap(by_hue: Floats) -> Floats:
    """95% percentile intervals, 2 × encoder. Every encoder gets the same resamples."""
    hues = by_hue.shape[1]
    if hues < MIN_HUES:
        return np.full((2, len(by_hue)), np.nan)
    counts = np.random.default_rng(0).multinomial(hues, np.full(hues, 1 / hues), RESAMPLES)
    return np.quantile(counts @ by_hue.T / hues, [ALPHA / 2, 1 - ALPHA / 2], axis=0)


def paired_comparisons(cube: xr.Dataset) -> pd.DataFrame:
    """Tests every pair of encoders, by a paired t-test over hues.

    Parameters
    ----------
    cube
        A threshold cube, from `probe` or `xarray.open_zarr(...).load()`.

    Returns
    -------
    pandas.DataFrame
        A row for each pair, with the higher mIoU as `first`. `low` and `high` bound the `difference` at 95%.
        `p_holm` is adjusted for all pairs, and `differs` is whether it is below 0.05. Under three hues give NaN.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> list(report.paired_comparisons(cube))
    ['first', 'second', 'difference', 'low', 'high', 'p_holm', 'differs']
    """
    cube = ranked(cube)
    by_hue, labels = _by_hue(cube), cube.encoder.values.astype(object)
    first, second = np.triu_indices(len(labels), 1)
    steps, hues = by_hue[first] - by_hue[second], by_hue.shape[1]
    difference = steps.mean(axis=1)
    error = steps.std(axis=1, ddof=1) / np.sqrt(hues) if hues >= MIN_HUES else np.full(len(steps), np.nan)
    p = holm(2 * stats.t.sf(np.abs(difference) / np.maximum(error, 1e-12), hues - 1))
    margin = error * stats.t.ppf(1 - ALPHA / 2, hues - 1)
    return pd.DataFrame(
        {
            "first": labels[first],
            "second": labels[second],
            "difference": difference,
            "low": difference - margin,
            "high": difference + margin,
            "p_holm": p,
            "differs": p < ALPHA,
        }
    )


def leaderboard(cube: xr.Dataset) -> pd.DataFrame:
    """Ranks the encoders by mIoU.

    Parameters
    ----------
    cube
        A threshold cube, from `probe` or `xarray.open_zarr(...).load()`.

    Returns
    -------
    pandas.DataFrame
        A row for each encoder, best first. `low` and `high` are a 95% bootstrap interval over hues.
        `best_rank` to `worst_rank` is what the paired tests leave open.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> report.leaderboard(cube)[["rank", "encoder", "cells"]].values.tolist()
    [[1, 'baseline:oklab', 6]]
    """
    cube = ranked(cube)
    labels = cube.encoder.values.astype(object)
    miou = pd.Series(cube.iou.values.mean(axis=(1, 2)))
    low, high = _bootstrap(_by_hue(cube))
    chance, ceiling = float(cube.chance.mean()), float(cube.ceiling.mean())
    differing = paired_comparisons(cube).query("differs")

    def times(column: str) -> NDArray[np.int64]:
        return differing[column].value_counts().reindex(labels, fill_value=0).to_numpy()

    return pd.DataFrame(
        {
            "rank": miou.rank(ascending=False, method="min").astype("Int64"),
            "encoder": labels,
            "miou": miou,
            "low": low,
            "high": high,
            "best_rank": pd.Series(1 + times("second")).where(miou.notna()).astype("Int64"),
            "worst_rank": pd.Series(miou.count() - times("first")).where(miou.notna()).astype("Int64"),
            "normalised": (miou - chance) / (ceiling - chance) if ceiling > chance + 1e-9 else np.nan,
            "miou_in_gamut": pd.Series(cube.miou_in_gamut.values).where(miou.notna()),
            "chance": chance,
            "ceiling": ceiling,
            "cells": cube.iou.notnull().values.sum(axis=(1, 2)),
            "interpolated": 1 - cube.measured.values.mean(axis=(1, 2, 3)),
            **{name: cube[name].values.tolist() for name in _FACTS},
        }
    ).rename(columns={"published_miou": "published_miou_other_protocol"})


def rank_stability(cube: xr.Dataset) -> pd.DataFrame:
    """Compares the encoders' ranking in one part of the cells with their ranking in the rest.

    Parameters
    ----------
    cube
        A threshold cube, from `probe` or `xarray.open_zarr(...).load()`.

    Returns
    -------
    pandas.DataFrame
        A row for each chroma, each hue and the in-gamut cells, with Kendall's τ and that part's leader.
        Baselines are left out, and with fewer than three encoders it is empty.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> list(report.rank_stability(cube))
    ['cells', 'kendall_tau', 'leader']
    """
    scores = cube.iou.isel(encoder=cube.paradigm.values != "baseline").dropna("encoder")
    parts = {
        f"{axis} {value:g}": (cube[axis] == value).broadcast_like(cube.chance)
        for axis in ("chroma", "hue")
        for value in cube[axis].values
    } | {"in gamut": cube.reference_in_gamut}
    rows = []
    for name, part in parts.items() if len(scores) >= 3 else ():
        inside = part.transpose("chroma", "hue").values
        if inside.any() and not inside.all():
            here, elsewhere = scores.values[:, inside].mean(axis=1), scores.values[:, ~inside].mean(axis=1)
            rows.append((name, stats.kendalltau(here, elsewhere).statistic, scores.encoder.values[here.argmax()]))
    return pd.DataFrame(rows, columns=["cells", "kendall_tau", "leader"])
