"""The card: models against main scores, for the page, for LaTeX and as a figure. All read the long table."""

import math
import textwrap
from dataclasses import dataclass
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
    given_name,
    model_rows,
    name_rows,
    new_figure,
    new_panels,
    text,
)
from encoder_probe.scores.design import BASELINE, MODEL, UNTRAINED
from encoder_probe.scores.table import YARDSTICK
from encoder_probe.sections.section import Format, Table
from encoder_probe.wording import number

_KINDS = (MODEL, UNTRAINED, BASELINE, YARDSTICK)
ARROWS = {"higher": "↑", "lower": "↓"}
_PAPER_NAMES = {"baseline:cielab": "CIELAB distance", "chance": "Chance", "ceiling": "Ceiling"}
_MOST_SIDE_BY_SIDE = 5  # scores, on a printed page


@dataclass(frozen=True)
class Card:
    """The main scores of the stages on encoders, or of those on VLMs."""

    table: pd.DataFrame  # rows of the long table

    @property
    def kinds(self) -> "pd.Series[str]":
        """Give each row's kind, in the card's order: the models, their controls, the baselines, the yardsticks."""
        table = self.table
        column = table.groupby(["stage", "score"], sort=False).ngroup()
        in_order = table.iloc[
            np.lexsort((table.place, column, table.shipped.astype(bool), table.kind.map(_KINDS.index)))
        ]
        return in_order.drop_duplicates("model").set_index("model").kind

    @property
    def scores(self) -> list[pd.DataFrame]:
        """Give each score's rows, by model."""
        by_score = self.table.groupby(["stage", "score"], sort=False)
        return [rows.drop_duplicates("model").set_index("model") for _, rows in by_score]

    def parts(self) -> list["Card"]:
        """Split it into cards that fit across a page."""
        column = self.table.groupby(["stage", "score"], sort=False).ngroup()
        count = math.ceil(column.nunique() / _MOST_SIDE_BY_SIDE)
        table = self.table
        is_ambiguous = table.groupby("score").stage.transform("nunique") > 1  # in print there is no stage's title
        table = table.assign(score=table.score.mask(is_ambiguous, table.title + ": " + table.score))
        return [Card(rows) for _, rows in table.groupby(column * count // column.nunique())]


def cards_of(table: pd.DataFrame) -> list[Card]:
    return [Card(rows) for _, rows in table[table.main.astype(bool)].groupby("model_key", sort=False)]


def _span(low: float, high: float, digits: int, *, is_signed: bool = False) -> str:
    if math.isnan(low):
        return ""
    least, most = (number(each, digits, is_signed=is_signed).replace("inf", "∞") for each in (low, high))
    return f"{least} to {most}"


def _cell(row: Any) -> dict[str, Any]:
    digits = int(row.digits)
    cell = {"value": row.value, "leads": row.leads, "control": row.control, "direction": row.direction}
    cell["text"] = number(row.value, digits) if math.isfinite(row.value) else "not reached"
    cell["interval"] = _span(row.low, row.high, digits)
    cell["gain"] = number(row.gain, digits, is_signed=True) if math.isfinite(row.gain) else ""
    cell["gain_interval"] = _span(row.gain_low, row.gain_high, digits, is_signed=True)
    return cell


def for_page(card: Card, *, with_yardsticks: bool) -> dict[str, Any]:
    """Lay the card out for the macro `card`. Chance is always there."""
    scores = card.scores
    cells = [{row.Index: _cell(row) for row in rows.itertuples()} for rows in scores]
    controls = card.table[card.table.control != ""].groupby("model").control.unique()
    shipped = set(card.table.model[card.table.shipped.astype(bool)])
    rows = [
        {
            "model": model,
            "kind": kind,
            "is_shipped": model in shipped,
            "controls": list(controls.get(model, ())),
            "cells": [each.get(model) for each in cells],
        }
        for model, kind in card.kinds.items()
        if with_yardsticks or kind != YARDSTICK or model == "chance"
    ]
    columns = [each.iloc[0][["stage", "title", "score", "better"]].to_dict() for each in scores]
    has_gains = bool((card.table.control != "").any())
    return {"columns": columns, "rows": rows, "has_gains": has_gains, "has_shipped": bool(shipped)}


def for_paper(card: Card, labels: Labels = None) -> Table:
    """Make a table in which a model's gain over its control stands in the row below it."""
    models = card.kinds.index
    scores: dict[str, pd.Series] = {}
    gains: dict[str, pd.Series] = {}
    formats = {}
    for place, rows in enumerate(card.scores):
        key = f"score{place}"
        ends = {key: "value", f"{key}_low": "low", f"{key}_high": "high", f"{key}_leads": "leads"}
        scores |= {name: rows[column].reindex(models) for name, column in ends.items()}
        finite = rows[np.isfinite(rows.gain.astype(float))]
        gains |= {key + end: finite[f"gain{end}"] for end in ("", "_low", "_high")}
        first = rows.iloc[0]
        formats[key] = Format(f"{first.score} {ARROWS[first.better]}", int(first.digits), infinite="not reached")
    names = [given_name(model, labels) or _PAPER_NAMES.get(model, model) for model in models]
    of_models = pd.DataFrame({"model": names, **scores}, models)
    of_gains = pd.DataFrame(gains).assign(model="(gain over its control)")
    frame = pd.concat([of_models, of_gains]) if len(of_gains) else of_models
    frame = frame.iloc[np.argsort(models.get_indexer(frame.index), kind="stable")].reset_index(drop=True)
    return Table(frame, formats, bold={key: f"{key}_leads" for key in formats})


def _draw_score(axes: Axes, rows: pd.DataFrame, models: pd.Index) -> None:
    chance = rows.chance.iloc[0]
    title = f"{textwrap.fill(text(rows.score.iloc[0], longest=70), 17)} {ARROWS[rows.better.iloc[0]]}"
    rows = rows[rows.kind != YARDSTICK]
    rows = rows.assign(place=models.get_indexer(rows.index))
    reached = rows[np.isfinite(rows.value)]
    shown = reached[["value", "low", "high"]].to_numpy(float).T
    edge = 1.1 * shown[np.isfinite(shown)].max(initial=0)  # where an interval with no upper end stops
    model_rows(axes, reached.index, np.where(np.isposinf(shown), edge, shown), reached.place)
    leaders = reached[reached.leads.astype(bool)]
    ring: dict[str, Any] = {"markersize": 7.5, "fillstyle": "none", "markeredgewidth": 0.6}
    axes.plot(leaders.value, leaders.place, "ko", label="leads, or is tied for the lead", **ring)
    if len(compared := reached[reached.control.isin(reached.index)]):
        start = reached.value[compared.control].to_numpy()
        axes.hlines(compared.place, start, compared.value, color=GREY, linewidth=0.6, linestyle=":", zorder=1)
        axes.plot(start, compared.place, "|", color=GREY, markersize=5, label="its control")
    for place in rows.place[np.isinf(rows.value)]:
        axes.text(1, place, "not reached", transform=axes.get_yaxis_transform(), ha="right", va="center", size="small")
    if not math.isnan(chance):
        axes.axvline(chance, color="black", linestyle=":", linewidth=0.8, label="chance")
    axes.set_title(title, fontsize="small")
    axes.locator_params("x", nbins=3)
    axes.grid(True)


def draw_cards(cards: list[Card], labels: Labels, fig: Figure | None) -> Figure:
    parts = [part for card in cards for part in card.parts()]
    models = [part.kinds.index[part.kinds != YARDSTICK] for part in parts]
    heights = [0.75 + 0.13 * len(each) for each in models]
    if len(parts) == len(parts[0].scores) == 1:
        panels = [new_panels(1, 1, heights[0], fig)]
        if fig is None and max(map(len, models[0])) > 20:
            panels[0][0].figure.set_figwidth(1.6 * COLUMN)  # type: ignore[union-attr]
    else:
        figure = new_figure(PAGE, 0.3 + sum(heights), fig)
        bands = figure.add_gridspec(len(parts), height_ratios=heights)
        grids = (bands[place].subgridspec(1, len(part.scores)) for place, part in enumerate(parts))
        panels = [list(grid.subplots(squeeze=False, sharey=True)[0]) for grid in grids]
    for part, names, band in zip(parts, models, panels, strict=True):
        for axes, rows in zip(band, part.scores, strict=True):
            _draw_score(axes, rows, names)
        name_rows(band[0], [text(name, labels, 36) for name in names])
    return finish_figure(panels[0][0], 3)
