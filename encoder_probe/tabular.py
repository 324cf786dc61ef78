"""CSV files as people and spreadsheets really save them, and as spreadsheets can safely open them."""

import codecs
import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from encoder_probe.errors import ProbeError

_BLANKS = ("", "-", "–", "—", "na", "n/a", "#n/a", "nan")


class NoSuchColumns(ProbeError):
    pass


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a mark, or else Windows-1252."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ProbeError(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith(b"PK\x03\x04"):
        raise ProbeError(f"{path} is a workbook or an archive. Save it as text (CSV).")
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def _number(cell: str, delimiter: str) -> float:
    text = cell.replace("−", "-").removesuffix("%").strip()
    if delimiter != ";" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise ValueError("is ambiguous: its comma may mark decimals or thousands")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("is not a number")
    return value / 100 if cell.endswith("%") else value


def _find_header(path: Path, wanted: list[str]) -> tuple[str, list[tuple[int, list[str]]]]:
    """The delimiter, and the numbered non-empty rows from the header on."""
    content = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(content, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
        except csv.Error:
            continue
        for start, (_, row) in enumerate(rows):
            if set(map(_key, wanted)) <= set(map(_key, row)):
                return delimiter, rows[start:]
    raise NoSuchColumns(f"{path} has no header row with the columns {', '.join(wanted)}.")


def read_table(
    path: Path, *, text: Sequence[str] = (), numbers: Sequence[str] = (), other_numbers: bool = False
) -> pd.DataFrame:
    """The named columns, indexed by line number. Case, order, title rows and empty rows do not matter.

    `other_numbers` adds every other headed column, as numbers that may be blank.
    """
    wanted = [*text, *numbers]
    delimiter, ((_, header), *rows) = _find_header(path, wanted)
    keys = [_key(heading) for heading in header]
    others = [name for name in header if other_numbers and _key(name) not in ("", *map(_key, wanted))]
    if twice := [name for name in (*wanted, *others) if keys.count(_key(name)) > 1]:
        raise ProbeError(f"{path} has two columns called {twice[0]}.")
    table: dict[int, dict[str, object]] = {}
    for line, row in rows:
        if row == header:
            continue
        if any(row[len(header) :]):
            raise ProbeError(f"{path}, line {line}, has more cells than the header. Is a decimal comma unquoted?")
        cells = dict(zip(keys, row, strict=False))
        table[line] = {name: cells.get(_key(name), "") for name in text}
        for name in (*numbers, *others):
            cell = cells.get(_key(name), "")
            try:
                table[line][name] = math.nan if name in others and cell.lower() in _BLANKS else _number(cell, delimiter)
            except ValueError as error:
                raise ProbeError(f"{path}, line {line}: {name} {cell!r} {error}.") from None
    if not table:
        raise ProbeError(f"{path} has a header but no rows.")
    return pd.DataFrame.from_dict(table, orient="index")


def to_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def escape_formula(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    return table.map(escape_formula).rename(columns=escape_formula).to_csv(index=False, lineterminator="\n")
