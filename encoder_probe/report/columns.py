"""Rounds and names a table's columns for people."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from encoder_probe.console import show
from encoder_probe.sections.section import Format, Table
from encoder_probe.wording import number


@dataclass(frozen=True)
class Column:
    """One column as it is shown. Each list has an entry for each row."""

    name: str
    heading: str
    texts: list[str]
    intervals: list[str]
    numbers: list[float] | None  # to sort by; None for a column of text
    is_bold: list[bool]


def _text(value: object, form: Format, digits: int) -> str:
    if not isinstance(value, float):
        return form.names.get(str(value), show(value))
    if np.isnan(value):
        return form.missing
    if form.style == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if not np.isfinite(value):
        return form.infinite if value > 0 else "–"
    if form.style == "significant":
        return show(float(value))
    if form.style == "percent":
        return f"{value:.1%}".replace("-", "−")
    return number(value, digits if form.digits is None else form.digits)


def _interval_columns(frame: pd.DataFrame, name: str) -> list[str]:
    """Name the two columns that hold the ends of this one's interval, if it has one."""
    following = list(frame.columns[frame.columns.get_loc(name) + 1 :][:2])
    if following == ["low", "high"]:
        return following
    if f"{name}_low" in frame:
        return [f"{name}_low", f"{name}_high"]
    return []


def _interval_text(low: float, high: float, form: Format, digits: int) -> str:
    if np.isnan(low):
        return ""
    return f"[{_text(low, form, digits)}, {_text(high, form, digits)}]".replace("%", "")


def _column(table: Table, frame: pd.DataFrame, name: str) -> Column:
    form = table.formats.get(name, Format())
    heading = form.heading or (name[:1].upper() + name[1:]).replace("_", " ")
    values = frame[name]
    texts = [_text(value, form, table.digits) for value in values.tolist()]
    intervals = [""] * len(frame)
    if ends := _interval_columns(frame, name):
        intervals = [
            _interval_text(low, high, form, table.digits) for low, high in frame[ends].to_numpy(float).tolist()
        ]
    is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    numbers = values.astype(float).tolist() if is_number else None
    is_bold = [False] * len(frame)
    if name in table.bold:
        is_bold = table.frame[table.bold[name]].eq(True).tolist()
    return Column(name, heading, texts, intervals, numbers, is_bold)


def for_people(table: Table) -> list[Column]:
    """Give the columns to show. The ends of an interval, and the flags for bold, go into the column they belong to."""
    frame = table.frame.rename(columns=str).drop(columns=list(table.bold.values()))
    interval_ends = set()
    for name in frame:
        interval_ends.update(_interval_columns(frame, name))
    return [_column(table, frame, name) for name in frame if name not in interval_ends]
