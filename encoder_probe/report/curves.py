"""Training curves, from the points of the table of scores."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from encoder_probe.plotting import Labels, finish_figure, model_style, new_panels, styled, text

MOST_CURVES = 12  # scores
_CONTROL_GAP = 0.15  # of the steps' span


def _ceiling(points: pd.DataFrame) -> float:
    """Give the height at which to draw what was not reached, and to stop an interval with no upper end."""
    ends = points[["value", "high"]].to_numpy(float)
    return float(1.15 * ends[np.isfinite(ends)].max(initial=0)) or 1


def _draw(axes: Axes, points: pd.DataFrame, labels: Labels) -> None:
    """Draw the runs, with the controls apart from step 0, where a fine-tuning run is pretrained."""
    first, last = points["at"].min(), points["at"].max()
    gap = _CONTROL_GAP * max(last - first, 1)
    top = _ceiling(points)
    controls = points.model[points["at"].isna()].unique().tolist()
    place_of = dict(zip(controls, first - gap * np.linspace(1, 1.4, len(controls)), strict=True))
    points = points.assign(
        is_control=points["at"].isna(),
        x=points["at"].fillna(points.model.map(place_of).astype(float)),
        y=points.value.mask(np.isinf(points.value), top),
        high=points.high.mask(np.isinf(points.high), top),
    )
    for series, rows in points.groupby("series"):
        style = model_style(series)
        trained = rows[~rows.is_control]
        axes.plot(trained.x, trained.y, label=text(series, labels), **style)
        axes.fill_between(trained.x, trained.low, trained.high, color=style["color"], alpha=0.15, linewidth=0)
        for control in rows[rows.is_control].itertuples():
            ends = [control.x, trained.x.iloc[0]], [control.y, trained.y.iloc[0]]
            axes.plot(*ends, color=style["color"], linestyle=":", linewidth=1)
    for control in points[points.is_control].drop_duplicates("model").itertuples():
        style = model_style(control.model) | {"linestyle": "", "label": text(control.model, labels)}
        axes.vlines(control.x, control.low, control.high, color=style["color"], linewidth=1)
        axes.plot(control.x, control.y, **style)
    steps = MaxNLocator(5, integer=True).tick_values(first, last)
    ticks = {step: f"{step:,.0f}" for step in steps if first <= step <= last}
    if controls:
        ticks[np.mean(list(place_of.values()))] = "control"
    axes.set_xticks(list(ticks), list(ticks.values()))
    if np.isinf(points.value).any():
        levels = [level for level in MaxNLocator(4).tick_values(0, top) if 0 <= level < 0.9 * top]
        axes.set_yticks([*levels, top], [*(f"{level:g}" for level in levels), "not reached"])
    axes.set_xlabel(points.unit.iloc[0])
    axes.set_title(textwrap.fill(text(points.score.iloc[0], longest=90), 45))


@styled
def draw_curves(points: pd.DataFrame, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    shown = points[points.score.isin(points.score.unique()[:MOST_CURVES])]
    parts = shown.groupby(["score", "unit"], sort=False)
    for axes, (_, part) in zip(new_panels(parts.ngroups, 2, 2.2, fig), parts, strict=True):
        _draw(axes, part, labels)
    return finish_figure(axes, 2)
