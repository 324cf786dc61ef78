"""The report's section on search: which encoder to take, with which head, and what that gains and costs."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.experiments.search import figures
from encoder_probe.experiments.search.copies import ORIGINAL
from encoder_probe.experiments.search.scoring import MATCH_WORDS, by_unit, matches_of, name_of
from encoder_probe.scores.stats import ALPHA, paired_t
from encoder_probe.scores.verdict import Verdict
from encoder_probe.sections.section import TEST_FORMATS, Format, Section, Table
from encoder_probe.wording import count, number, some_of, with_interval

_SOURCE_WORDS = {"readout": "read from its embedding", "pixels": "taken from the pixels"}
_FORMATS = {
    "weight": Format(digits=3),
    "match": Format(names=MATCH_WORDS),
    "none": Format("As it is"),
    "chosen": Format("With its head"),
    "precision_at_k": Format("Precision"),
}
_PLURALS = {
    "file without a label": "files without a label",
    "label without a file": "labels without a file",
    "copy of another photograph": "copies of other photographs",
}
_UNLABELLED, _ABSENT, _COPY = _PLURALS
_ABOUT = (
    "Precision is the share of a photograph's nearest others that match it. "
    "A colour head appends a colour part to the embedding, and is scored on photographs that did not choose or fit it."
)


def head_gains(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each encoder and match: the precision without the head and with it, and the paired test."""
    tables = []
    for match in matches_of(cube):
        before, after = (by_unit(cube, match, head) for head in ("none", "chosen"))
        test = paired_t(after - before)
        columns = {"encoder": cube.encoder.values, "source": cube.chosen_source.values}
        columns |= {"weight": cube.chosen_weight.values, "match": match}
        columns |= {"none": before.mean(axis=1), "chosen": after.mean(axis=1), "gain": test.pop("difference")}
        tables.append(pd.DataFrame(columns | test))
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _change(row: pd.Series) -> str:
    return f"{MATCH_WORDS[row.match]} from {number(row.none, 2)} to {number(row.chosen, 2)}"


def opening(cube: xr.Dataset, verdicts: Sequence[Verdict]) -> str:
    name = name_of(cube, matches_of(cube)[0], "chosen")
    verdict = next(each for each in verdicts if each.score.name == name)
    contenders = verdict.contenders
    condition = contenders.index[0]
    label = cube.encoder.values[verdict.design.rows[condition][0]]
    gains = head_gains(cube)
    main, *others = (row for _, row in gains[gains.encoder == label].iterrows())
    tied = contenders.index[contenders.leads & (contenders.index != condition)].tolist()
    alike = f" {some_of(tied)} cannot be told apart from it." if tied else ""
    gain = with_interval(main.gain, main.low, main.high, 2, is_signed=True)
    if not (main.weight and main.gain > 0 and main.p < ALPHA):
        return f"Take {label}, with no colour head: on held-out photographs, a head's gain is {gain}.{alike}"
    head = f"a colour head {_SOURCE_WORDS[main.source]}, at a weight of {main.weight:g}"
    told = f"Take {label}, with {head}."
    told += f" On held-out photographs, that takes the precision for {_change(main)}, a gain of {gain}."
    if others:
        told += f" It moves that for {' and for '.join(map(_change, others))}."
    return told + alike


def _named(cube: xr.Dataset, variable: str) -> list[str]:
    return [name for name in dict.fromkeys(cube[variable].values.ravel()) if name]


def _left_out(cube: xr.Dataset) -> pd.DataFrame:
    originals = cube.copy_of.values.max(axis=0).astype(int)
    copies = np.flatnonzero(originals != ORIGINAL)
    rows = [(name, _UNLABELLED, "") for name in _named(cube, "unlabelled")]
    rows += [(name, _ABSENT, "") for name in _named(cube, "absent")]
    rows += [(cube.photo.values[place], _COPY, cube.photo.values[originals[place]]) for place in copies]
    return pd.DataFrame(rows, columns=["file", "why", "copy_of"])


def _omissions(cube: xr.Dataset) -> Iterator[str]:
    for why, rows in _left_out(cube).groupby("why", sort=False):
        yield f"Left out {count(len(rows), str(why), _PLURALS[str(why)])}: {some_of(rows.file.tolist(), 5)}."


def remarks(cube: xr.Dataset) -> str:
    return " ".join(_omissions(cube))


def section(cube: xr.Dataset) -> Section:
    precision = cube[["precision_at_k", "precision_at_k_low", "precision_at_k_high"]].reset_coords(drop=True)
    every = precision.to_dataframe(["encoder", "source", "weight", "match"]).dropna(subset="precision_at_k")
    frames = {"heads": head_gains(cube), "precision": every.reset_index(), "left_out": _left_out(cube)}
    warnings = list(_omissions(cube))
    if "kind" not in matches_of(cube):
        warnings.append("The table has no kinds, so nothing shows what a colour head costs. Its weight is at most 1.")
    return Section(
        figures={
            "trade": figures.plot_search(cube),
            "neighbours": figures.plot_neighbours(cube),
            "confused": figures.plot_confused_colors(cube),
        },
        tables={key: Table(frame, _FORMATS | TEST_FORMATS) for key, frame in frames.items() if len(frame)},
        scope=f"{count(int((cube.copy_of[0] == ORIGINAL).sum()), 'photograph')}, {count(cube.color.size, 'colour')}",
        about=_ABOUT,
        warnings=warnings,
    )
