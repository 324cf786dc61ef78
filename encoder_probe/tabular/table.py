"""The one reader of users' tables. docs/tables.md says what it takes."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.tabular.numbers import BLANKS, MARKS, likely_mark, marks_that_fit, parse
from encoder_probe.tabular.rows import read_rows

_STATISTICS = r"means?|averages?|avg|totals?|sum|median|overall|sd|std|(st|std|standard)\W*dev(iation)?"
_SUMMARY = re.compile(rf"(grand |overall |sub-?)?({_STATISTICS})\W*", re.IGNORECASE)
_RULE = re.compile(r"[-–:=]+|```.*")  # Markdown's
_BRACKETED = r"[(\[].*[)\]]"
_UNIT_CELL = re.compile(rf"[%°]|(?!.[-+\d.,]+.$){_BRACKETED}|.0[-–]\d+.")  # (12.5) is an accountant's number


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
            say(f"{path}, line {line}: left out {start[:40]!r}, as a summary or a note.", error=True)
            del kept[line]
        if not kept:
            raise ProbeError(f"{path} has a header but no rows.")
        self._cells = pd.DataFrame.from_dict(kept, orient="index")

    def __len__(self) -> int:
        return len(self._cells)

    def error(self, line: object, why: str) -> ProbeError:
        return ProbeError(f"{self.path}, line {line}: {why}" + "." * (not why.endswith("?")))

    def refuse(self, wrong: ArrayLike, why: str) -> None:
        """The first row that is true anywhere in `wrong`, whose first axis runs over the rows."""
        if (rows := np.reshape(np.asarray(wrong), (len(self._cells), -1)).any(axis=1)).any():
            raise self.error(self._cells.index[rows.argmax()], why)

    def has(self, *names: str) -> bool:
        return _has(self.header, names)

    def _place(self, name: str, beside: int | None = None) -> int:
        """Of two columns with one heading, as with CIELAB's b and RGB's, the nearer to `beside`."""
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
        """The decimal mark that the table shows where it is plain, if that is always the same."""
        shown = {min(marks) for cell in set(self._cells.values.flat) if len(marks := marks_that_fit(cell)) == 1}
        return shown.pop() if len(shown) == 1 else None

    @cached_property
    def _hidden_rows(self) -> "pd.Series[bool]":
        """Two stray quotes make one cell of all the lines between them."""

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

    def numbers(self, *names: str) -> pd.DataFrame:
        """Columns that belong together, such as a colour's three."""
        places = zip(names, self._places(names), strict=True)
        return pd.DataFrame({name: self._column(place, blanks=False) for name, place in places})

    def other_numbers(self, *besides: str) -> pd.DataFrame:
        """Every other headed column, with NaN for blanks. One that is mostly text is left out."""
        columns: dict[str, pd.Series] = {}
        for place, name in enumerate(self.header):
            if not _key(name) or _has(besides, [name]) or name.startswith("Unnamed: "):  # pandas' index
                continue
            filled = [cell for cell in self._cells[place] if cell.lower() not in BLANKS]
            if 2 * sum(bool(marks_that_fit(cell)) for cell in filled) < len(filled):
                say(f"{self.path}: left out the column {name}, which holds text.", error=True)
            elif name.casefold() in map(str.casefold, columns):
                raise ProbeError(f"{self.path} has two columns called {name}.")
            else:
                columns[name] = self._column(place, blanks=True)
        return pd.DataFrame(columns, self._cells.index)
