"""The card: models against main scores, laid out from the long table for the page and for LaTeX."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from encoder_probe.plotting import Labels, given_name
from encoder_probe.scores.design import BASELINE, MODEL, UNTRAINED
from encoder_probe.scores.table import YARDSTICK
from encoder_probe.sections.section import Format, Table
from encoder_probe.wording import number

_KINDS = (MODEL, UNTRAINED, BASELINE, YARDSTICK)  # in the order of the card's rows
ARROWS = {"higher": "↑", "lower": "↓"}
_PAPER_NAMES = {"baseline:cielab": "CIELAB distance", "chance": "Chance", "ceiling": "Ceiling"}
_MOST_SIDE_BY_SIDE = 5  # scores, on a printed page


@dataclass(frozen=True)
class Card:
    """The main scores of the stages on encoders, or of those on VLMs."""

    table: pd.DataFrame  # rows of the long table

    @property
    def _column_numbers(self) -> "pd.Series[int]":
        """Give the card's column for each row of the table."""
        return self.table.groupby(["stage", "score"], sort=False).ngroup()

    @property
    def kinds(self) -> "pd.Series[str]":
        """Give each row's kind, in the card's order: the models, their controls, the baselines, the yardsticks."""
        table = self.table
        kind_order = table.kind.map(_KINDS.index)
        # The last key counts most. Within a kind, shipped rows come last, and the first score sets the order.
        order = np.lexsort((table.place, self._column_numbers, table.shipped.astype(bool), kind_order))
        return table.iloc[order].drop_duplicates("model").set_index("model").kind

    @property
    def models(self) -> pd.Index:
        """List the rows that are not yardsticks, in the card's order."""
        kinds = self.kinds
        return kinds.index[kinds != YARDSTICK]

    @property
    def scores(self) -> list[pd.DataFrame]:
        """Give each score's rows, by model."""
        by_score = self.table.groupby(["stage", "score"], sort=False)
        return [rows.drop_duplicates("model").set_index("model") for _, rows in by_score]

    def parts(self) -> list["Card"]:
        """Split it into cards of about equal width that fit across a printed page."""
        columns = self._column_numbers
        part_count = math.ceil(columns.nunique() / _MOST_SIDE_BY_SIDE)
        part_numbers = columns * part_count // columns.nunique()
        # In print a column has no stage's title above it, so a name that two stages use gets the title in front.
        table = self.table
        is_ambiguous = table.groupby("score").stage.transform("nunique") > 1
        table = table.assign(score=table.score.mask(is_ambiguous, table.title + ": " + table.score))
        return [Card(rows) for _, rows in table.groupby(part_numbers)]


def cards_of(table: pd.DataFrame) -> list[Card]:
    """Make a card for the encoders and one for the VLMs, as far as the long table has main scores of them."""
    main_scores = table[table.main.astype(bool)]
    return [Card(rows) for _, rows in main_scores.groupby("model_key", sort=False)]


def printable_parts(cards: list[Card]) -> list[Card]:
    return [part for card in cards for part in card.parts()]


def _interval(low: float, high: float, digits: int, *, is_signed: bool = False) -> str:
    if math.isnan(low):
        return ""
    ends = f"{number(low, digits, is_signed=is_signed)} to {number(high, digits, is_signed=is_signed)}"
    return ends.replace("inf", "∞")


def _cell(row: Any) -> dict[str, Any]:
    digits = int(row.digits)
    return {
        "value": row.value,
        "text": number(row.value, digits) if math.isfinite(row.value) else "not reached",
        "interval": _interval(row.low, row.high, digits),
        "leads": row.leads,
        "control": row.control,
        "direction": row.direction,
        "gain": number(row.gain, digits, is_signed=True) if math.isfinite(row.gain) else "",
        "gain_interval": _interval(row.gain_low, row.gain_high, digits, is_signed=True),
    }


def for_page(card: Card, *, with_yardsticks: bool) -> dict[str, Any]:
    """Lay the card out for the macro `card`. Chance is shown even without the other yardsticks."""
    columns = []
    cells_by_column = []
    for score_rows in card.scores:
        columns.append(score_rows.iloc[0][["stage", "title", "score", "better"]].to_dict())
        cells_by_column.append({row.Index: _cell(row) for row in score_rows.itertuples()})

    table = card.table
    controls = table[table.control != ""].groupby("model").control.unique()
    shipped = set(table.model[table.shipped.astype(bool)])
    rows = []
    for model, kind in card.kinds.items():
        if kind == YARDSTICK and model != "chance" and not with_yardsticks:
            continue
        rows.append(
            {
                "model": model,
                "kind": kind,
                "is_shipped": model in shipped,
                "controls": list(controls.get(model, ())),
                "cells": [cells.get(model) for cells in cells_by_column],
            }
        )
    return {"columns": columns, "rows": rows, "has_gains": not controls.empty, "has_shipped": bool(shipped)}


def for_paper(card: Card, labels: Labels = None) -> Table:
    """Make a table in which a model's gain over its control stands in the row below it."""
    models = card.kinds.index
    scores: dict[str, pd.Series] = {}
    gains: dict[str, pd.Series] = {}
    formats = {}
    for place, rows in enumerate(card.scores):
        key = f"score{place}"
        scores[key] = rows.value.reindex(models)
        for column in ("low", "high", "leads"):
            scores[f"{key}_{column}"] = rows[column].reindex(models)
        with_gain = rows[np.isfinite(rows.gain.astype(float))]
        gains |= {key: with_gain.gain, f"{key}_low": with_gain.gain_low, f"{key}_high": with_gain.gain_high}
        first = rows.iloc[0]
        formats[key] = Format(f"{first.score} {ARROWS[first.better]}", int(first.digits), infinite="not reached")

    names = [given_name(model, labels) or _PAPER_NAMES.get(model, model) for model in models]
    frame = pd.DataFrame({"model": names, **scores}, models)
    gain_rows = pd.DataFrame(gains).assign(model="(gain over its control)")
    if len(gain_rows):
        frame = pd.concat([frame, gain_rows])
    by_model = np.argsort(models.get_indexer(frame.index), kind="stable")
    frame = frame.iloc[by_model].reset_index(drop=True)
    return Table(frame, formats, bold={key: f"{key}_leads" for key in formats})
