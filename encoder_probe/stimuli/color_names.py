"""Colours with people's names for them: the XKCD survey's, or those of the user's table."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from encoder_probe.color.spaces import Floats, srgb_to_lab
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.color_surveys import BASIC_TERMS, ColorTable, shares_in, term_key, xkcd
from encoder_probe.wording import some_of

MOST_TERMS = 1000


def _term_of(name: str, keys: Sequence[str]) -> str:
    """Find the term that a name ends in, or else the only one among its words, as in “azul claro”."""
    name = term_key(name)
    is_unspaced = bool(name) and unicodedata.east_asian_width(name[-1]) == "W"
    if endings := [key for key in keys if f" {name}".endswith(key if is_unspaced else f" {key}")]:
        return max(endings, key=len)
    inside = [key for key in keys if f" {key} " in f" {name} "]
    return inside[0] if len(inside) == 1 else ""


def _last_term(name: str, keys: Sequence[str]) -> str:
    """Read an English name, in which a term that does not come last is a modifier, as in “green apple”."""
    return max((key for key in keys if f" {name}".endswith(f" {key}")), key=len, default="")


def _weights(table: ColorTable) -> Floats:
    return np.array(table.counts or [1.0] * len(table.srgb))


def _usual_terms(table: ColorTable, shares: pd.DataFrame) -> list[str]:
    """Take the headings of the shares, the column of terms, or names that repeat. Failing those, the basic terms."""
    repeated = table.names if 2 * len(set(table.names)) <= _weights(table).sum() else ()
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


def _votes_in_columns(shares: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame:
    keys = [term_key(str(name)) for name in shares]
    if lacking := [term for term in terms if term_key(term) not in keys]:
        raise ProbeError(f"naming.colors has shares for {some_of(list(shares), 12)}, and none for {lacking[0]}.")
    rows = np.repeat(np.arange(len(shares)), len(keys))
    return pd.DataFrame({"row": rows, "answer": np.tile(keys, len(shares)), "count": shares.to_numpy().ravel()})


def _votes_in_rows(table: ColorTable, keys: Sequence[str]) -> pd.DataFrame:
    """Let each row answer with its term. One that has none of the terms answers with its own words."""
    said = pd.Series(table.terms or table.names)
    find = _last_term if table is xkcd() else _term_of
    answers = {words: term_key(words) if table.terms else find(words, keys) or term_key(words) for words in set(said)}
    votes = pd.DataFrame({"row": said.index, "answer": said.map(answers), "count": _weights(table)})
    return votes[votes.answer != ""]


def _pooled(votes: pd.DataFrame, color_of_row: NDArray[np.intp], keys: Sequence[str]) -> Floats:
    """Count colour × term. A colour whose commonest answer is none of the terms gets no votes."""
    colors = range(color_of_row.max() + 1)
    totals = votes.assign(color=color_of_row[votes.row]).groupby(["color", "answer"])["count"].sum()
    of_terms = totals[totals.index.isin(keys, level="answer")].unstack().reindex(index=colors, columns=keys)
    counts = of_terms.fillna(0).to_numpy(float)
    most = totals.groupby("color").max().reindex(colors).to_numpy()
    return counts * (counts.max(axis=1) == most)[:, None]


@dataclass(frozen=True)
class NamedColors:
    labels: list[str]
    srgb: Floats  # colour × 3; rows of one colour are pooled
    terms: list[str]
    human: Floats  # colour × term: people's shares; NaN where their commonest answer is none of the terms
    prototypes: Floats  # term × 3 CIELAB; NaN where none is known
    names: dict[str, Floats]  # people's CIELAB for each name, or else for each term

    @property
    def has_prototypes(self) -> bool:
        return bool(np.isfinite(self.prototypes).all())

    @classmethod
    def of(
        cls, table: ColorTable | None, given: Sequence[str] | None, share_columns: Sequence[str] | None = None
    ) -> "NamedColors":
        table = table or xkcd()
        shares = shares_in(table, given or (), share_columns)
        terms = list(given or _usual_terms(table, shares))
        if len(terms) > MOST_TERMS:
            raise ProbeError(f"{len(terms):,} terms are past the limit of {MOST_TERMS:,}. List fewer in naming.terms.")
        keys = list(map(term_key, terms))
        places = {color: place for place, color in enumerate(dict.fromkeys(table.srgb))}
        color_of_row = np.array([places[color] for color in table.srgb])
        srgb = np.array(list(places))
        votes = _votes_in_columns(shares, terms) if len(shares) else _votes_in_rows(table, keys)
        human = _pooled(votes, color_of_row, keys)
        with np.errstate(invalid="ignore"):
            human = human / human.sum(axis=1, keepdims=True)
            centres = np.nan_to_num(human).T @ srgb_to_lab(srgb) / np.nansum(human, axis=0)[:, None]
        names = _mean_colors(table)
        named = {term_key(name): each for name, each in (_mean_colors(xkcd()) | names).items()}
        by_name = np.array([named.get(key, [np.nan] * 3) for key in keys])
        prototypes = np.where(np.isnan(centres), by_name, centres)
        names = names or {term: each for term, each in zip(terms, centres, strict=True) if np.isfinite(each).all()}
        of_color = pd.Series(table.names).groupby(color_of_row)
        only_names = of_color.first().where(of_color.nunique() == 1, "")
        return cls(_labels(only_names.tolist(), srgb), srgb, terms, human, prototypes, names)


def nearest_prototype(srgb: Floats, prototypes: Floats) -> NDArray[np.intp]:
    return cdist(srgb_to_lab(srgb), prototypes).argmin(axis=1)


def _mean_colors(table: ColorTable) -> dict[str, Floats]:
    weights = _weights(table)
    weighted = np.column_stack([srgb_to_lab(np.array(table.srgb)) * weights[:, None], weights])
    sums = pd.DataFrame(weighted).groupby(np.array(table.names), sort=False).sum()
    return {name: row[:3] / row[3] for name, row in zip(sums.index, sums.values, strict=True) if name and row[3]}
