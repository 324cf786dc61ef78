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
_UNLABELLED = "file without a label"
_ABSENT = "label without a file"
_COPY = "copy of another photograph"
_PLURALS = {
    _UNLABELLED: "files without a label",
    _ABSENT: "labels without a file",
    _COPY: "copies of other photographs",
}
_ABOUT = (
    "Precision is the share of a photograph's nearest others that match it. "
    "A colour head appends a colour part to the embedding, and is scored on photographs that did not choose or fit it."
)


def head_gains(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each encoder and match: the precision without the head and with it, and the paired test."""
    tables = []
    for match in matches_of(cube):
        before = by_unit(cube, match, "none")
        after = by_unit(cube, match, "chosen")
        test = paired_t(after - before)
        columns = {
            "encoder": cube.encoder.values,
            "source": cube.chosen_source.values,
            "weight": cube.chosen_weight.values,
            "match": match,
            "none": before.mean(axis=1),
            "chosen": after.mean(axis=1),
            "gain": test.pop("difference"),
        }
        tables.append(pd.DataFrame(columns | test))
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _change(row: pd.Series) -> str:
    return f"{MATCH_WORDS[row.match]} from {number(row.none, 2)} to {number(row.chosen, 2)}"


def _advice(label: str, gains: pd.DataFrame) -> str:
    """Say whether to take this encoder with its head. `gains` has its rows of `head_gains`, the main match first."""
    main, *others = (row for _, row in gains.iterrows())
    gain = with_interval(main.gain, main.low, main.high, 2, is_signed=True)
    head_helps = main.weight and main.gain > 0 and main.p < ALPHA
    if not head_helps:
        return f"Take {label}, with no colour head: on held-out photographs, a head's gain is {gain}."
    sentences = [
        f"Take {label}, with a colour head {_SOURCE_WORDS[main.source]}, at a weight of {main.weight:g}.",
        f"On held-out photographs, that takes the precision for {_change(main)}, a gain of {gain}.",
    ]
    if others:
        changes = " and for ".join(_change(row) for row in others)
        sentences.append(f"It moves that for {changes}.")
    return " ".join(sentences)


def opening(cube: xr.Dataset, verdicts: Sequence[Verdict]) -> str:
    name = name_of(cube, matches_of(cube)[0], "chosen")
    verdict = next(verdict for verdict in verdicts if verdict.score.name == name)
    contenders = verdict.contenders
    leader = contenders.index[0]
    label = cube.encoder.values[verdict.design.rows[leader][0]]
    gains = head_gains(cube)
    advice = _advice(label, gains[gains.encoder == label])
    tied = contenders.index[contenders.leads & (contenders.index != leader)].tolist()
    if tied:
        return f"{advice} {some_of(tied)} cannot be told apart from it."
    return advice


def _file_names(cube: xr.Dataset, variable: str) -> list[str]:
    """List each name in the variable once, without the empty ones."""
    return [name for name in dict.fromkeys(cube[variable].values.ravel()) if name]


def _left_out(cube: xr.Dataset) -> pd.DataFrame:
    files = cube.photo.values
    originals = cube.copy_of.values.max(axis=0).astype(int)
    copies = np.flatnonzero(originals != ORIGINAL)
    rows = [(name, _UNLABELLED, "") for name in _file_names(cube, "unlabelled")]
    rows += [(name, _ABSENT, "") for name in _file_names(cube, "absent")]
    rows += [(files[index], _COPY, files[originals[index]]) for index in copies]
    return pd.DataFrame(rows, columns=["file", "why", "copy_of"])


def _omissions(cube: xr.Dataset) -> Iterator[str]:
    for why, rows in _left_out(cube).groupby("why", sort=False):
        how_many = count(len(rows), str(why), _PLURALS[str(why)])
        yield f"Left out {how_many}: {some_of(rows.file.tolist(), 5)}."


def remarks(cube: xr.Dataset) -> str:
    return " ".join(_omissions(cube))


def section(cube: xr.Dataset) -> Section:
    precision = cube[["precision_at_k", "precision_at_k_low", "precision_at_k_high"]].reset_coords(drop=True)
    by_setting = precision.to_dataframe(["encoder", "source", "weight", "match"]).dropna(subset="precision_at_k")
    frames = {"heads": head_gains(cube), "precision": by_setting.reset_index(), "left_out": _left_out(cube)}
    warnings = list(_omissions(cube))
    if "kind" not in matches_of(cube):
        warnings.append("The table has no kinds, so nothing shows what a colour head costs. Its weight is at most 1.")
    photos = int((cube.copy_of[0] == ORIGINAL).sum())
    return Section(
        figures={
            "trade": figures.plot_search(cube),
            "neighbours": figures.plot_neighbours(cube),
            "confused": figures.plot_confused_colors(cube),
        },
        tables={key: Table(frame, _FORMATS | TEST_FORMATS) for key, frame in frames.items() if len(frame)},
        scope=f"{count(photos, 'photograph')}, {count(cube.color.size, 'colour')}",
        about=_ABOUT,
        warnings=warnings,
    )
