"""Reads the numbers in cells, which may have a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Collection

DECIMAL_MARKS = ".,"


def _number_pattern(mark: str) -> re.Pattern[str]:
    other_mark = DECIMAL_MARKS.replace(mark, "")
    in_thousands = rf"[1-9]\d{{0,2}}(?:[{other_mark} '’]\d{{3}})+"
    return re.compile(
        r"(?P<sign>[-+]?)"
        rf"(?P<whole>{in_thousands}|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?"
        r"(?P<exponent>[eE][-+]?\d+)?"
        r" ?(?P<percent>%?)"
    )


_NUMBER = {mark: _number_pattern(mark) for mark in DECIMAL_MARKS}


def parse_number(cell: str, mark: str) -> float:
    """Read a cell with this decimal mark, or return NaN if it is not a number. A percentage is divided by 100."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    match = _NUMBER[mark].fullmatch(text)
    if not match:
        return math.nan
    sign, whole, fraction, exponent, percent = match.groups("")
    if not whole and not fraction:
        return math.nan
    digits = "".join(filter(str.isdigit, whole))
    value = float(f"{sign}{digits}.{fraction}{exponent}")
    if not math.isfinite(value):
        return math.nan
    return value / 100 if percent else value


def marks_that_fit(cell: str) -> set[str]:
    """Return the decimal marks with which the cell is a number."""
    return {mark for mark in DECIMAL_MARKS if not math.isnan(parse_number(cell, mark))}


def likely_mark(cells: Collection[str], delimiter: str) -> str | None:
    """Guess the decimal mark of a column that can be read with either, such as 2,328. Return None if it is unclear."""
    used_marks = [mark for mark in DECIMAL_MARKS if any(mark in cell for cell in cells)]
    if len(used_marks) != 1:
        return None
    (mark,) = used_marks
    if mark == "." and delimiter != ";":
        return mark
    # If it separated thousands, every number would lie between 1,000 and 999,999, which is rare.
    if delimiter != "," and all(mark in cell for cell in cells):
        return mark
    return None
