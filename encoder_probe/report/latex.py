"""Tables for the booktabs package, in ASCII: pdfLaTeX stops at a character that it does not know."""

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
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)
_LETTERS = dict(zip("ßæÆœŒøØłŁı", ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"), strict=True))
_GREEK_WITHOUT_COMMANDS = "Alpha Beta Epsilon Zeta Eta Iota Kappa Mu Nu Omicron Rho Tau Chi omicron"
_LIKE_LATIN = dict(zip(_GREEK_WITHOUT_COMMANDS.split(), "ABEZHIKMNOPTXo", strict=True))
_WIDEST = 90  # characters, at 10 pt on a page with margins of an inch
_TALLEST = 40  # lines
_GAP = 3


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
    for mark in filter(_ACCENTS.__contains__, marks):  # one that the fonts lack is left off
        letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
    return letter


def _escaped(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _stacked(lines: list[str], column: Column) -> str:
    joined = r" \\ ".join(lines := list(filter(None, lines)))
    return rf"\shortstack[{'r' if column.numbers else 'l'}]{{{joined}}}" if len(lines) > 1 else joined


def _cells(column: Column, *, is_wide: bool) -> list[str]:
    """Give its heading, and then its cells. In a wide table an interval goes under its value."""
    lines = textwrap.wrap(column.heading, 12, break_long_words=False) + ["[95% interval]"] * any(column.intervals)
    cells = [_stacked(list(map(_escaped, lines)), column)]
    for text, span, is_bold in zip(column.texts, column.intervals, column.is_bold, strict=True):
        value = rf"\textbf{{{_escaped(text)}}}" if is_bold else _escaped(text)
        if is_wide and span:
            cells.append(
                rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value} \\ {{\scriptsize {_escaped(span)}}}\end{{tabular}}"
            )
        else:
            cells.append(f"{value} {_escaped(span)}".strip())
    return cells


def _width(column: Column) -> int:
    return _GAP + max(len(f"{text} {span}") for text, span in zip(column.texts, column.intervals, strict=True))


def to_latex(table: Table) -> list[str]:
    """Write a tabular for each page that the rows need."""
    table = table if table.printed is None else replace(table, frame=table.printed)
    if table.frame.empty:
        return []
    columns = for_people(table)
    is_wide = sum(map(_width, columns)) > _WIDEST and any(any(each.intervals) for each in columns)
    cells = [_cells(column, is_wide=is_wide) for column in columns]
    head, *rows = (" & ".join(row) + r" \\" for row in zip(*cells, strict=True))
    alignment = "".join("r" if column.numbers else "l" for column in columns)
    start = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule"]
    pages = np.array_split(np.array(rows, dtype=object), -(-len(rows) * (1 + is_wide) // _TALLEST))
    return ["\n".join([*start, *page, r"\bottomrule", r"\end{tabular}", ""]) for page in pages]
