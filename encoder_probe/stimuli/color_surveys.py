"""Reads a table of colours with people's answers, and finds which of its columns hold those."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from encoder_probe.color.spaces import in_gamut
from encoder_probe.errors import ProbeError
from encoder_probe.settings import as_path
from encoder_probe.stimuli.color_tables import NAME_COLUMNS, Colors, layouts, read_colors, ways_in
from encoder_probe.tabular.table import Table
from encoder_probe.wording import some_of

BASIC_TERMS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "grey", "white")

MOST_COLORS = 10_000
MOST_ROWS = 200_000
_OUTSIDE = "outside sRGB"
_CHANNELS = ("red", "green", "blue")
_TERM_COLUMNS = ("term", "response", "answer")
_COUNT_COLUMNS = ("count", "counts", "votes", "frequency", "freq")
_NO_SHARES = ("index", "no", "number", "n", "total", "sum", *_TERM_COLUMNS, *_COUNT_COLUMNS)
_NO_WORD = re.compile(r"[A-Za-z]\W*")  # a heading of one letter is a coordinate's
_ROUNDING = 0.06  # by which shares may miss their total
_WAY_OUT = "List the columns of people's answers in naming.shares, or set it to none"


def term_key(word: str) -> str:
    """Give the form in which words are compared."""
    return re.sub(r"\bgray\b", "grey", " ".join(unicodedata.normalize("NFC", word).casefold().split()))


@dataclass(frozen=True)
class ColorTable:
    """A table as it was read, row by row. Its `terms` are a column that gives each row's, if it has one.

    A study knows it by its `repr`.
    """

    srgb: tuple[tuple[float, ...], ...]
    names: tuple[str, ...]
    terms: tuple[str, ...] = ()
    numbers: tuple[tuple[str, tuple[float, ...]], ...] = ()  # the columns that may be shares, with their headings
    counts: tuple[float, ...] = field(default=(), repr=False)  # of the responses that each row stands for
    has_channel_words: bool = field(default=False, repr=False)  # whether red, green and blue are read as channels
    channel_fault: str = field(default="", repr=False)  # why they cannot be, where they are among the `numbers`

    @property
    def repeats_colors(self) -> bool:
        return len(set(self.srgb)) < len(self.srgb)


@cache
def xkcd() -> ColorTable:
    from matplotlib.colors import XKCD_COLORS, to_rgb

    names = tuple(sorted(name.removeprefix("xkcd:") for name in XKCD_COLORS))
    return ColorTable(tuple(to_rgb(f"xkcd:{name}") for name in names), names)


def _colors(table: Table) -> tuple[Colors, list[str], str]:
    """Give the colours, their headings, and the fault if red, green and blue disagree with another set of columns."""
    try:
        return *read_colors(table), ""
    except ProbeError as error:
        if _CHANNELS not in (ways := ways_in(table)) or len(ways) == 1:
            raise
        return *read_colors(table, without=_CHANNELS), str(error)


def _counts(table: Table, repeats_colors: bool) -> tuple[float, ...]:
    headings = [each for each in _COUNT_COLUMNS if table.has(each)]
    if len(headings) > 1:
        raise ProbeError(f"{table.path} has both {headings[0]} and {headings[1]}. Keep one column of counts.")
    if not headings and repeats_colors and table.has("n"):
        raise ProbeError(f"{table.path} has a column n. Call it count if it counts responses, and otherwise id.")
    if not headings:
        return ()
    counts = table.numbers(*headings, blanks=True).fillna(0).iloc[:, 0]
    table.refuse(counts < 0, "a count cannot be negative")
    return tuple(counts)


def read_color_table(value: object) -> ColorTable:
    table = Table(as_path(value), *layouts().values(), needs="one of: hex; r, g, b; L, a, b; L, C, h")
    if len(table) > MOST_ROWS:
        raise ValueError(f" has {len(table):,} rows, past the limit of {MOST_ROWS:,}. Sum them up in a count column.")
    if table.has(*"rgb") and table.units(*"rgb") == [""] * 3:  # surfaces that people named may lie outside sRGB
        levels = table.numbers(*"rgb")
        table.leave_out(((levels < -0.01) | (levels > 255.01)).any(axis=1), _OUTSIDE)
    colors, used, channel_fault = _colors(table)
    is_inside = in_gamut(colors.srgb[:, 0], 0.01)
    table.leave_out(~is_inside, _OUTSIDE)
    srgb = tuple(map(tuple, colors.srgb[is_inside, 0].clip(0, 1).round(9).tolist()))
    if (distinct := len(set(srgb))) > MOST_COLORS:
        raise ValueError(f" has {distinct:,} colours, past the limit of {MOST_COLORS:,}.")
    ways = [way for way in layouts() if table.has(*way) and not (channel_fault and way == _CHANNELS)]
    numbers = table.other_numbers(*NAME_COLUMNS, *_NO_SHARES, *(each for way in ways for each in way)).fillna(0)
    of_names = next((each for each in NAME_COLUMNS if table.has(each) and each not in (*used, "id")), None)
    of_terms = next((each for each in _TERM_COLUMNS if table.has(each)), None)
    return ColorTable(
        srgb,
        tuple(" ".join(name.split()) for name in table.text(of_names)) if of_names else ("",) * len(table),
        tuple(table.text(of_terms)) if of_terms else (),
        tuple((str(name), tuple(values)) for name, values in numbers.items()),
        _counts(table, distinct < len(srgb)) if of_names or of_terms else (),
        _CHANNELS in ways,
        channel_fault,
    )


def _adds_up(numbers: pd.DataFrame) -> bool:
    """Tell shares of 1 or of 100, or counts of one total. A row may be empty."""
    totals = numbers.sum(axis=1)
    totals = totals[totals != 0]
    if len(totals) < 2 or numbers.shape[1] < 2 or (numbers.nunique() > 1).sum() < 2:
        return False
    return any(np.allclose(totals, whole, rtol=_ROUNDING) for whole in (1, 100)) or np.allclose(totals, totals.max())


def _named_columns(numbers: pd.DataFrame, listed: Sequence[str]) -> pd.DataFrame:
    headings = {term_key(str(name)): name for name in numbers}
    if lacking := [name for name in listed if term_key(name) not in headings]:
        raise ProbeError(f"naming.shares lists {lacking[0]}, and naming.colors has no such column of answers.")
    return numbers[[headings[term_key(name)] for name in listed]]


def _evident_shares(table: ColorTable, numbers: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame:
    known = set(map(term_key, (*terms, *BASIC_TERMS)))
    of_terms = numbers[[name for name in numbers if term_key(str(name)) in known]]
    listed = some_of(list(numbers), 12)
    if table.has_channel_words and of_terms.shape[1]:
        raise ProbeError(f"In naming.colors, red, green and blue may be channels, or terms like {listed}. {_WAY_OUT}.")
    for columns in (numbers, of_terms):
        if _adds_up(columns):
            return columns
    if table.channel_fault and of_terms.shape[1] <= len(_CHANNELS):
        raise ProbeError(f"{table.channel_fault} If {listed} are people's answers, list them in naming.shares.")
    if of_terms.shape[1] < 2:
        return pd.DataFrame()
    if others := [name for name in numbers if name not in of_terms and not _NO_WORD.fullmatch(str(name))]:
        raise ProbeError(
            f"naming.colors does not show whether {some_of(others, 12)} also count people's answers. {_WAY_OUT}."
        )
    return of_terms


def shares_in(table: ColorTable, terms: Sequence[str], listed: Sequence[str] | None) -> pd.DataFrame:
    """Give the columns of people's answers, by row. It is empty where there are none."""
    numbers = pd.DataFrame(dict(table.numbers))
    shares = _evident_shares(table, numbers, terms) if listed is None else _named_columns(numbers, listed)
    if (shares < 0).any(axis=None):
        raise ProbeError("naming.colors has a share that is negative.")
    return pd.DataFrame() if shares.empty else shares
