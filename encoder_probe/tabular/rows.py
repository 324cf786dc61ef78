"""From a text file or a workbook to its header and rows, as text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from bs4 import UnicodeDammit

from encoder_probe.errors import ProbeError, describe

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LONGEST_CELL = 2**31 - 1


class Row(NamedTuple):
    line: int  # its first
    cells: list[str] | None  # None where its quotes do not match


def read_text(path: Path) -> str:
    try:
        return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    except OSError as error:
        raise ProbeError(f"Cannot read {path}: {error.strerror}.") from error


def _split(text: str, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    unpadded = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)
    reader = csv.reader(io.StringIO(unpadded, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            yield Row(line, [cell.strip() for cell in next(reader)])
        except csv.Error:
            yield Row(line, None)
        except StopIteration:
            return


def _from_header(rows: Iterable[Row], is_header: Callable[[list[str]], bool]) -> list[Row]:
    kept = [row for row in rows if row.cells is None or any(row.cells)]
    return next((kept[place:] for place, row in enumerate(kept) if row.cells and is_header(row.cells)), [])


def _sheets(path: Path) -> dict[str, list[Row]]:
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine")
    except Exception as error:  # each format has errors of its own
        raise ProbeError(f"{path} cannot be read as a workbook ({describe(error)}).") from error
    return {
        name: [Row(line, [cell.strip() for cell in cells]) for line, cells in enumerate(sheet.values.tolist(), 1)]
        for name, sheet in sheets.items()
    }


def read_rows(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[str, list[Row]]:
    """The delimiter, which is empty for a workbook, and the rows from the header on. Without a header, no rows."""
    if path.suffix.lower() in _WORKBOOKS:
        found = {name: table for name, rows in _sheets(path).items() if (table := _from_header(rows, is_header))}
        if len(found) > 1:
            raise ProbeError(f"{path} has such a table in several sheets: {', '.join(found)}. Keep one.")
        return "", next(iter(found.values()), [])
    text = read_text(path)
    return next(((each, rows) for each in ",;\t|" if (rows := _from_header(_split(text, each), is_header))), ("", []))
