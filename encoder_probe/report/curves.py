"""Training curves, from the points of the table of scores."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from encoder_probe.plotting import Labels, finish_figure, model_style, new_panels, styled, text

_MOST_SCORES = 12
_CONTROL_GAP = 0.15  # between the controls and the first step, as a share of the steps' span


def _ceiling(points: pd.DataFrame) -> float:
    """Give the height at which to draw what was not reached, and to stop an interval with no upper end."""
    ends = points[["value", "high"]].to_numpy(float)
    highest = ends[np.isfinite(ends)].max(initial=0)
    return float(1.15 * highest) if highest > 0 else 1


def _control_positions(points: pd.DataFrame) -> dict[str, float]:
    """Place the controls to the left of the first step. At step 0 they would pass for the start of a run."""
    first, last = points["at"].min(), points["at"].max()
    gap = _CONTROL_GAP * max(last - first, 1)
    controls = points.model[points["at"].isna()].unique().tolist()
    return dict(zip(controls, first - gap * np.linspace(1, 1.4, len(controls)), strict=True))


def _draw_run(axes: Axes, series: object, points: pd.DataFrame, labels: Labels) -> None:
    """Draw a run's checkpoints in a band, with a dotted line from each of its controls to the first of them."""
    style = model_style(series)
    trained = points[~points.is_control]
    axes.plot(trained.x, trained.y, label=text(series, labels), **style)
    axes.fill_between(trained.x, trained.low, trained.high, color=style["color"], alpha=0.15, linewidth=0)
    for control in points[points.is_control].itertuples():
        x = [control.x, trained.x.iloc[0]]
        y = [control.y, trained.y.iloc[0]]
        axes.plot(x, y, color=style["color"], linestyle=":", linewidth=1)


def _set_step_ticks(axes: Axes, steps: "pd.Series[float]", control_positions: dict[str, float]) -> None:
    first, last = steps.min(), steps.max()
    round_steps = MaxNLocator(5, integer=True).tick_values(first, last)
    ticks = {step: f"{step:,.0f}" for step in round_steps if first <= step <= last}
    if control_positions:
        ticks[float(np.mean(list(control_positions.values())))] = "control"
    axes.set_xticks(list(ticks), list(ticks.values()))


def _draw_score(axes: Axes, points: pd.DataFrame, labels: Labels) -> None:
    top = _ceiling(points)
    control_positions = _control_positions(points)
    points = points.assign(
        is_control=points["at"].isna(),
        x=points["at"].fillna(points.model.map(control_positions).astype(float)),
        y=points.value.mask(np.isinf(points.value), top),
        high=points.high.mask(np.isinf(points.high), top),
    )
    for series, run_points in points.groupby("series"):
        _draw_run(axes, series, run_points, labels)
    for control in points[points.is_control].drop_duplicates("model").itertuples():
        style: dict[str, Any] = model_style(control.model) | {"linestyle": "", "label": text(control.model, labels)}
        axes.vlines(control.x, control.low, control.high, color=style["color"], linewidth=1)
        axes.plot(control.x, control.y, **style)

    _set_step_ticks(axes, points["at"], control_positions)
    if np.isinf(points.value).any():
        levels = [level for level in MaxNLocator(4).tick_values(0, top) if 0 <= level < 0.9 * top]
        level_texts = [f"{level:g}" for level in levels]
        axes.set_yticks([*levels, top], [*level_texts, "not reached"])
    axes.set_xlabel(points.unit.iloc[0])
    axes.set_title(textwrap.fill(text(points.score.iloc[0], longest=90), 45))


@styled
def draw_curves(points: pd.DataFrame, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw a panel for each score. Runs that go by epochs get panels apart from those that go by steps."""
    scores = points.score.unique()[:_MOST_SCORES]
    parts = points[points.score.isin(scores)].groupby(["score", "unit"], sort=False)
    panels = new_panels(parts.ngroups, 2, 2.2, fig)
    for axes, (_, part) in zip(panels, parts, strict=True):
        _draw_score(axes, part, labels)
    return finish_figure(panels[-1], 2)
