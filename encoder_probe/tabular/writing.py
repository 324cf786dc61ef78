"""CSV that a spreadsheet opens safely, whatever text a model or a user has put into it."""

import re

import pandas as pd

_LONGEST_CELL = 30_000  # Excel splits a row at 32,767


def _as_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]", "\ufffd", re.sub(r"\r\n?", "\n", value))
    if len(text.encode("utf-16")) > 2 * _LONGEST_CELL:  # Excel counts an emoji twice
        text = f"{text[: _LONGEST_CELL // 4]} […] {text[-_LONGEST_CELL // 4 :]}"
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_csv(table: pd.DataFrame) -> str:
    """Write CSV. Text that would run as a formula gets a leading apostrophe, and a very long one loses its middle."""
    return table.map(_as_cell).rename(columns=_as_cell).to_csv(index=False, lineterminator="\n")
