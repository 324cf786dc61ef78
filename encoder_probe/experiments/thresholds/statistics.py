"""The leaderboard of a threshold cube, and how stable its ranks are."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import stats

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds.averages import FACTS, as_threshold_cube
from encoder_probe.experiments.thresholds.cube import as_grid, color_space_iou, unit_name
from encoder_probe.experiments.thresholds.scoring import iou_score
from encoder_probe.scores.conditions import has_groups, pooled
from encoder_probe.scores.design import Design
from encoder_probe.scores.verdict import Verdict, judge


def ranked(cube: xr.Dataset) -> xr.Dataset:
    """Give the cube as a grid, with the best first and an encoder with unfinished cells last."""
    cube = as_grid(cube)
    miou = cube.iou.values.mean(axis=(1, 2))
    return cube.isel(encoder=np.argsort(-miou, kind="stable"))


def models_first(cube: xr.Dataset) -> xr.Dataset:
    """Give the ranked cube without its baselines, unless it has nothing else."""
    cube = ranked(cube)
    is_model = cube.paradigm.values != "baseline"
    return cube.isel(encoder=is_model) if is_model.any() else cube


class Ranking:
    """A threshold cube with its statistics. The report hands one to all its figures, so each is computed once.

    The rows of `cube` are conditions: the runs of one group are averaged into one row.
    """

    def __init__(self, cube: xr.Dataset | xr.DataArray) -> None:
        self._source = as_threshold_cube(cube)
        self._rows = as_grid(self._source)
        self.cube = ranked(pooled(self._rows, ("iou", "miou", "miou_in_gamut")))

    @cached_property
    def verdict(self) -> Verdict:
        verdict = judge(iou_score("mean IoU", self._rows, main=False), Design.of(self._rows))
        if verdict is None:
            raise ProbeError("No row of this cube has a score in every cell.")
        return verdict

    @cached_property
    def by_run(self) -> "Ranking":
        """Rank every run by itself, with its distances, for the figures and tables that cannot average runs."""
        if "distance" not in self._rows:
            raise ProbeError("This needs a cube of stage=thresholds, as an xarray.Dataset with all its variables.")
        return self.ungrouped

    @cached_property
    def ungrouped(self) -> "Ranking":
        return Ranking(self._source.drop_vars("group")) if has_groups(self._rows) else self

    @classmethod
    def of(cls, cube: "Cube") -> "Ranking":
        return cube if isinstance(cube, Ranking) else cls(cube)

    @cached_property
    def models(self) -> xr.Dataset:
        return models_first(self.cube)

    @cached_property
    def spaces(self) -> xr.DataArray:
        """Give the IoU of the colour spaces in each cell. There are none if the cube lacks its stimuli."""
        if "srgb" not in self.cube:
            return self.cube.iou.isel(encoder=[])
        return color_space_iou(self.cube)

    @property
    def pairs(self) -> pd.DataFrame:
        return self.verdict.pairs

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        return _leaderboard(self)


Cube = xr.Dataset | xr.DataArray | Ranking


def paired_comparisons(cube: Cube) -> pd.DataFrame:
    """Test every pair of encoders, by a paired t-test over hues or named references.

    Parameters
    ----------
    cube
        A threshold cube, from `probe` or `xarray.open_zarr(...).load()`.

    Returns
    -------
    pandas.DataFrame
        A row for each pair, with the higher mIoU as `first`. `low` and `high` bound the `difference` at 95%.
        `p_holm` is adjusted for all pairs but a model and its control, and `differs` is whether it is below 0.05.
        Under three hues give NaN.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> list(report.paired_comparisons(cube))
    ['first', 'second', 'difference', 'low', 'high', 'p_holm', 'differs']
    """
    return Ranking.of(cube).pairs


def leaderboard(cube: Cube) -> pd.DataFrame:
    """Rank the encoders by mIoU.

    Parameters
    ----------
    cube
        A threshold cube, one variant of a robustness cube, or IoUs by hue that you have averaged.

    Returns
    -------
    pandas.DataFrame
        A row for each encoder or group, best first. `low` and `high` are a 95% interval over hues.
        `best_rank` to `worst_rank` is what the paired tests leave open.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> report.leaderboard(cube)[["rank", "encoder", "cells"]].values.tolist()
    [[1, 'baseline:oklab', 6]]
    """
    return Ranking.of(cube).leaderboard


def _times_listed(labels: NDArray[np.object_], column: pd.Series) -> NDArray[np.int64]:
    return column.value_counts().reindex(labels, fill_value=0).to_numpy()


def _leaderboard(ranking: Ranking) -> pd.DataFrame:
    cube = ranking.cube
    labels = cube.encoder.values.astype(object)
    miou = pd.Series(cube.iou.values.mean(axis=(1, 2)))
    has_score = miou.notna()
    judged = ranking.verdict.rows.reindex(labels)
    chance = float(cube.chance.mean())
    ceiling = float(cube.ceiling.mean())
    differing = ranking.pairs.query("differs")
    wins = _times_listed(labels, differing["first"])
    losses = _times_listed(labels, differing["second"])
    columns = {
        "rank": miou.rank(ascending=False, method="min").astype("Int64"),
        "encoder": labels,
        "miou": miou,
        "low": judged.low.to_numpy(),
        "high": judged.high.to_numpy(),
        "best_rank": pd.Series(1 + losses).where(has_score).astype("Int64"),
        "worst_rank": pd.Series(miou.count() - wins).where(has_score).astype("Int64"),
        "normalised": (miou - chance) / (ceiling - chance) if ceiling > chance + 1e-9 else np.nan,
        "miou_in_gamut": pd.Series(cube.miou_in_gamut.values).where(has_score),
        "chance": chance,
        "ceiling": ceiling,
        "cells": cube.iou.notnull().values.sum(axis=(1, 2)),
        "interpolated": 1 - cube.measured.values.mean(axis=(1, 2, 3)) if "measured" in cube else np.nan,
    }
    if (cube.runs > 1).any():
        columns["runs"] = cube.runs.values
    for name in FACTS:
        columns[name] = cube[name].values.tolist()
    columns["leads"] = judged.leads.eq(True).to_numpy()
    return pd.DataFrame(columns).rename(columns={"published_miou": "published_miou_other_protocol"})


def _cell_subsets(cube: xr.Dataset) -> dict[str, xr.DataArray]:
    """Mark the cells of each chroma and each hue, or of each named reference, and those in gamut."""
    is_named = unit_name(cube) == "reference"
    axes = ["reference_name"] if is_named else ["chroma", "hue"]
    subsets = {}
    for axis in axes:
        for value in cube[axis].values:
            name = f"reference {value}" if is_named else f"{axis} {value:g}"
            subsets[name] = (cube[axis] == value).broadcast_like(cube.chance)
    subsets["in gamut"] = cube.reference_in_gamut
    return subsets


def rank_stability(cube: Cube) -> pd.DataFrame:
    """Compare the encoders' ranking in one part of the cells with their ranking in the rest.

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
    cube = Ranking.of(cube).cube
    columns = ["cells", "kendall_tau", "leader"]
    scores = cube.iou.isel(encoder=cube.paradigm.values != "baseline").dropna("encoder")
    if len(scores) < 3:
        return pd.DataFrame([], columns=columns)
    rows = []
    for name, subset in _cell_subsets(cube).items():
        is_chosen = subset.transpose("chroma", "hue").values
        if is_chosen.all() or not is_chosen.any():
            continue
        here = scores.values[:, is_chosen].mean(axis=1)
        elsewhere = scores.values[:, ~is_chosen].mean(axis=1)
        tau = stats.kendalltau(here, elsewhere).statistic
        rows.append((name, tau, scores.encoder.values[here.argmax()]))
    return pd.DataFrame(rows, columns=columns)
