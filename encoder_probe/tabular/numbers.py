"""Numbers with a decimal point or a decimal comma. One format holds for a whole column."""

import math
import re
import unicodedata
from collections.abc import Collection

MARKS = ".,"
BLANKS = ("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")


def _pattern(mark: str) -> re.Pattern[str]:
    thousands = f"[{MARKS.replace(mark, '')} '’]"
    return re.compile(rf"([-+]?)([1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d*)(?:[{mark}](\d*))?([eE][-+]?\d+)? ?(%?)")


_NUMBER = {mark: _pattern(mark) for mark in MARKS}


def parse(cell: str, mark: str) -> float:
    """NaN where the cell is no number with this decimal mark. A percentage is divided by 100."""
    match = _NUMBER[mark].fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-"))
    if not match or not (match[2] or match[3]):
        return math.nan
    sign, whole, fraction, exponent, percent = match.groups("")
    value = float(f"{sign}{''.join(filter(str.isdigit, whole))}.{fraction}{exponent}")
    return value / (100 if percent else 1) if math.isfinite(value) else math.nan


def marks_that_fit(cell: str) -> set[str]:
    return {mark for mark in MARKS if not math.isnan(parse(cell, mark))}


def likely_mark(cells: Collection[str], delimiter: str) -> str | None:
    """For a column that either mark would read, such as 2,328. None where it is ambiguous."""
    used = [mark for mark in MARKS if any(mark in cell for cell in cells)]
    if used == ["."] and delimiter != ";":
        return "."
    # Whole numbers in thousands would seldom all lie between 1,000 and 999,999.
    return used[0] if len(used) == 1 and delimiter != "," and all(used[0] in cell for cell in cells) else None
