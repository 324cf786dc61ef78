"""Draws the card: a dot plot for each main score, with a row for each model."""

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.plotting import (
    COLUMN,
    GREY,
    PAGE,
    Labels,
    finish_figure,
    model_rows,
    name_rows,
    new_figure,
    new_panels,
    text,
)
from encoder_probe.report.card import ARROWS, Card, printable_parts
from encoder_probe.scores.table import YARDSTICK

_RING: dict[str, Any] = {"markersize": 7.5, "fillstyle": "none", "markeredgewidth": 0.6}
_LONG_NAME = 20  # characters


def _draw_values(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw finite values with their intervals, a ring around each leader, and a line from each control."""
    ends = rows[["value", "low", "high"]].to_numpy(float).T
    edge = 1.1 * ends[np.isfinite(ends)].max(initial=0)  # where an interval with no upper end stops
    model_rows(axes, rows.index, np.where(np.isposinf(ends), edge, ends), rows.place)
    leaders = rows[rows.leads.astype(bool)]
    axes.plot(leaders.value, leaders.place, "ko", label="leads, or is tied for the lead", **_RING)
    compared = rows[rows.control.isin(rows.index)]
    if len(compared):
        controls = rows.value[compared.control].to_numpy()
        axes.hlines(compared.place, controls, compared.value, color=GREY, linewidth=0.6, linestyle=":", zorder=1)
        axes.plot(controls, compared.place, "|", color=GREY, markersize=5, label="its control")


def _draw_score(axes: Axes, rows: pd.DataFrame, models: pd.Index) -> None:
    score = rows.iloc[0]  # for the columns that all rows share
    rows = rows[rows.kind != YARDSTICK]
    rows = rows.assign(place=models.get_indexer(rows.index))
    _draw_values(axes, rows[np.isfinite(rows.value)])
    for place in rows.place[np.isinf(rows.value)]:
        axes.text(1, place, "not reached", transform=axes.get_yaxis_transform(), ha="right", va="center", size="small")
    if not math.isnan(score.chance):
        axes.axvline(score.chance, color="black", linestyle=":", linewidth=0.8, label="chance")
    name = textwrap.fill(text(score.score, longest=70), 17)
    axes.set_title(f"{name} {ARROWS[score.better]}", fontsize="small")
    axes.locator_params("x", nbins=3)
    axes.grid(True)


def _new_bands(parts: list[Card], fig: Figure | None) -> list[list[Axes]]:
    """Make a band of panels for each part of a card, with a panel for each of its scores."""
    heights = [0.75 + 0.13 * len(part.models) for part in parts]
    if len(parts) == 1 and len(parts[0].scores) == 1:
        (axes,) = new_panels(1, 1, heights[0], fig)
        if fig is None and max(map(len, parts[0].models)) > _LONG_NAME:
            axes.figure.set_figwidth(1.6 * COLUMN)  # type: ignore[union-attr]
        return [[axes]]
    figure = new_figure(PAGE, 0.3 + sum(heights), fig)
    grid = figure.add_gridspec(len(parts), height_ratios=heights)
    bands = []
    for place, part in enumerate(parts):
        panels = grid[place].subgridspec(1, len(part.scores)).subplots(squeeze=False, sharey=True)
        bands.append(list(panels[0]))
    return bands


def draw_cards(cards: list[Card], labels: Labels, fig: Figure | None) -> Figure:
    parts = printable_parts(cards)
    bands = _new_bands(parts, fig)
    for part, band in zip(parts, bands, strict=True):
        models = part.models
        for axes, rows in zip(band, part.scores, strict=True):
            _draw_score(axes, rows, models)
        name_rows(band[0], [text(model, labels, 36) for model in models])
    return finish_figure(bands[0][0], 3)
