"""Colours with people's names for them: the XKCD survey's, or those of the user's table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from encoder_probe.color.spaces import Floats, in_gamut, srgb_to_lab
from encoder_probe.errors import ProbeError
from encoder_probe.settings import as_path
from encoder_probe.stimuli.color_tables import NAME_COLUMNS, layouts, read_colors
from encoder_probe.tabular.table import Table
from encoder_probe.wording import some_of

BASIC_TERMS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "grey", "white")

_MOST_COLORS = 10_000
_OUTSIDE = "outside sRGB"
_CHANNELS = ("red", "green", "blue")
_NO_SHARES = ("term", "index", "no", "number", "n", "total", "sum", "count")
_SAME_TOTAL = 0.06  # shares that were rounded add up to nearly the same


def term_key(word: str) -> str:
    """Give the form in which words are compared."""
    return re.sub(r"\bgray\b", "grey", " ".join(unicodedata.normalize("NFC", word).casefold().split()))


@dataclass(frozen=True)
class ColorTable:
    """A table as it was read. Its `terms` are a column that gives each colour's, if it has one."""

    srgb: tuple[tuple[float, ...], ...]
    names: tuple[str, ...]
    terms: tuple[str, ...] = ()
    numbers: tuple[tuple[str, tuple[float, ...]], ...] = ()  # the columns that may be shares, with their headings


@cache
def xkcd() -> ColorTable:
    from matplotlib.colors import XKCD_COLORS, to_rgb

    names = tuple(sorted(name.removeprefix("xkcd:") for name in XKCD_COLORS))
    return ColorTable(tuple(to_rgb(f"xkcd:{name}") for name in names), names)


def read_color_table(value: object) -> ColorTable:
    table = Table(as_path(value), *layouts().values(), needs="one of: hex; r, g, b; L, a, b; L, C, h")
    if len(table) > _MOST_COLORS:
        raise ValueError(f" has {len(table):,} colours, past the limit of {_MOST_COLORS:,}.")
    ways = [way for way in layouts() if table.has(*way)]
    if table.has(*"rgb") and table.units(*"rgb") == [""] * 3:  # surfaces that people named may lie outside sRGB
        levels = table.numbers(*"rgb")
        table.leave_out(((levels < -0.01) | (levels > 255.01)).any(axis=1), _OUTSIDE)
    try:
        colors, used = read_colors(table)
    except ProbeError:
        if _CHANNELS not in ways or len(ways) == 1:
            raise
        ways.remove(_CHANNELS)  # they are no channels, so they are terms
        colors, used = read_colors(table, without=_CHANNELS)
    srgb = colors.srgb[is_inside := in_gamut(colors.srgb[:, 0], 0.01), 0]
    table.leave_out(~is_inside, _OUTSIDE)
    heading = next((each for each in NAME_COLUMNS if table.has(each) and each not in (*used, "id")), None)
    numbers = table.other_numbers(*NAME_COLUMNS, *_NO_SHARES, *(each for way in ways for each in way)).fillna(0)
    return ColorTable(
        tuple(map(tuple, srgb.clip(0, 1).round(9).tolist())),
        tuple(" ".join(name.split()) for name in table.text(heading)) if heading else ("",) * len(table),
        tuple(table.text("term")) if table.has("term") else (),
        tuple((str(name), tuple(values)) for name, values in numbers.items()),
    )


def _shares(table: ColorTable, terms: Sequence[str]) -> pd.DataFrame:
    """Find people's answers: all the columns of numbers if each row has the same total, or else those of terms."""
    numbers = pd.DataFrame(dict(table.numbers))
    totals = numbers.sum(axis=1)
    if len(numbers) < 2 or not (abs(totals - totals.median()) < _SAME_TOTAL * totals.median()).all():
        known = set(map(term_key, (*terms, *BASIC_TERMS)))
        numbers = numbers[[name for name in numbers if term_key(str(name)) in known]]
    if (numbers < 0).any(axis=None):
        raise ProbeError("naming.colors has a share that is negative.")
    return numbers if numbers.shape[1] > 1 else pd.DataFrame()


def _term_of(name: str, keys: Sequence[str]) -> str:
    """Find the term that a name ends in, or else the only one among its words, as in “azul claro”."""
    name = term_key(name)
    is_unspaced = bool(name) and unicodedata.east_asian_width(name[-1]) == "W"
    if endings := [key for key in keys if f" {name}".endswith(key if is_unspaced else f" {key}")]:
        return max(endings, key=len)
    inside = [key for key in keys if f" {key} " in f" {name} "]
    return inside[0] if len(inside) == 1 else ""


def _usual_terms(table: ColorTable, shares: pd.DataFrame) -> list[str]:
    """Take the headings of the shares, the column of terms, or names that repeat. Failing those, the basic terms."""
    repeated = table.names if 2 * len(set(table.names)) <= len(table.names) else ()
    words = list(shares) or table.terms or repeated
    found = list({term_key(str(word)): str(word).lower() for word in words if word}.values())
    return found if len(found) > 1 else list(BASIC_TERMS)


def _labels(names: Sequence[str], srgb: Floats) -> list[str]:
    """Give each colour a label of its own: its name, with its code where that is not enough."""
    counts = Counter(names)
    codes = (f"#{bytes(each).hex()}" for each in np.round(255 * srgb).astype(np.uint8))
    labels = pd.Series(
        [
            name if name and counts[name] == 1 else f"{name} {code}".strip()
            for name, code in zip(names, codes, strict=True)
        ]
    )
    repeat = labels.groupby(labels).cumcount()
    return labels.where(repeat == 0, labels + " (" + (repeat + 1).astype(str) + ")").tolist()


@dataclass(frozen=True)
class NamedColors:
    labels: list[str]
    srgb: Floats  # colour × 3
    terms: list[str]
    human: Floats  # colour × term: people's shares; NaN where their commonest answer is none of the terms
    prototypes: Floats  # term × 3 CIELAB; NaN where none is known
    names: dict[str, Floats]  # people's CIELAB for each name, or else for each term

    @property
    def has_prototypes(self) -> bool:
        return bool(np.isfinite(self.prototypes).all())

    @classmethod
    def of(cls, table: ColorTable | None, given: Sequence[str] | None) -> "NamedColors":
        table = table or xkcd()
        srgb = np.array(table.srgb)
        shares = _shares(table, given or ())
        terms = list(given or _usual_terms(table, shares))
        keys = list(map(term_key, terms))
        human = _from_shares(shares, terms) if len(shares) else _from_names(table, keys)
        lab = srgb_to_lab(srgb)
        with np.errstate(invalid="ignore"):
            human = human / human.sum(axis=1, keepdims=True)
            centres = np.nan_to_num(human).T @ lab / np.nansum(human, axis=0)[:, None]
        names = _mean_colors(table)
        named = {term_key(name): each for name, each in (_mean_colors(xkcd()) | names).items()}
        by_name = np.array([named.get(key, [np.nan] * 3) for key in keys])
        prototypes = np.where(np.isnan(centres), by_name, centres)
        names = names or {term: each for term, each in zip(terms, centres, strict=True) if np.isfinite(each).all()}
        return cls(_labels(table.names, srgb), srgb, terms, human, prototypes, names)


def nearest_prototype(srgb: Floats, prototypes: Floats) -> NDArray[np.intp]:
    return cdist(srgb_to_lab(srgb), prototypes).argmin(axis=1)


def _mean_colors(table: ColorTable) -> dict[str, Floats]:
    means = pd.DataFrame(srgb_to_lab(np.array(table.srgb))).groupby(np.array(table.names), sort=False).mean()
    return {name: lab for name, lab in zip(means.index, means.values, strict=True) if name}


def _from_shares(shares: pd.DataFrame, terms: Sequence[str]) -> Floats:
    columns = {term_key(str(name)): values for name, values in shares.items()}
    if lacking := [term for term in terms if term_key(term) not in columns]:
        raise ProbeError(f"naming.colors has shares for {some_of(list(shares), 12)}, and none for {lacking[0]}.")
    kept = np.column_stack([columns[term_key(term)] for term in terms])
    return kept * (kept.max(axis=1) == shares.values.max(axis=1))[:, None]


def _from_names(table: ColorTable, keys: Sequence[str]) -> Floats:
    if table is xkcd():  # in English, a term that does not come last is a modifier, as in “green apple”
        found = [
            max((key for key in keys if f" {name}".endswith(f" {key}")), key=len, default="") for name in table.names
        ]
    else:
        found = list(map(term_key, table.terms)) or [_term_of(name, keys) for name in table.names]
    return (np.array(found)[:, None] == np.array(keys)).astype(float)
