"""Colours with people's names for them: the XKCD survey's, or those of the user's table."""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from encoder_probe.color.spaces import Floats, hex_codes, srgb_to_lab
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.color_surveys import BASIC_TERMS, ColorTable, shares_in, term_key, xkcd
from encoder_probe.wording import some_of

MOST_TERMS = 1000


def _ending_term(name: str, keys: Sequence[str], separator: str = " ") -> str:
    """Return the longest term that the name ends in, or "" if there is none."""
    endings = [key for key in keys if f" {name}".endswith(separator + key)]
    return max(endings, key=len, default="")


def _term_in_any_language(name: str, keys: Sequence[str]) -> str:
    """Return the term that a name ends in, or else the only one among its words, as in “azul claro”."""
    name = term_key(name)
    is_unspaced = bool(name) and unicodedata.east_asian_width(name[-1]) == "W"  # as Chinese is
    if ending := _ending_term(name, keys, separator="" if is_unspaced else " "):
        return ending
    inside = [key for key in keys if f" {key} " in f" {name} "]
    return inside[0] if len(inside) == 1 else ""


def _weights(table: ColorTable) -> Floats:
    """Return the number of responses that each row stands for."""
    return np.array(table.counts or [1.0] * len(table.srgb))


def _default_terms(table: ColorTable, shares: pd.DataFrame) -> list[str]:
    """Take the headings of the shares, the column of terms, or names that repeat. Failing those, the basic terms."""
    words: Sequence[Hashable] = list(shares) or table.terms
    names_repeat = _weights(table).sum() >= 2 * len(set(table.names))
    if not words and names_repeat:
        words = table.names
    spellings = {term_key(str(word)): str(word).lower() for word in words if word}
    return list(spellings.values()) if len(spellings) > 1 else list(BASIC_TERMS)


def _labels(table: ColorTable, color_of_row: NDArray[np.intp], srgb: Floats) -> list[str]:
    """Give each colour a unique label: its name, with its code and then a number if that is not enough."""
    by_color = pd.Series(table.names).groupby(color_of_row)
    names = by_color.first().where(by_color.nunique() == 1, "").tolist()  # a colour with several names has none
    name_counts = Counter(names)
    labels = []
    label_counts: Counter[str] = Counter()
    for name, code in zip(names, hex_codes(srgb), strict=True):
        label = name if name and name_counts[name] == 1 else f"{name} {code}".strip()
        label_counts[label] += 1
        if label_counts[label] > 1:
            label += f" ({label_counts[label]})"
        labels.append(label)
    return labels


def _votes_in_columns(shares: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame:
    """List the row, answer and count of each cell of the shares."""
    keys = [term_key(str(name)) for name in shares]
    if missing := [term for term in terms if term_key(term) not in keys]:
        raise ProbeError(f"naming.colors has shares for {some_of(list(shares), 12)}, and none for {missing[0]}.")
    rows = np.repeat(np.arange(len(shares)), len(keys))
    return pd.DataFrame({"row": rows, "answer": np.tile(keys, len(shares)), "count": shares.to_numpy().ravel()})


def _answer_in(words: str, table: ColorTable, keys: Sequence[str]) -> str:
    """Reduce a row's term or name to its answer. A name that has none of the terms is its own answer."""
    if table.terms:
        return term_key(words)
    if table is xkcd():  # in English, a term that does not come last is a modifier, as in “green apple”
        return _ending_term(words, keys) or term_key(words)
    return _term_in_any_language(words, keys) or term_key(words)


def _votes_in_rows(table: ColorTable, keys: Sequence[str]) -> pd.DataFrame:
    """List the row, answer and count of each row that has a term or a name."""
    responses = pd.Series(table.terms or table.names)
    answers = {words: _answer_in(words, table, keys) for words in set(responses)}
    votes = pd.DataFrame({"row": responses.index, "answer": responses.map(answers), "count": _weights(table)})
    return votes[votes.answer != ""]


def _pooled(votes: pd.DataFrame, color_of_row: NDArray[np.intp], keys: Sequence[str]) -> Floats:
    """Count the votes by colour × term. A colour whose commonest answer is none of the terms gets no votes."""
    colors = range(color_of_row.max() + 1)
    totals = votes.assign(color=color_of_row[votes.row]).groupby(["color", "answer"])["count"].sum()
    term_totals = totals[totals.index.isin(keys, level="answer")]
    counts = term_totals.unstack().reindex(index=colors, columns=keys).fillna(0).to_numpy(float)
    top_count = totals.groupby("color").max().reindex(colors).to_numpy()
    is_a_term_on_top = counts.max(axis=1) == top_count
    return counts * is_a_term_on_top[:, None]


def _distinct_colors(table: ColorTable) -> tuple[Floats, NDArray[np.intp]]:
    """Return the distinct colours as colour × 3 sRGB, in the table's order, and the index of each row's."""
    distinct = list(dict.fromkeys(table.srgb))
    index_of = {color: index for index, color in enumerate(distinct)}
    return np.array(distinct), np.array([index_of[color] for color in table.srgb])


def _lab_by_name(table: ColorTable) -> dict[str, Floats]:
    """Average the CIELAB of each name's rows, weighted by their counts."""
    weights = _weights(table)
    lab = srgb_to_lab(np.array(table.srgb))
    weighted = np.column_stack([lab * weights[:, None], weights])
    sums = pd.DataFrame(weighted).groupby(np.array(table.names), sort=False).sum()
    means = {}
    for name, row in zip(sums.index, sums.values, strict=True):
        total_lab, total_weight = row[:3], row[3]
        if name and total_weight:
            means[name] = total_lab / total_weight
    return means


def _prototypes(centres: Floats, keys: Sequence[str], lab_by_name: dict[str, Floats]) -> Floats:
    """Complete term × 3 CIELAB. A term with no votes takes the colour of that name in the table, or else in XKCD."""
    known = _lab_by_name(xkcd()) | lab_by_name
    lab_by_key = {term_key(name): lab for name, lab in known.items()}
    fallbacks = np.array([lab_by_key.get(key, [np.nan] * 3) for key in keys])
    return np.where(np.isnan(centres), fallbacks, centres)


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
        cls, table: ColorTable | None, terms: Sequence[str] | None, share_columns: Sequence[str] | None = None
    ) -> "NamedColors":
        """Pool a table's answers by colour. The defaults are the XKCD survey, and the terms that the table uses."""
        table = table or xkcd()
        shares = shares_in(table, terms or (), share_columns)
        terms = list(terms or _default_terms(table, shares))
        if len(terms) > MOST_TERMS:
            raise ProbeError(f"{len(terms):,} terms are past the limit of {MOST_TERMS:,}. List fewer in naming.terms.")
        keys = [term_key(term) for term in terms]
        srgb, color_of_row = _distinct_colors(table)

        votes = _votes_in_columns(shares, terms) if len(shares) else _votes_in_rows(table, keys)
        counts = _pooled(votes, color_of_row, keys)
        with np.errstate(invalid="ignore"):  # a colour or a term with no votes gets NaN
            human = counts / counts.sum(axis=1, keepdims=True)
            centres = np.nan_to_num(human).T @ srgb_to_lab(srgb) / np.nansum(human, axis=0)[:, None]

        names = _lab_by_name(table)
        prototypes = _prototypes(centres, keys, names)
        if not names:
            names = {term: lab for term, lab in zip(terms, centres, strict=True) if np.isfinite(lab).all()}
        return cls(_labels(table, color_of_row, srgb), srgb, terms, human, prototypes, names)


def nearest_prototype(srgb: Floats, prototypes: Floats) -> NDArray[np.intp]:
    """Return, for each of N×3 sRGB colours, the index of the nearest among term × 3 CIELAB prototypes."""
    return cdist(srgb_to_lab(srgb), prototypes).argmin(axis=1)
