"""Tables for the booktabs package, in ASCII: pdfLaTeX stops at a character that it does not know."""

import math
import re
import textwrap
import unicodedata
from dataclasses import replace

import numpy as np

from encoder_probe.report.columns import Column, for_people
from encoder_probe.sections.section import Table

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"–": "--", "−": "$-$", "’": "'", "“": "``", "”": "''", "°": r"$^\circ$", "²": "$^2$", "×": r"$\times$"}
    | {"≥": r"$\geq$", "≈": r"$\approx$", "∞": r"$\infty$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)
# Unicode's combining marks, with their commands.
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)
_LETTERS = dict(zip("ßæÆœŒøØłŁı", ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"), strict=True))
_GREEK_WITHOUT_COMMANDS = "Alpha Beta Epsilon Zeta Eta Iota Kappa Mu Nu Omicron Rho Tau Chi omicron"
_LIKE_LATIN = dict(zip(_GREEK_WITHOUT_COMMANDS.split(), "ABEZHIKMNOPTXo", strict=True))
_WIDEST = 90  # characters, at 10 pt on a page with margins of an inch
_TALLEST = 40  # lines
_GAP = 3  # characters between two columns


def _character(character: str) -> str:
    """Write it with the commands of pdfLaTeX's default fonts, or as ? where those lack it."""
    if ord(character) in _LATEX or character.isascii():
        return character.translate(_LATEX)
    if command := _LETTERS.get(character):
        return f"{{\\{command}}}"
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, "")):
        name = greek[2].replace("LAMDA", "LAMBDA")
        command = name.lower() if greek[1] == "SMALL" else name.title()
        return _LIKE_LATIN.get(command, f"$\\{command}$")
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if not (letter.isascii() and marks):
        return "?"
    for mark in marks:
        if mark in _ACCENTS:  # one that the fonts lack is left off
            letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
    return letter


def _escaped(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _alignment(column: Column) -> str:
    return "r" if column.numbers else "l"


def _heading(column: Column) -> str:
    """Write the heading as a stack of short lines."""
    lines = textwrap.wrap(column.heading, 12, break_long_words=False)
    if any(column.intervals):
        lines.append("[95% interval]")
    joined = r" \\ ".join(map(_escaped, lines))
    if len(lines) > 1:
        return rf"\shortstack[{_alignment(column)}]{{{joined}}}"
    return joined


def _cells(column: Column, *, stacks_intervals: bool) -> list[str]:
    """Write the heading, and then the cells. An interval goes beside its value, or under it."""
    cells = [_heading(column)]
    for text, interval, is_bold in zip(column.texts, column.intervals, column.is_bold, strict=True):
        value = rf"\textbf{{{_escaped(text)}}}" if is_bold else _escaped(text)
        if stacks_intervals and interval:
            lines = rf"{value} \\ {{\scriptsize {_escaped(interval)}}}"
            cells.append(rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{lines}\end{{tabular}}")
        else:
            cells.append(f"{value} {_escaped(interval)}".strip())
    return cells


def _width(column: Column) -> int:
    """Count the characters that a column takes with each interval beside its value."""
    return _GAP + max(len(f"{text} {interval}") for text, interval in zip(column.texts, column.intervals, strict=True))


def to_latex(table: Table) -> list[str]:
    """Write a tabular for each page that the rows need. In a wide table, each interval goes under its value."""
    if table.printed is not None:
        table = replace(table, frame=table.printed)
    if table.frame.empty:
        return []
    columns = for_people(table)
    has_intervals = any(any(column.intervals) for column in columns)
    stacks_intervals = has_intervals and sum(map(_width, columns)) > _WIDEST
    cells = [_cells(column, stacks_intervals=stacks_intervals) for column in columns]
    headings, *rows = [" & ".join(row) + r" \\" for row in zip(*cells, strict=True)]

    lines_in_a_row = 2 if stacks_intervals else 1
    page_count = math.ceil(len(rows) * lines_in_a_row / _TALLEST)
    pages = np.array_split(np.array(rows, dtype=object), page_count)
    alignment = "".join(map(_alignment, columns))
    start = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", headings, r"\midrule"]
    end = [r"\bottomrule", r"\end{tabular}", ""]
    return ["\n".join([*start, *page, *end]) for page in pages]
