"""The one reader of users' tables. docs/reference/tables.md says what it takes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.tabular.numerals import DECIMAL_MARKS, likely_mark, marks_that_fit, parse_number
from encoder_probe.tabular.rows import Row, read_sheet
from encoder_probe.wording import count, some_of

BLANKS = ("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")

_STATISTICS = r"means?|averages?|avg|totals?|sum|median|overall|sd|std|(st|std|standard)\W*dev(iation)?"
_SUMMARY = re.compile(rf"(grand |overall |sub-?)?({_STATISTICS})\W*", re.IGNORECASE)
_MARKDOWN_RULE = re.compile(r"[-–:=]+|```.*")
_BRACKETED = r"[(\[].*[)\]]"
_UNIT_CELL = re.compile(
    r"[%°]"
    rf"|(?!.[-+\d.,]+.$){_BRACKETED}"  # anything in brackets but a number, since accountants write (12.5)
    r"|[(\[]0[-–]\d+[)\]]"  # a range, such as (0-255)
)


def _key(heading: str) -> str:
    """Strip a heading of case, punctuation, and a unit in brackets."""
    return re.sub(rf"(?<=.){_BRACKETED}$|[\W_]", "", heading.casefold())


def _keys(headings: Iterable[str]) -> set[str]:
    return {_key(heading) for heading in headings}


def _unit_in(heading: str) -> str:
    match = re.search(rf"(?<=.){_BRACKETED}$|[%°]", heading)
    return match[0] if match else ""


def _is_units_or_rule(cells: list[str]) -> bool:
    return all(_MARKDOWN_RULE.fullmatch(cell) or _UNIT_CELL.fullmatch(cell) for cell in cells if cell)


def _parse_column(cells: "pd.Series[str]", mark: str) -> "pd.Series[float]":
    numbers = {cell: parse_number(cell, mark) for cell in set(cells)}
    return cells.map(numbers).astype(float)


class Table:
    """A user's table. The columns that it returns are indexed by line number.

    Its header is the first row with all the columns of one of the `layouts`. `needs` describes those to the user.
    """

    def __init__(self, path: Path, *layouts: Sequence[str], needs: str = "") -> None:
        self.path = path
        layout_keys = [_keys(layout) for layout in layouts]

        def is_header(cells: list[str]) -> bool:
            keys = _keys(cells)
            return any(required <= keys for required in layout_keys)

        sheet = read_sheet(path, is_header)
        if sheet is None:
            needs = needs or f"the columns {', '.join(layouts[0])}"
            raise ProbeError(f"{path} needs a header row with {needs}.")
        self.titles = [" ".join(row.cells or ()) for row in sheet.titles]
        self.header = sheet.header
        self._delimiter = sheet.delimiter
        self._units = [_unit_in(heading) for heading in self.header]
        self._numeric = {row.line: row.numeric for row in sheet.body}
        rows = self._without_summaries(self._read_body(sheet.body))
        if not rows:
            raise ProbeError(f"{path} has a header but no rows.")
        self._cells = pd.DataFrame.from_dict(rows, orient="index")

    def _read_body(self, body: list[Row]) -> dict[int, list[str]]:
        """Return each line's cells, as many as the header has. A row of units is added to the columns' units."""
        width = len(self.header)
        rows = {}
        for line, cells, _ in body:
            if cells is None:
                raise self.error(line, 'a quote (") is not closed, or has text after it')
            if cells == self.header:
                continue
            if _is_units_or_rule(cells):
                self._add_units(cells[:width])
                continue
            if any(cells[width:]):
                raise self.error(line, "it has more cells than the header. Is a decimal comma unquoted?")
            padded = cells + [""] * width
            rows[line] = padded[:width]
        return rows

    def _add_units(self, cells: list[str]) -> None:
        for column, cell in enumerate(cells):
            if _UNIT_CELL.fullmatch(cell) and cell not in self._units[column]:
                self._units[column] += f" {cell}"

    def _without_summaries(self, rows: dict[int, list[str]]) -> dict[int, list[str]]:
        """Leave out summaries and notes, with a notice. If every row looks like one, they are the data."""
        first_cells = {}
        for line, cells in rows.items():
            first, *others = (cell for cell in cells if cell)
            is_note = len(self.header) > 1 and not others and " " in first
            if is_note or _SUMMARY.fullmatch(first):
                first_cells[line] = first
        if len(first_cells) == len(rows):
            return rows
        for line, first in first_cells.items():
            notice(f"{self.path}, line {line}: left out {first[:40]!r}, as a summary or a note.")
        return {line: cells for line, cells in rows.items() if line not in first_cells}

    def __len__(self) -> int:
        return len(self._cells)

    def error(self, line: object, why: str) -> ProbeError:
        full_stop = "" if why.endswith("?") else "."
        return ProbeError(f"{self.path}, line {line}: {why}{full_stop}")

    def refuse(self, wrong: ArrayLike, why: str) -> None:
        """Refuse the first row that is true anywhere in `wrong`, whose first axis runs over the rows."""
        is_wrong = np.asarray(wrong).reshape(len(self._cells), -1).any(axis=1)
        if is_wrong.any():
            raise self.error(self._cells.index[is_wrong.argmax()], why)

    def leave_out(self, unwanted: ArrayLike, why: str) -> None:
        """Drop the rows that are true in `unwanted`, with a notice.

        If half of them or more are, the table has probably been misread, so it is refused.
        """
        is_unwanted = np.asarray(unwanted, dtype=bool)
        dropped = int(is_unwanted.sum())
        if 2 * dropped >= len(is_unwanted):
            self.refuse(is_unwanted, f"this row is {why}, as half of them or more are")
        if dropped:
            lines = some_of(self._cells.index[is_unwanted].tolist(), 5)
            notice(f"{self.path}: left out {count(dropped, 'row')} as {why} (lines: {lines}).")
            self._cells = self._cells[~is_unwanted]
            self.__dict__.pop("_hides_rows", None)  # it was cached for the old rows

    def has(self, *names: str) -> bool:
        return _keys(names) <= _keys(self.header)

    def _column_of(self, name: str, beside: int | None = None) -> int:
        """Find a column's number. If two share a heading, as CIELAB's b and RGB's do, take the nearer to `beside`."""
        columns = [column for column, heading in enumerate(self.header) if _key(heading) == _key(name)]
        if beside is not None and len(columns) > 1:
            least_distance = min(abs(column - beside) for column in columns)
            columns = [column for column in columns if abs(column - beside) == least_distance]
        if len(columns) > 1:
            raise ProbeError(f"{self.path} has two columns called {name}.")
        return columns[0]

    def _columns_of(self, names: Sequence[str]) -> list[int]:
        columns = []
        previous = None
        for name in names:
            previous = self._column_of(name, beside=previous)
            columns.append(previous)
        return columns

    def units(self, *names: str) -> list[str]:
        """Return the units that these columns' headings, or a row of units, state. Each may be empty."""
        units = [self._units[column].strip() for column in self._columns_of(names)]
        return [re.sub(r"^[(\[]|[)\]]$", "", unit) for unit in units]

    def headings(self, *names: str) -> list[str]:
        """Return these columns' headings as the file spells them."""
        return [self.header[column] for column in self._columns_of(names)]

    def has_percent_signs(self, *names: str) -> list[bool]:
        return [bool(self._cells[column].str.endswith("%").any()) for column in self._columns_of(names)]

    def holds_numbers(self, name: str) -> "pd.Series[bool]":
        """Tell which cells of a column a workbook stores as numbers, whatever was typed into them."""
        column = self._column_of(name)
        return pd.Series([column in self._numeric[line] for line in self._cells.index], self._cells.index)

    def text(self, name: str) -> "pd.Series[str]":
        return self._cells[self._column_of(name)].str.normalize("NFC")

    @cached_property
    def _mark_elsewhere(self) -> str | None:
        """Return the decimal mark of the cells that can be read in only one way, if they all have the same."""
        certain_marks: set[str] = set()
        for cell in set(self._cells.values.flat):
            marks = marks_that_fit(cell)
            if len(marks) == 1:
                certain_marks |= marks
        return certain_marks.pop() if len(certain_marks) == 1 else None

    @cached_property
    def _hides_rows(self) -> "pd.Series[bool]":
        """Tell which rows have a cell that has swallowed other rows, because of two stray quotes."""
        delimiters_in_a_row = len(self.header) - 1
        if not self._delimiter or not delimiters_in_a_row:
            return pd.Series(False, self._cells.index)

        def holds_a_row(cell: str) -> bool:
            later_lines = cell.split("\n")[1:]
            return any(
                re.search(r"\d", line) and line.count(self._delimiter) == delimiters_in_a_row for line in later_lines
            )

        return self._cells.map(holds_a_row).any(axis=1)

    def _decimal_mark(self, name: str, cells: "pd.Series[str]", by_mark: Mapping[str, "pd.Series[float]"]) -> str:
        """Choose a column's decimal mark. `by_mark` has its cells as each mark reads them."""
        fitting = [mark for mark in DECIMAL_MARKS if by_mark[mark].notna().all()]
        if not fitting:
            line = max(by_mark[mark].isna().idxmax() for mark in DECIMAL_MARKS)
            raise self.error(line, f"{name} has both decimal points and decimal commas. Write them all alike")
        differs = by_mark["."] != by_mark[","]
        if len(fitting) == 1 or not differs.any():
            return fitting[0]
        mark = self._mark_elsewhere or likely_mark(cells, self._delimiter)
        if mark is None:
            line = differs.idxmax()
            raise self.error(line, f"{name} {cells[line]!r} is ambiguous: it may have decimals or thousands")
        return mark

    def _numbers_in(self, column: int, *, blanks: bool) -> "pd.Series[float]":
        self.refuse(self._hides_rows, 'a quote (") opens here, and takes in the next rows')
        name = self.header[column]
        cells = self._cells[column]
        if blanks:
            cells = cells[~cells.str.lower().isin(BLANKS)]
        by_mark = {mark: _parse_column(cells, mark) for mark in DECIMAL_MARKS}
        is_text = by_mark["."].isna() & by_mark[","].isna()
        if is_text.any():
            line = is_text.idxmax()
            raise self.error(line, f"{name} {cells[line]!r} is not a number")
        is_percentage = cells.str.endswith("%")
        if is_percentage.nunique() > 1:
            raise self.error((~is_percentage).idxmax(), f"{name} has values with and without %. Write them all alike")
        mark = self._decimal_mark(name, cells, by_mark)
        return by_mark[mark].reindex(self._cells.index)

    def numbers(self, *names: str, blanks: bool = False) -> pd.DataFrame:
        """Read columns that belong together, such as a colour's three. With `blanks`, an empty cell is NaN."""
        columns = zip(names, self._columns_of(names), strict=True)
        return pd.DataFrame({name: self._numbers_in(column, blanks=blanks) for name, column in columns})

    def _is_mostly_text(self, column: int) -> bool:
        filled = [cell for cell in self._cells[column] if cell.lower() not in BLANKS]
        numeric = [cell for cell in filled if marks_that_fit(cell)]
        return 2 * len(numeric) < len(filled)

    def other_numbers(self, *besides: str) -> pd.DataFrame:
        """Read all the other columns that have headings, with NaN for blanks. One that is mostly text is left out."""
        excluded = _keys(besides)
        numbers: dict[str, pd.Series] = {}
        for column, name in enumerate(self.header):
            is_pandas_index = name.startswith("Unnamed: ")
            if not _key(name) or _key(name) in excluded or is_pandas_index:
                continue
            if self._is_mostly_text(column):
                notice(f"{self.path}: left out the column {name}, which holds text.")
            elif name.casefold() in map(str.casefold, numbers):
                raise ProbeError(f"{self.path} has two columns called {name}.")
            else:
                numbers[name] = self._numbers_in(column, blanks=True)
        return pd.DataFrame(numbers, self._cells.index)
