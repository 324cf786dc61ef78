"""Training curves: the scores of a run's checkpoints against their step, after the untrained control."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.encoder_base.controls import twins
from encoder_probe.models.checkpoint_names import read_name
from encoder_probe.models.checkpoint_paths import split
from encoder_probe.plotting import Labels, finish_figure, new_panels, series_style, styled, text
from encoder_probe.stage.experiment import Section

_CONTROL_GAP = 0.15  # of the steps' span


def _runs(cube: xr.Dataset) -> pd.DataFrame:
    """A row for each checkpoint on a curve. A run goes by epochs where more of its checkpoints have one."""
    rows = pd.DataFrame({name: cube[name].values for name in ("encoder", "series", "weights", "step", "epoch")})
    rows = rows[rows.series != ""]
    # Files such as plain-100 and jitter-100 in one folder are of two runs.
    stem = rows.weights.map(lambda weights: read_name(split(weights)[0]).stem).astype(str)
    stem = stem.where(rows.groupby(["series", stem]).weights.transform("nunique") > 1)
    is_split = stem.groupby(rows.series).transform("nunique") > 1
    rows = rows.assign(series=rows.series.mask(is_split & stem.notna(), rows.series + " (" + stem + ")"))
    counts = rows.groupby("series")[["step", "epoch"]].transform("count")
    by_step = counts.step >= counts.epoch
    rows = rows.assign(unit=np.where(by_step, "step", "epoch"), at=rows.step.where(by_step, rows.epoch))
    rows = rows.dropna(subset="at").sort_values(["series", "at"], kind="stable")
    return rows.loc[rows.groupby("series").series.transform("size") > 1, ["series", "encoder", "unit", "at"]]


def _draw(axes: Axes, table: pd.DataFrame, styles: Mapping[str, int], labels: Labels) -> None:
    """The control stands apart from step 0, where a fine-tuning run is pretrained."""
    first, last = table["at"].min(), table["at"].max()
    control_at = first - _CONTROL_GAP * max(last - first, 1)
    for series, rows in table.groupby("series"):
        style, trained = series_style(styles[str(series)]), rows.dropna(subset="at")
        axes.plot(trained["at"], trained.score, label=text(series, labels), **style)
        axes.fill_between(trained["at"], trained.low, trained.high, color=style["color"], alpha=0.15, linewidth=0)
        for control in rows[rows["at"].isna()].itertuples():
            ends = [control_at, trained["at"].iloc[0]], [control.score, trained.score.iloc[0]]
            axes.plot(*ends, color=style["color"], linestyle=":", linewidth=1)
            axes.vlines(control_at, control.low, control.high, color="black", linewidth=1)
            axes.plot(control_at, control.score, "ko", markerfacecolor="white")
    ticks = {
        tick: f"{tick:,.0f}" for tick in MaxNLocator(5, integer=True).tick_values(first, last) if first <= tick <= last
    }
    ticks |= {control_at: "untrained"} if table["at"].isna().any() else {}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(xlabel=table.unit.iloc[0], ylabel=text(table.measure.iloc[0]))


@styled
def draw_curves(table: pd.DataFrame, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    parts, styles = table.groupby(["measure", "unit"], sort=False), {x: n for n, x in enumerate(table.series.unique())}
    for axes, (_, part) in zip(new_panels(parts.ngroups, 2, 2.2, fig), parts, strict=True):
        _draw(axes, part, styles, labels)
    return finish_figure(axes, 2)


def curve_table(cube: xr.Dataset, scores: Mapping[str, Floats]) -> pd.DataFrame:
    """The points, if the cube has any. Each score is 3 × encoder: value, low and high."""
    if "series" not in cube or (runs := _runs(cube)).empty:
        return pd.DataFrame()
    controls = runs.merge(pd.DataFrame(twins(cube), columns=["encoder", "control"]), on="encoder")
    controls = controls.assign(encoder=controls.control, at=np.nan)[runs.columns].drop_duplicates()
    points = pd.concat([controls, runs]).sort_values("series", kind="stable")
    tables = (
        points.assign(measure=name).join(
            pd.DataFrame(values.T, cube.encoder.values, ["score", "low", "high"]), "encoder"
        )
        for name, values in scores.items()
    )
    return pd.concat(tables, ignore_index=True)


def training_curves(cube: xr.Dataset, scores: Mapping[str, Floats]) -> Section:
    """The figure and table `training_curves`, if the cube has any."""
    if (table := curve_table(cube, scores)).empty:
        return Section({}, {}, ())
    return Section({"training_curves": draw_curves(table)}, {"training_curves": table}, ())
