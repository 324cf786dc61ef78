"""Rounds and names a table's columns for people."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from encoder_probe.console import show
from encoder_probe.sections.section import Format, Table


@dataclass(frozen=True)
class Column:
    name: str
    heading: str
    texts: list[str]
    intervals: list[str]
    numbers: list[float] | None  # to sort by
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
    places = digits if form.digits is None else form.digits
    text = f"{value:.1%}" if form.style == "percent" else f"{round(value, places) + 0:.{places}f}"
    return text.replace("-", "−")


def _interval_of(frame: pd.DataFrame, name: str) -> tuple[str, str] | None:
    following = list(frame.columns[frame.columns.get_loc(name) + 1 :][:2])
    if following == ["low", "high"]:
        return "low", "high"
    return (f"{name}_low", f"{name}_high") if f"{name}_low" in frame else None


def for_people(table: Table) -> list[Column]:
    frame = table.frame.rename(columns=str).drop(columns=list(table.bold.values()))
    intervals = {name: ends for name in frame if (ends := _interval_of(frame, name))}
    columns = []
    for name in (name for name in frame if not any(name in ends for ends in intervals.values())):
        form = table.formats.get(name, Format())
        as_text = partial(_text, form=form, digits=table.digits)
        spans = [""] * len(frame)
        if name in intervals:
            ends = frame[list(intervals[name])].to_numpy(float).tolist()
            spans = [
                "" if np.isnan(low) else f"[{as_text(low)}, {as_text(high)}]".replace("%", "") for low, high in ends
            ]
        heading = form.heading or (name[:1].upper() + name[1:]).replace("_", " ")
        values = frame[name]
        is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
        numbers = values.astype(float).tolist() if is_number else None
        is_bold = table.frame[table.bold[name]].eq(True).tolist() if name in table.bold else [False] * len(frame)
        columns.append(Column(name, heading, list(map(as_text, values.tolist())), spans, numbers, is_bold))
    return columns
