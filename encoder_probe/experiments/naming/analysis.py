"""Scores the terms that models give to colours against people's, for `naming` and `words` alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.special import rel_entr

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.naming import SCHEMA, WORDS_VARIABLES
from encoder_probe.scores.stats import share_interval, t_test
from encoder_probe.stimuli.color_names import nearest_prototype
from encoder_probe.store.schema import Schema

PROTOTYPES = "nearest prototype"
NO_TERM = -1
_WORDS = Schema("words", **WORDS_VARIABLES)
_MOST_MISTAKES = 5
_EXAMPLES = 3


def _weights(truth: NDArray[np.intp]) -> Floats:
    """Weigh the colours so that every term counts alike."""
    counts = np.bincount(truth)
    return 1 / counts[truth] / np.count_nonzero(counts)


@dataclass(frozen=True)
class Naming:
    """One model's terms for the colours that it answered. A VLM has one template."""

    label: str
    terms: list[str]
    prototypes: Floats  # term × 3 CIELAB, or NaN
    colors: NDArray[np.object_]
    srgb: Floats  # colour × 3
    human: Floats  # colour × term, or NaN
    named: NDArray[np.intp]  # template × colour; NO_TERM for a reply that gives none
    valid: NDArray[np.bool_] | None = None  # colour; for a VLM
    position: Floats | None = None  # colour; of its term among a VLM's options

    @property
    def is_known(self) -> NDArray[np.bool_]:
        """Tell which colours people have a term for."""
        return np.isfinite(self.human[:, 0])

    @property
    def truth(self) -> NDArray[np.intp]:
        return np.where(self.is_known, self.human.argmax(axis=1), NO_TERM)

    @property
    def shares(self) -> Floats:
        """Give colour × term: the share of the templates under which it gives the term."""
        return (self.named[..., None] == np.arange(len(self.terms))).mean(axis=0)

    @property
    def usual(self) -> NDArray[np.intp]:
        return np.where(self.shares.any(axis=1), self.shares.argmax(axis=1), NO_TERM)

    @property
    def has_prototypes(self) -> bool:
        return bool(np.isfinite(self.prototypes).all())

    def right(self, *, is_strict: bool = True) -> NDArray[np.bool_]:
        """Give template × known colour: whether the term is people's commonest, or tied for that."""
        is_right = (self.human[np.arange(len(self.human)), self.named] == self.human.max(axis=1)) & (self.named >= 0)
        return (is_right & self.valid if is_strict and self.valid is not None else is_right)[:, self.is_known]

    def by_template(self, *, is_strict: bool = True) -> Floats:
        """Give the accuracy, balanced over the terms."""
        if not self.is_known.any():
            return np.full(len(self.named), np.nan)
        return (self.right(is_strict=is_strict) @ _weights(self.truth[self.is_known])).round(12)

    def accuracy(self, *, is_strict: bool = True) -> Floats:
        """Give the mean over the templates and its 95% interval, for as many colours as the weights are worth."""
        if not self.is_known.any():
            return np.full(3, np.nan)
        share = float(self.by_template(is_strict=is_strict).mean())
        return np.array([share, *share_interval(share, 1 / np.square(_weights(self.truth[self.is_known])).sum())])

    def divergence(self) -> float:
        """Give the mean Jensen–Shannon divergence from people's shares, in bits. A reply with no term gives 1."""
        own, human = self.shares[self.is_known], self.human[self.is_known]
        middle = (own + human) / 2
        bits = (rel_entr(own, middle) + rel_entr(human, middle)).sum(axis=1) / (2 * np.log(2))
        return float(np.where(own.any(axis=1), bits, 1).mean()) if len(bits) else np.nan


def _naming(label: str, row: xr.Dataset, named: NDArray[np.intp], **more: NDArray[np.generic]) -> Naming:
    colors = (row.prototype.values, row.color.values, row.srgb.values, row.human.values)
    return Naming(label, row.term.values.tolist(), *colors, named, **more)  # type: ignore[arg-type]


def namings(cubes: xr.Dataset | Sequence[xr.Dataset]) -> list[Naming]:
    """List the rows of cubes of `words` or `naming`, leaving out a VLM with no scored reply."""
    if isinstance(cubes, list | tuple):
        return [each for cube in cubes for each in namings(cube)]
    if not isinstance(cubes, xr.Dataset) or not {"similarity", "named"} & set(cubes.data_vars):
        raise ProbeError("This needs a cube of stage=words or stage=naming, or a list of them.")
    if "similarity" in cubes:
        cube = _WORDS.restore(cubes[[name for name in WORDS_VARIABLES if name in cubes.data_vars]])
        return [_naming(each.encoder.item(), cube, each.values.argmax(axis=-1)) for each in cube.similarity]
    cube = SCHEMA.restore(cubes)
    found = []
    for label in cube.model.values:
        row = cube.sel(model=label)
        if (row := row.isel(question=row.valid.notnull().values)).question.size:
            named = pd.Index(row.term.values).get_indexer(pd.Index(row.named.values))[None]
            found.append(_naming(label, row, named, valid=row.valid.values == 1, position=row.position.values))
    return found


def with_prototypes(rows: list[Naming]) -> list[Naming]:
    """Add the baseline, on the colours of the row that has the most."""
    if not rows or not (most := max(rows, key=lambda each: len(each.srgb))).has_prototypes:
        return rows
    named = nearest_prototype(most.srgb, most.prototypes)[None]
    return [*rows, Naming(PROTOTYPES, most.terms, most.prototypes, most.colors, most.srgb, most.human, named)]


def scores(rows: list[Naming]) -> pd.DataFrame:
    """Make a row for each model, and one for the baseline, with the columns that apply to any."""
    table = []
    for each in with_prototypes(rows):
        row = {"model": each.label, "colours": int(each.is_known.sum())}
        row |= dict(zip(("accuracy", "low", "high"), each.accuracy(), strict=True)) | {"chance": 1 / len(each.terms)}
        if len(each.named) > 1:
            row |= {"worst_template": each.by_template().min(), "best_template": each.by_template().max()}
        if each.valid is not None:
            row |= {"lenient": each.accuracy(is_strict=False)[0], "valid": each.valid.mean()}
        if ((each.human > 0) & (each.human < 1)).any():
            row["divergence"] = each.divergence()
        table.append(row)
    return pd.DataFrame(table)


def by_term(rows: list[Naming]) -> pd.DataFrame:
    table = []
    for each in with_prototypes(rows):
        right = pd.Series(each.right().mean(axis=0)).groupby(each.truth[each.is_known])
        for term, own in right:
            low, high = share_interval(own.mean(), len(own))
            table.append((each.label, each.terms[int(str(term))], len(own), own.mean(), low, high))
    return pd.DataFrame(table, columns=["model", "term", "colours", "accuracy", "low", "high"])


def mistakes(rows: list[Naming]) -> pd.DataFrame:
    """List what each model most often calls a term's colours instead, as a share of those."""
    table = []
    for each in rows:
        wrong = each.shares * (each.human < each.human.max(axis=1, keepdims=True))
        own = []
        for term in set(each.truth) - {NO_TERM}:
            (colors,) = np.nonzero(each.truth == term)
            for called in np.flatnonzero(wrong[colors].any(axis=0)):
                shares = wrong[colors, called]
                worst = colors[np.argsort(-shares, kind="stable")][: min(_EXAMPLES, np.count_nonzero(shares))]
                named = (each.terms[term], each.terms[called])
                own.append((each.label, *named, shares.mean(), len(colors), ", ".join(each.colors[worst])))
        table += sorted(own, key=lambda row: -row[3])[:_MOST_MISTAKES]
    return pd.DataFrame(table, columns=["model", "people", "called", "share", "colours", "examples"])


def accuracy_test(first: Naming, second: Naming) -> dict[str, Floats]:
    """Test the difference in balanced accuracy, on the colours that both answered."""
    _, own, other = np.intersect1d(first.colors[first.is_known], second.colors[second.is_known], return_indices=True)
    if len(own) < 3:
        return t_test(np.array(np.nan), np.array(np.nan), 2)
    steps = first.right().mean(axis=0)[own] - second.right().mean(axis=0)[other]
    weights = _weights(first.truth[first.is_known][own])
    units = 1 / np.square(weights).sum()
    # A term with few colours may show no spread, so one colour that gains and one that loses are added.
    variance = np.square(weights * (steps - weights @ steps)).sum() + 2 / units**2
    return t_test(weights @ steps, np.sqrt(variance), max(round(units), 2))
