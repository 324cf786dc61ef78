"""Splits a text file or a workbook into rows of cells, and finds the header among them."""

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
_DELIMITERS = ",;\t|"  # in the order in which they are tried
_LONGEST_CELL = 2**31 - 1

HeaderTest = Callable[[list[str]], bool]  # tells whether a row's cells are the header


class Row(NamedTuple):
    line: int  # on which it starts
    cells: list[str] | None  # None if its quotes do not match
    numeric: frozenset[int] = frozenset()  # in a workbook, the columns whose cells are stored as numbers


class Sheet(NamedTuple):
    """A table's rows, without the empty ones."""

    delimiter: str  # empty for a workbook
    titles: list[Row]  # above the header
    header: list[str]
    body: list[Row]


def read_text(path: Path) -> str:
    try:
        decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    except OSError as error:
        raise ProbeError(f"Cannot read {path}: {error.strerror}.") from error
    return decoded.unicode_markup or ""


def _split_at_header(rows: Iterable[Row], is_header: HeaderTest, delimiter: str = "") -> Sheet | None:
    filled = [row for row in rows if row.cells is None or any(row.cells)]
    for index, row in enumerate(filled):
        if row.cells and is_header(row.cells):
            return Sheet(delimiter, titles=filled[:index], header=row.cells, body=filled[index + 1 :])
    return None


def _text_rows(text: str, delimiter: str) -> Iterator[Row]:
    # A strict reader refuses spaces after a closing quote.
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


def _read_delimited(path: Path, is_header: HeaderTest) -> Sheet | None:
    text = read_text(path)
    previous_limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        for delimiter in _DELIMITERS:
            rows = _text_rows(text, delimiter)
            if sheet := _split_at_header(rows, is_header, delimiter):
                return sheet
    finally:
        csv.field_size_limit(previous_limit)
    return None


def _workbook_rows(frame: pd.DataFrame) -> Iterator[Row]:
    for line, cells in enumerate(frame.values.tolist(), 1):
        numeric = frozenset(column for column, cell in enumerate(cells) if isinstance(cell, int | float))
        yield Row(line, [str(cell).strip() for cell in cells], numeric)


def _read_workbook(path: Path, is_header: HeaderTest) -> Sheet | None:
    try:
        frames = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except Exception as error:  # each format has errors of its own
        raise ProbeError(f"{path} cannot be read as a workbook ({describe(error)}).") from error
    sheets = {}
    for name, frame in frames.items():
        if sheet := _split_at_header(_workbook_rows(frame), is_header):
            sheets[name] = sheet
    if len(sheets) > 1:
        raise ProbeError(f"{path} has such a table in several sheets: {', '.join(sheets)}. Keep one.")
    return next(iter(sheets.values()), None)


def read_sheet(path: Path, is_header: HeaderTest) -> Sheet | None:
    """Read the table in a file. Return None if no row is its header."""
    if path.suffix.lower() in _WORKBOOKS:
        return _read_workbook(path, is_header)
    return _read_delimited(path, is_header)
