"""CSV that a spreadsheet opens safely, whatever text a model or a user has put into it."""

import re

import pandas as pd

_LONGEST_CELL = 30_000  # Excel splits a row at 32,767
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")  # control characters and lone surrogates
_FORMULA_STARTS = ("=", "+", "-", "@")


def _as_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = re.sub(r"\r\n?", "\n", value)
    text = _UNPRINTABLE.sub("\ufffd", text)
    if len(text.encode("utf-16")) > 2 * _LONGEST_CELL:  # Excel counts an emoji twice
        end_length = _LONGEST_CELL // 4
        text = f"{text[:end_length]} […] {text[-end_length:]}"
    if text.lstrip().startswith(_FORMULA_STARTS):
        return f"'{text}"
    return text


def to_csv(table: pd.DataFrame) -> str:
    """Write CSV. Text that would run as a formula gets a leading apostrophe, and a very long one loses its middle."""
    return table.map(_as_cell).rename(columns=_as_cell).to_csv(index=False, lineterminator="\n")
