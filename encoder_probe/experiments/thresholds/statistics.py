"""The leaderboard of a threshold cube, and how stable its ranks are."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import stats

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds.averages import FACTS, as_scores
from encoder_probe.experiments.thresholds.cube import (
    as_grid,
    color_space_iou,
    unit_name,
)
from encoder_probe.experiments.thresholds.scoring import iou_score
from encoder_probe.scores.conditions import has_groups, pooled
from encoder_probe.scores.design import Design
from encoder_probe.scores.verdict import Verdict, judge


def ranked(cube: xr.Dataset) -> xr.Dataset:
    """Give the cube as a grid, with the best first and an encoder with unfinished cells last."""
    cube = as_grid(cube)
    return cube.isel(encoder=np.argsort(-cube.iou.values.mean(axis=(1, 2)), kind="stable"))


def models_first(cube: xr.Dataset) -> xr.Dataset:
    """Give the ranked cube without its baselines, unless it has nothing else."""
    cube = ranked(cube)
    is_model = cube.paradigm.values != "baseline"
    return cube.isel(encoder=is_model) if is_model.any() else cube


class Ranking:
    """A threshold cube with its statistics. The report hands one to all its figures, so each is computed once.

    The rows of `cube` are conditions.
    """

    def __init__(self, cube: xr.Dataset | xr.DataArray) -> None:
        self._given = as_scores(cube)
        self._rows = as_grid(self._given)
        self.cube = ranked(pooled(self._rows, ("iou", "miou", "miou_in_gamut")))

    @cached_property
    def verdict(self) -> Verdict:
        verdict = judge(iou_score("mean IoU", self._rows, main=False), Design.of(self._rows))
        if verdict is None:
            raise ProbeError("No row of this cube has a score in every cell.")
        return verdict

    @cached_property
    def by_run(self) -> "Ranking":
        """Give the rows as they were measured, for what cannot be averaged."""
        if "distance" not in self._rows:
            raise ProbeError("This needs a cube of stage=thresholds, as an xarray.Dataset with all its variables.")
        return self.ungrouped

    @cached_property
    def ungrouped(self) -> "Ranking":
        return Ranking(self._given.drop_vars("group")) if has_groups(self._rows) else self

    @classmethod
    def of(cls, cube: "Cube") -> "Ranking":
        return cube if isinstance(cube, Ranking) else cls(cube)

    @cached_property
    def models(self) -> xr.Dataset:
        return models_first(self.cube)

    @cached_property
    def spaces(self) -> xr.DataArray:
        return color_space_iou(self.cube) if "srgb" in self.cube else self.cube.iou.isel(encoder=[])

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


def _leaderboard(scores: Ranking) -> pd.DataFrame:
    cube = scores.cube
    labels = cube.encoder.values.astype(object)
    miou = pd.Series(cube.iou.values.mean(axis=(1, 2)))
    judged = scores.verdict.rows.reindex(labels)
    chance, ceiling = float(cube.chance.mean()), float(cube.ceiling.mean())
    differing = scores.pairs.query("differs")

    def times(column: str) -> NDArray[np.int64]:
        return differing[column].value_counts().reindex(labels, fill_value=0).to_numpy()

    return pd.DataFrame(
        {
            "rank": miou.rank(ascending=False, method="min").astype("Int64"),
            "encoder": labels,
            "miou": miou,
            "low": judged.low.to_numpy(),
            "high": judged.high.to_numpy(),
            "best_rank": pd.Series(1 + times("second")).where(miou.notna()).astype("Int64"),
            "worst_rank": pd.Series(miou.count() - times("first")).where(miou.notna()).astype("Int64"),
            "normalised": (miou - chance) / (ceiling - chance) if ceiling > chance + 1e-9 else np.nan,
            "miou_in_gamut": pd.Series(cube.miou_in_gamut.values).where(miou.notna()),
            "chance": chance,
            "ceiling": ceiling,
            "cells": cube.iou.notnull().values.sum(axis=(1, 2)),
            "interpolated": 1 - cube.measured.values.mean(axis=(1, 2, 3)) if "measured" in cube else np.nan,
            **({"runs": cube.runs.values} if (cube.runs > 1).any() else {}),
            **{name: cube[name].values.tolist() for name in FACTS},
            "leads": judged.leads.eq(True).to_numpy(),
        }
    ).rename(columns={"published_miou": "published_miou_other_protocol"})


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
    named = unit_name(cube) == "reference"
    scores = cube.iou.isel(encoder=cube.paradigm.values != "baseline").dropna("encoder")
    parts = {
        (f"reference {value}" if named else f"{axis} {value:g}"): (cube[axis] == value).broadcast_like(cube.chance)
        for axis in (["reference_name"] if named else ["chroma", "hue"])
        for value in cube[axis].values
    } | {"in gamut": cube.reference_in_gamut}
    rows = []
    for name, part in parts.items() if len(scores) >= 3 else ():
        inside = part.transpose("chroma", "hue").values
        if inside.any() and not inside.all():
            here = scores.values[:, inside].mean(axis=1)
            elsewhere = scores.values[:, ~inside].mean(axis=1)
            rows.append((name, stats.kendalltau(here, elsewhere).statistic, scores.encoder.values[here.argmax()]))
    return pd.DataFrame(rows, columns=["cells", "kendall_tau", "leader"])
