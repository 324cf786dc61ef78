"""The one reader of users' tables. docs/reference/tables.md says what it takes."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit
from numpy.typing import ArrayLike

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError, describe
from encoder_probe.wording import count, some_of

MARKS = ".,"
BLANKS = ("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LONGEST_CELL = 2**31 - 1

_STATISTICS = r"means?|averages?|avg|totals?|sum|median|overall|sd|std|(st|std|standard)\W*dev(iation)?"
_SUMMARY = re.compile(rf"(grand |overall |sub-?)?({_STATISTICS})\W*", re.IGNORECASE)
_RULE = re.compile(r"[-–:=]+|```.*")  # Markdown's
_BRACKETED = r"[(\[].*[)\]]"
_UNIT_CELL = re.compile(rf"[%°]|(?!.[-+\d.,]+.$){_BRACKETED}|.0[-–]\d+.")  # (12.5) is an accountant's number


def _pattern(mark: str) -> re.Pattern[str]:
    thousands = f"[{MARKS.replace(mark, '')} '’]"
    return re.compile(rf"([-+]?)([1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d*)(?:[{mark}](\d*))?([eE][-+]?\d+)? ?(%?)")


_NUMBER = {mark: _pattern(mark) for mark in MARKS}


def parse(cell: str, mark: str) -> float:
    """Read numbers, with NaN where a cell is none with this decimal mark. A percentage is divided by 100."""
    match = _NUMBER[mark].fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-"))
    if not match or not (match[2] or match[3]):
        return math.nan
    sign, whole, fraction, exponent, percent = match.groups("")
    value = float(f"{sign}{''.join(filter(str.isdigit, whole))}.{fraction}{exponent}")
    return value / (100 if percent else 1) if math.isfinite(value) else math.nan


def marks_that_fit(cell: str) -> set[str]:
    return {mark for mark in MARKS if not math.isnan(parse(cell, mark))}


def likely_mark(cells: Collection[str], delimiter: str) -> str | None:
    """Guess the mark of a column that either would read, such as 2,328. Give None where it is ambiguous."""
    used = [mark for mark in MARKS if any(mark in cell for cell in cells)]
    if used == ["."] and delimiter != ";":
        return "."
    # Whole numbers in thousands would seldom all lie between 1,000 and 999,999.
    return used[0] if len(used) == 1 and delimiter != "," and all(used[0] in cell for cell in cells) else None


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


def _key(heading: str) -> str:
    """Strip a heading of case, punctuation, and a unit in brackets."""
    return re.sub(rf"(?<=.){_BRACKETED}$|[\W_]", "", heading.casefold())


def _unit(heading: str) -> str:
    found = re.search(rf"(?<=.){_BRACKETED}$|[%°]", heading)
    return found[0] if found else ""


def _has(header: Iterable[str], names: Iterable[str]) -> bool:
    return set(map(_key, names)) <= set(map(_key, header))


class Table:
    """Its header is the first row with all the columns of one of the `layouts`. `needs` says that in words.

    What it gives is indexed by line number.
    """

    def __init__(self, path: Path, *layouts: Sequence[str], needs: str = "") -> None:
        self.path = path
        wanted = [set(map(_key, layout)) for layout in layouts]
        self._delimiter, titles, rows = read_rows(path, lambda row: any(map(set(map(_key, row)).issuperset, wanted)))
        if not rows:
            raise ProbeError(f"{path} needs a header row with {needs or 'the columns ' + ', '.join(layouts[0])}.")
        self.titles = [" ".join(row.cells or ()) for row in titles]
        self.header = rows[0].cells or []
        self._units = list(map(_unit, self.header))
        self._numeric = {row.line: row.numeric for row in rows}
        kept, left_out = {}, {}
        for line, cells, _ in rows[1:]:
            if cells is None:
                raise self.error(line, 'a quote (") is not closed, or has text after it')
            filled = list(filter(None, cells))
            if cells == self.header:
                continue
            if all(_RULE.fullmatch(cell) or _UNIT_CELL.fullmatch(cell) for cell in filled):
                for place, cell in enumerate(cells[: len(self.header)]):
                    if _UNIT_CELL.fullmatch(cell) and cell not in self._units[place]:
                        self._units[place] += f" {cell}"
                continue
            if any(cells[len(self.header) :]):
                raise self.error(line, "it has more cells than the header. Is a decimal comma unquoted?")
            is_note = len(filled) == 1 < len(self.header) and " " in filled[0]
            if is_note or _SUMMARY.fullmatch(filled[0]):
                left_out[line] = filled[0]
            kept[line] = (cells + [""] * len(self.header))[: len(self.header)]
        for line, start in left_out.items() if len(left_out) < len(kept) else ():  # or else they are the data
            notice(f"{path}, line {line}: left out {start[:40]!r}, as a summary or a note.")
            del kept[line]
        if not kept:
            raise ProbeError(f"{path} has a header but no rows.")
        self._cells = pd.DataFrame.from_dict(kept, orient="index")

    def __len__(self) -> int:
        return len(self._cells)

    def error(self, line: object, why: str) -> ProbeError:
        return ProbeError(f"{self.path}, line {line}: {why}" + ("" if why.endswith("?") else "."))

    def refuse(self, wrong: ArrayLike, why: str) -> None:
        """Refuse the first row that is true anywhere in `wrong`, whose first axis runs over the rows."""
        if (rows := np.reshape(np.asarray(wrong), (len(self._cells), -1)).any(axis=1)).any():
            raise self.error(self._cells.index[rows.argmax()], why)

    def leave_out(self, unwanted: ArrayLike, why: str) -> None:
        """Drop the rows that are true in `unwanted`, with a notice. If most are, the table is more likely misread."""
        rows = np.asarray(unwanted, dtype=bool)
        if 2 * rows.sum() >= len(rows):
            self.refuse(rows, f"this row is {why}, as half of them or more are")
        if rows.any():
            lines = some_of(self._cells.index[rows].tolist(), 5)
            notice(f"{self.path}: left out {count(int(rows.sum()), 'row')} as {why} (lines: {lines}).")
            self._cells = self._cells[~rows]
            self.__dict__.pop("_hidden_rows", None)

    def has(self, *names: str) -> bool:
        return _has(self.header, names)

    def _place(self, name: str, beside: int | None = None) -> int:
        """Choose the nearer to `beside` of two columns with one heading, as with CIELAB's b and RGB's."""
        places = [place for place, heading in enumerate(self.header) if _key(heading) == _key(name)]
        away = {place: 0 if beside is None else abs(place - beside) for place in places}
        nearest = [place for place in places if away[place] == min(away.values())]
        if len(nearest) > 1:
            raise ProbeError(f"{self.path} has two columns called {name}.")
        return nearest[0]

    def _places(self, names: Sequence[str]) -> list[int]:
        places: list[int] = []
        for name in names:
            places.append(self._place(name, places[-1] if places else None))
        return places

    def units(self, *names: str) -> list[str]:
        """Return what the headings of these columns, or a row of units, state. Each may be empty."""
        return [re.sub(r"^[(\[]|[)\]]$", "", self._units[place].strip()) for place in self._places(names)]

    def headings(self, *names: str) -> list[str]:
        """Give them as they are written."""
        return [self.header[place] for place in self._places(names)]

    def has_percent_signs(self, *names: str) -> list[bool]:
        return [bool(self._cells[place].str.endswith("%").any()) for place in self._places(names)]

    def holds_numbers(self, name: str) -> "pd.Series[bool]":
        """Tell which cells of a workbook's column are numbers, whatever was typed into them."""
        place = self._place(name)
        return pd.Series([place in self._numeric[line] for line in self._cells.index], self._cells.index)

    def text(self, name: str) -> "pd.Series[str]":
        return self._cells[self._place(name)].str.normalize("NFC")

    @cached_property
    def _mark_elsewhere(self) -> str | None:
        """Find the decimal mark that the table shows where it is plain, if that is always the same."""
        shown = {min(marks) for cell in set(self._cells.values.flat) if len(marks := marks_that_fit(cell)) == 1}
        return shown.pop() if len(shown) == 1 else None

    @cached_property
    def _hidden_rows(self) -> "pd.Series[bool]":
        """Look for rows that two stray quotes have made into one cell."""

        def hides_rows(cell: str) -> bool:
            later = (line for line in cell.split("\n")[1:] if re.search(r"\d", line))
            return any(line.count(self._delimiter) == len(self.header) - 1 > 0 for line in later)

        return self._cells.map(hides_rows).any(axis=1) & bool(self._delimiter)

    def _column(self, place: int, *, blanks: bool) -> "pd.Series[float]":
        self.refuse(self._hidden_rows, 'a quote (") opens here, and takes in the next rows')
        name, cells = self.header[place], self._cells[place]
        cells = cells[~cells.str.lower().isin(BLANKS)] if blanks else cells
        read = {mark: cells.map({cell: parse(cell, mark) for cell in set(cells)}).astype(float) for mark in MARKS}
        if (wrong := read["."].isna() & read[","].isna()).any():
            raise self.error(line := wrong.idxmax(), f"{name} {cells[line]!r} is not a number")
        if (percent := cells.str.endswith("%")).nunique() > 1:
            raise self.error((~percent).idxmax(), f"{name} has values with and without %. Write them all alike")
        fitting = [mark for mark in MARKS if read[mark].notna().all()]
        if not fitting:
            line = max(read[mark].isna().idxmax() for mark in MARKS)
            raise self.error(line, f"{name} has both decimal points and decimal commas. Write them all alike")
        mark: str | None = fitting[0]
        if len(fitting) > 1 and (differ := read["."] != read[","]).any():
            mark = self._mark_elsewhere or likely_mark(cells, self._delimiter)
            if mark is None:
                line = differ.idxmax()
                raise self.error(line, f"{name} {cells[line]!r} is ambiguous: it may have decimals or thousands")
        return read[mark or "."].reindex(self._cells.index)

    def numbers(self, *names: str, blanks: bool = False) -> pd.DataFrame:
        """Read columns that belong together, such as a colour's three. With `blanks`, an empty cell is NaN."""
        places = zip(names, self._places(names), strict=True)
        return pd.DataFrame({name: self._column(place, blanks=blanks) for name, place in places})

    def other_numbers(self, *besides: str) -> pd.DataFrame:
        """Read every other headed column, with NaN for blanks. One that is mostly text is left out."""
        columns: dict[str, pd.Series] = {}
        for place, name in enumerate(self.header):
            if not _key(name) or _has(besides, [name]) or name.startswith("Unnamed: "):  # pandas' index
                continue
            filled = [cell for cell in self._cells[place] if cell.lower() not in BLANKS]
            if 2 * sum(bool(marks_that_fit(cell)) for cell in filled) < len(filled):
                notice(f"{self.path}: left out the column {name}, which holds text.")
            elif name.casefold() in map(str.casefold, columns):
                raise ProbeError(f"{self.path} has two columns called {name}.")
            else:
                columns[name] = self._column(place, blanks=True)
        return pd.DataFrame(columns, self._cells.index)
