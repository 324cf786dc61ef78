"""Reads a table of colours with people's answers, and finds which of its columns hold those."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

import numpy as np
import pandas as pd

from encoder_probe.color.spaces import in_gamut
from encoder_probe.errors import ProbeError
from encoder_probe.settings import as_path
from encoder_probe.stimuli.color_tables import NAME_COLUMNS, Colors, Notation, layouts, notations_in, read_colors
from encoder_probe.tabular.table import Table
from encoder_probe.wording import some_of

BASIC_TERMS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "grey", "white")

MOST_COLORS = 10_000
MOST_ROWS = 200_000
_OUTSIDE = "outside sRGB"
_CHANNELS = ("red", "green", "blue")
_TERM_COLUMNS = ("term", "response", "answer")
_COUNT_COLUMNS = ("count", "counts", "votes", "frequency", "freq")
_NEVER_SHARES = ("index", "no", "number", "n", "total", "sum", *_TERM_COLUMNS, *_COUNT_COLUMNS)
_COORDINATE = re.compile(r"[A-Za-z]\W*")  # a heading of one letter, such as x or L*
_ROUNDING = 0.06  # by which shares may miss their total
_ADVICE = "List the columns of people's answers in naming.shares, or set it to none"


def term_key(word: str) -> str:
    """Normalise case, spacing and the spelling of grey, so that words can be compared."""
    words = unicodedata.normalize("NFC", word).casefold().split()
    return re.sub(r"\bgray\b", "grey", " ".join(words))


@dataclass(frozen=True)
class ColorTable:
    """A table as it was read, row by row. A study identifies it by its `repr`."""

    srgb: tuple[tuple[float, ...], ...]
    names: tuple[str, ...]
    terms: tuple[str, ...] = ()  # each row's term, if the table has a column of them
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


def _read_colors(table: Table) -> tuple[Colors, list[str], str]:
    """Return the colours, the headings that gave them, and any fault in reading red, green and blue as channels.

    Those three columns may hold votes. So if they cause a fault, the colours are read from another notation.
    """
    try:
        return *read_colors(table), ""
    except ProbeError as error:
        notations = notations_in(table)
        if _CHANNELS not in notations or len(notations) == 1:
            raise
        return *read_colors(table, without=_CHANNELS), str(error)


def _read_counts(table: Table, repeats_colors: bool) -> tuple[float, ...]:
    headings = [heading for heading in _COUNT_COLUMNS if table.has(heading)]
    if len(headings) > 1:
        raise ProbeError(f"{table.path} has both {headings[0]} and {headings[1]}. Keep one column of counts.")
    if not headings and repeats_colors and table.has("n"):
        raise ProbeError(f"{table.path} has a column n. Call it count if it counts responses, and otherwise id.")
    if not headings:
        return ()
    counts = table.numbers(*headings, blanks=True).fillna(0).iloc[:, 0]
    table.refuse(counts < 0, "a count cannot be negative")
    return tuple(counts)


def _leave_out_rgb_beyond_range(table: Table) -> None:
    """Drop the rows whose plain r, g, b are outside 0 to 255. The surfaces that people named may lie outside sRGB."""
    if table.has("r", "g", "b") and not any(table.units("r", "g", "b")):
        levels = table.numbers("r", "g", "b")
        is_beyond = (levels < -0.01) | (levels > 255.01)
        table.leave_out(is_beyond.any(axis=1), _OUTSIDE)


def _possible_shares(table: Table, notations: Sequence[Notation]) -> tuple[tuple[str, tuple[float, ...]], ...]:
    """Read the columns of numbers that have no other known meaning, each with its heading."""
    numbers = table.other_numbers(*NAME_COLUMNS, *_NEVER_SHARES, *chain(*notations)).fillna(0)
    return tuple((str(heading), tuple(values)) for heading, values in numbers.items())


def _first_column(table: Table, headings: Sequence[str]) -> tuple[str, ...]:
    """Return the text under the first of these headings that the table has, or nothing if it has none."""
    for heading in headings:
        if table.has(heading):
            return tuple(table.text(heading))
    return ()


def read_color_table(value: object) -> ColorTable:
    table = Table(as_path(value), *layouts().values(), needs="one of: hex; r, g, b; L, a, b; L, C, h")
    if len(table) > MOST_ROWS:
        raise ValueError(f" has {len(table):,} rows, past the limit of {MOST_ROWS:,}. Sum them up in a count column.")

    _leave_out_rgb_beyond_range(table)
    colors, color_headings, channel_fault = _read_colors(table)
    is_inside = in_gamut(colors.srgb[:, 0], 0.01)
    table.leave_out(~is_inside, _OUTSIDE)
    rounded = colors.srgb[is_inside, 0].clip(0, 1).round(9)
    srgb = tuple(tuple(color) for color in rounded.tolist())
    distinct = len(set(srgb))
    if distinct > MOST_COLORS:
        raise ValueError(f" has {distinct:,} colours, past the limit of {MOST_COLORS:,}.")

    notations = [notation for notation in layouts() if table.has(*notation)]
    if channel_fault:
        notations.remove(_CHANNELS)
    numbers = _possible_shares(table, notations)
    names = _first_column(table, [heading for heading in NAME_COLUMNS if heading not in (*color_headings, "id")])
    terms = _first_column(table, _TERM_COLUMNS)
    counts = _read_counts(table, repeats_colors=distinct < len(srgb)) if names or terms else ()
    if not names:
        names = ("",) * len(table)
    return ColorTable(
        srgb,
        names=tuple(" ".join(name.split()) for name in names),
        terms=terms,
        numbers=numbers,
        counts=counts,
        has_channel_words=_CHANNELS in notations,
        channel_fault=channel_fault,
    )


def _adds_up(numbers: pd.DataFrame) -> bool:
    """Tell whether the rows all add up to 1, to 100, or to one and the same count. A row may be empty."""
    totals = numbers.sum(axis=1)
    totals = totals[totals != 0]
    varying_columns = (numbers.nunique() > 1).sum()
    if len(totals) < 2 or varying_columns < 2:
        return False
    are_shares = any(np.allclose(totals, whole, rtol=_ROUNDING) for whole in (1, 100))
    return are_shares or np.allclose(totals, totals.max())


def _listed_shares(numbers: pd.DataFrame, listed: Sequence[str]) -> pd.DataFrame:
    headings = {term_key(str(name)): name for name in numbers}
    if missing := [name for name in listed if term_key(name) not in headings]:
        raise ProbeError(f"naming.shares lists {missing[0]}, and naming.colors has no such column of answers.")
    return numbers[[headings[term_key(name)] for name in listed]]


def _inferred_shares(table: ColorTable, numbers: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame:
    """Infer which of the `numbers` hold people's answers, and refuse a table that leaves it in doubt."""
    known_terms = {term_key(term) for term in (*terms, *BASIC_TERMS)}
    term_headings = [name for name in numbers if term_key(str(name)) in known_terms]
    term_columns = numbers[term_headings]
    listing = some_of(list(numbers), 12)
    if table.has_channel_words and term_headings:
        raise ProbeError(f"In naming.colors, red, green and blue may be channels, or terms like {listing}. {_ADVICE}.")
    if _adds_up(numbers):
        return numbers
    if _adds_up(term_columns):
        return term_columns
    if table.channel_fault and len(term_headings) <= len(_CHANNELS):
        raise ProbeError(f"{table.channel_fault} If {listing} are people's answers, list them in naming.shares.")
    if len(term_headings) < 2:
        return pd.DataFrame()
    doubtful = [name for name in numbers if name not in term_headings and not _COORDINATE.fullmatch(str(name))]
    if doubtful:
        raise ProbeError(
            f"naming.colors does not show whether {some_of(doubtful, 12)} also count people's answers. {_ADVICE}."
        )
    return term_columns


def shares_in(table: ColorTable, terms: Sequence[str], listed: Sequence[str] | None) -> pd.DataFrame:
    """Return the columns of people's answers: those `listed`, or else those we infer. It is empty if there are none."""
    numbers = pd.DataFrame(dict(table.numbers))
    shares = _inferred_shares(table, numbers, terms) if listed is None else _listed_shares(numbers, listed)
    if (shares < 0).any(axis=None):
        raise ProbeError("naming.colors has a share that is negative.")
    return pd.DataFrame() if shares.empty else shares
