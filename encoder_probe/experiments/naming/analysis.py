"""Scores the terms that models give to colours against people's, for `naming` and `words` alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.special import rel_entr

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.naming import SCHEMA, WORDS_VARIABLES
from encoder_probe.experiments.naming.truth import NO_TERM, commonest_terms, has_answers, right_terms
from encoder_probe.scores.stats import share_interval, t_test
from encoder_probe.stimuli.color_names import nearest_prototype
from encoder_probe.store.schema import Schema

PROTOTYPES = "nearest prototype"
_WORDS = Schema("words", **WORDS_VARIABLES)
_MOST_MISTAKES = 5
_EXAMPLES = 3


def _weights(truth: NDArray[np.intp]) -> Floats:
    """Weigh the colours so that every term counts alike."""
    counts = np.bincount(truth)
    return 1 / counts[truth] / np.count_nonzero(counts)


def _effective_size(weights: Floats) -> float:
    """Give Kish's effective number of colours, for weights that sum to 1."""
    return 1 / np.square(weights).sum()


@dataclass(frozen=True)
class Naming:
    """One model's terms for the colours that it answered. A VLM has one template."""

    label: str
    terms: list[str]
    prototypes: Floats  # term × 3 CIELAB, or NaN
    colors: NDArray[np.object_]  # their labels
    srgb: Floats  # colour × 3, from 0 to 1
    human: Floats  # colour × term, or NaN
    named: NDArray[np.intp]  # template × colour; NO_TERM for a reply that gives none
    valid: NDArray[np.bool_] | None = None  # colour; for a VLM
    position: Floats | None = None  # colour; of its term among a VLM's options

    @property
    def is_known(self) -> NDArray[np.bool_]:
        """Tell which colours people have a term for."""
        return has_answers(self.human)

    @property
    def truth(self) -> NDArray[np.intp]:
        return commonest_terms(self.human)

    @property
    def shares(self) -> Floats:
        """Give colour × term: the share of the templates under which it gives the term."""
        return (self.named[..., None] == np.arange(len(self.terms))).mean(axis=0)

    @property
    def usual(self) -> NDArray[np.intp]:
        """Give the term that each colour gets under the most templates."""
        return np.where(self.shares.any(axis=1), self.shares.argmax(axis=1), NO_TERM)

    @property
    def has_prototypes(self) -> bool:
        return bool(np.isfinite(self.prototypes).all())

    def right(self, *, is_strict: bool = True) -> NDArray[np.bool_]:
        """Give template × known colour: whether the term is people's commonest, or tied for that."""
        colors = np.arange(len(self.human))
        is_right = right_terms(self.human)[colors, self.named] & (self.named != NO_TERM)
        if is_strict and self.valid is not None:
            is_right = is_right & self.valid
        return is_right[:, self.is_known]

    def by_template(self, *, is_strict: bool = True) -> Floats:
        """Give the accuracy under each template, balanced over the terms."""
        if not self.is_known.any():
            return np.full(len(self.named), np.nan)
        weights = _weights(self.truth[self.is_known])
        return (self.right(is_strict=is_strict) @ weights).round(12)

    def accuracy(self, *, is_strict: bool = True) -> Floats:
        """Give the mean over the templates, and the two ends of its 95% interval."""
        if not self.is_known.any():
            return np.full(3, np.nan)
        share = float(self.by_template(is_strict=is_strict).mean())
        weights = _weights(self.truth[self.is_known])
        low, high = share_interval(share, _effective_size(weights))
        return np.array([share, low, high])

    def divergence(self) -> float:
        """Give the mean Jensen–Shannon divergence from people's shares, in bits. A reply with no term gives 1."""
        if not self.is_known.any():
            return np.nan
        model = self.shares[self.is_known]
        human = self.human[self.is_known]
        middle = (model + human) / 2
        bits = (rel_entr(model, middle) + rel_entr(human, middle)).sum(axis=1) / (2 * np.log(2))
        return float(np.where(model.any(axis=1), bits, 1).mean())


def _naming(label: str, cube: xr.Dataset, named: NDArray[np.intp]) -> Naming:
    return Naming(
        label,
        terms=cube.term.values.tolist(),
        prototypes=cube.prototype.values,
        colors=cube.color.values,
        srgb=cube.srgb.values,
        human=cube.human.values,
        named=named,
    )


def _of_encoders(cube: xr.Dataset) -> list[Naming]:
    names = [name for name in WORDS_VARIABLES if name in cube.data_vars]
    cube = _WORDS.restore(cube[names])
    rows = []
    for similarity in cube.similarity:
        rows.append(_naming(similarity.encoder.item(), cube, similarity.values.argmax(axis=-1)))
    return rows


def _of_vlms(cube: xr.Dataset) -> list[Naming]:
    cube = SCHEMA.restore(cube)
    rows = []
    for label in cube.model.values:
        row = cube.sel(model=label)
        scored = row.isel(question=row.valid.notnull().values)
        if not scored.question.size:
            continue
        named = pd.Index(scored.term.values).get_indexer(pd.Index(scored.named.values))  # NO_TERM if it is none
        naming = _naming(label, scored, named[None])
        rows.append(replace(naming, valid=scored.valid.values == 1, position=scored.position.values))
    return rows


def namings(cubes: xr.Dataset | Sequence[xr.Dataset]) -> list[Naming]:
    """List the rows of cubes of `words` or `naming`, leaving out a VLM with no scored reply."""
    if isinstance(cubes, list | tuple):
        return [row for cube in cubes for row in namings(cube)]
    if not isinstance(cubes, xr.Dataset) or not {"similarity", "named"} & set(cubes.data_vars):
        raise ProbeError("This needs a cube of stage=words or stage=naming, or a list of them.")
    return _of_encoders(cubes) if "similarity" in cubes else _of_vlms(cubes)


def fullest(rows: Sequence[Naming]) -> Naming:
    """Find the row that has the most colours."""
    return max(rows, key=lambda row: len(row.srgb))


def with_prototypes(rows: list[Naming]) -> list[Naming]:
    """Add the baseline that gives each colour its nearest prototype, on the colours of the fullest row."""
    if not rows:
        return rows
    row = fullest(rows)
    if not row.has_prototypes:
        return rows
    named = nearest_prototype(row.srgb, row.prototypes)[None]
    return [*rows, Naming(PROTOTYPES, row.terms, row.prototypes, row.colors, row.srgb, row.human, named)]


def _scores_of(row: Naming) -> dict[str, object]:
    accuracy, low, high = row.accuracy()
    columns: dict[str, object] = {
        "model": row.label,
        "colours": int(row.is_known.sum()),
        "accuracy": accuracy,
        "low": low,
        "high": high,
        "chance": 1 / len(row.terms),
    }
    if len(row.named) > 1:
        columns |= {"worst_template": row.by_template().min(), "best_template": row.by_template().max()}
    if row.valid is not None:
        columns |= {"lenient": row.accuracy(is_strict=False)[0], "valid": row.valid.mean()}
    people_disagree = ((row.human > 0) & (row.human < 1)).any()
    if people_disagree:
        columns["divergence"] = row.divergence()
    return columns


def scores(rows: list[Naming]) -> pd.DataFrame:
    """Make a row for each model, and one for the baseline, with the columns that apply to any."""
    return pd.DataFrame([_scores_of(row) for row in with_prototypes(rows)])


def by_term(rows: list[Naming]) -> pd.DataFrame:
    table = []
    for row in with_prototypes(rows):
        by_color = pd.Series(row.right().mean(axis=0))
        truth = row.truth[row.is_known]
        for term in np.unique(truth):
            right = by_color[truth == term]
            low, high = share_interval(right.mean(), len(right))
            table.append((row.label, row.terms[term], len(right), right.mean(), low, high))
    return pd.DataFrame(table, columns=["model", "term", "colours", "accuracy", "low", "high"])


class _Mistake(NamedTuple):
    model: str
    people: str  # their term
    called: str  # the model's
    share: float  # of the term's colours
    colours: int
    examples: str


def _mistakes_of(row: Naming) -> Iterator[_Mistake]:
    wrong = row.shares * ~right_terms(row.human)  # colour × term
    for term in set(row.truth) - {NO_TERM}:
        colors = np.flatnonzero(row.truth == term)
        for called in np.flatnonzero(wrong[colors].any(axis=0)):
            shares = wrong[colors, called]
            worst_first = colors[np.argsort(-shares, kind="stable")]
            worst = worst_first[: min(_EXAMPLES, np.count_nonzero(shares))]
            examples = ", ".join(row.colors[worst])
            yield _Mistake(row.label, row.terms[term], row.terms[called], shares.mean(), len(colors), examples)


def mistakes(rows: list[Naming]) -> pd.DataFrame:
    """List what each model most often calls a term's colours instead, as a share of those."""
    table = []
    for row in rows:
        commonest_first = sorted(_mistakes_of(row), key=lambda mistake: -mistake.share)
        table += commonest_first[:_MOST_MISTAKES]
    return pd.DataFrame(table, columns=list(_Mistake._fields))


def accuracy_test(first: Naming, second: Naming) -> dict[str, Floats]:
    """Test the difference in balanced accuracy, on the colours that both answered."""
    first_colors = first.colors[first.is_known]
    second_colors = second.colors[second.is_known]
    _, in_first, in_second = np.intersect1d(first_colors, second_colors, return_indices=True)
    if len(in_first) < 3:
        return t_test(np.array(np.nan), np.array(np.nan), 2)
    differences = first.right().mean(axis=0)[in_first] - second.right().mean(axis=0)[in_second]
    weights = _weights(first.truth[first.is_known][in_first])
    mean = weights @ differences
    units = _effective_size(weights)
    # A term with few colours may show no spread, so one colour that gains and one that loses are added.
    variance = np.square(weights * (differences - mean)).sum() + 2 / units**2
    return t_test(mean, np.sqrt(variance), max(round(units), 2))
