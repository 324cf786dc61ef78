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
    numeric: frozenset[int] = frozenset()  # the places of a workbook's cells that hold numbers, and not text


def read_text(path: Path) -> str:
    try:
        return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    except OSError as error:
        raise ProbeError(f"Cannot read {path}: {error.strerror}.") from error


def _split(text: str, delimiter: str) -> Iterator[Row]:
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


def _at_header(rows: Iterable[Row], is_header: Callable[[list[str]], bool]) -> tuple[list[Row], list[Row]] | None:
    """Split the rows that are not empty into those above the header and the rest."""
    kept = [row for row in rows if row.cells is None or any(row.cells)]
    place = next((place for place, row in enumerate(kept) if row.cells and is_header(row.cells)), None)
    return None if place is None else (kept[:place], kept[place:])


def _sheet_row(line: int, cells: list[object]) -> Row:
    numeric = frozenset(place for place, cell in enumerate(cells) if isinstance(cell, int | float))
    return Row(line, [str(cell).strip() for cell in cells], numeric)


def _sheets(path: Path) -> dict[str, list[Row]]:
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except Exception as error:  # each format has errors of its own
        raise ProbeError(f"{path} cannot be read as a workbook ({describe(error)}).") from error
    return {
        name: [_sheet_row(line, cells) for line, cells in enumerate(sheet.values.tolist(), 1)]
        for name, sheet in sheets.items()
    }


def read_rows(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[str, list[Row], list[Row]]:
    """Return the delimiter (empty for a workbook), the rows above the header, and the rows from the header on."""
    if path.suffix.lower() in _WORKBOOKS:
        found = {name: parts for name, rows in _sheets(path).items() if (parts := _at_header(rows, is_header))}
        if len(found) > 1:
            raise ProbeError(f"{path} has such a table in several sheets: {', '.join(found)}. Keep one.")
        return "", *next(iter(found.values()), ([], []))
    text = read_text(path)
    callers_limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        for delimiter in ",;\t|":
            if parts := _at_header(_split(text, delimiter), is_header):
                return delimiter, *parts
    finally:
        csv.field_size_limit(callers_limit)
    return "", [], []
