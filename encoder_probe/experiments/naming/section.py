"""The report's section on naming, and the part of it that `words` shares."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.experiments.naming import analysis, as_overrides, figures, questions
from encoder_probe.experiments.naming.analysis import Naming
from encoder_probe.experiments.naming.symptoms import LEAST_ANSWERS, symptom
from encoder_probe.sections.section import Format, Section, Table, percentages
from encoder_probe.sections.vlm import browser_data, reply_commands, strictness_remark
from encoder_probe.store.study import Store
from encoder_probe.wording import count, some_of

FORMATS = {
    **percentages("chance", "worst_template", "best_template", "share"),
    **percentages(accuracy="Accuracy", lenient="Read leniently", valid="Valid replies"),
    "divergence": Format("Divergence (bits)", 2),
    "people": Format("People say"),
    "called": Format("It says"),
}
_ABOUT = "Naming accuracy is how often a model gives a colour people's term, with every term counting alike."
_NO_ANSWERS = "People have none of these terms for these colours, so there is a map and no accuracy."
_BROWSER_BYTES = 200_000


def scores_table(rows: list[Naming]) -> Table:
    patterns = {row.label: symptom(row) for row in rows}
    table = analysis.scores(rows)
    if any(patterns.values()):
        table["pattern"] = table.model.map(patterns).fillna("")
    return Table(table, FORMATS)


def _without_baselines(cube: xr.Dataset) -> list[Naming]:
    return [row for row in analysis.namings(cube) if not row.label.startswith("baseline:")]


def symptom_warnings(cube: xr.Dataset) -> list[str]:
    labels_by_pattern = defaultdict(list)
    for row in _without_baselines(cube):
        if pattern := symptom(row):
            labels_by_pattern[pattern].append(row.label)
    return [f"{some_of(labels)}: {pattern}." for pattern, labels in labels_by_pattern.items()]


def faults(cube: xr.Dataset) -> dict[str, str]:
    """Describe the symptom of each model that has answered enough to show one. A model without any gets ""."""
    messages = {}
    for row in _without_baselines(cube):
        if len(row.srgb) >= LEAST_ANSWERS:
            pattern = symptom(row)
            messages[row.label] = f"{row.label} shows a symptom: {pattern}." if pattern else ""
    return messages


def answers_remark(cube: xr.Dataset) -> str:
    return "" if np.isfinite(cube.human.values).any() else _NO_ANSWERS


def remarks(cube: xr.Dataset) -> str:
    return f"{answers_remark(cube)} {strictness_remark(cube)}".strip()


def _rare_term_warnings(row: Naming) -> list[str]:
    counts = pd.Series(row.truth[row.is_known]).value_counts()
    rare = [row.terms[term] for term in counts.index[counts < 5]]
    if not rare:
        return []
    return [f"People gave {some_of(rare)} to fewer than five of the colours, which widens the intervals."]


def color_to_word(cube: xr.Dataset) -> Section:
    """Make the part of the section that both stages have."""
    rows = analysis.namings(cube)
    scope = f"{count(len(cube.srgb), 'colour')}, {count(cube.term.size, 'term')}"
    naming_map = figures.plot_naming_map(cube)
    scored = [row for row in rows if row.is_known.any()]
    if not scored:
        return Section(figures={"map": naming_map}, scope=scope, about=_ABOUT)
    frames = {"by_term": analysis.by_term(scored), "mistakes": analysis.mistakes(scored)}
    tables = {key: Table(frame, FORMATS) for key, frame in frames.items() if len(frame)}
    return Section(
        figures={"accuracy": figures.plot_naming(cube), "map": naming_map},
        tables={"scores": scores_table(rows), **tables},
        scope=scope,
        about=_ABOUT,
        warnings=_rare_term_warnings(analysis.fullest(scored)),
    )


def _verdict(answer: Any) -> str:
    if not answer.valid:
        return f"invalid; leniently, “{answer.named}”" if answer.named else "invalid"
    if pd.isna(answer.correct):
        return "no human term"
    return "correct" if answer.correct else "wrong"


def section(store: Store, cube: xr.Dataset) -> Section:
    commands = reply_commands(store, as_overrides(cube.attrs["protocol"]))
    if not cube.valid.notnull().any():
        return Section(commands=commands)
    answers = cube[["valid", "named", "correct"]].to_dataframe(["model", "question"]).reset_index()
    scored = answers.dropna(subset="valid")
    browser = browser_data(store, questions.read(store.questions), scored, _verdict, _BROWSER_BYTES)
    return replace(color_to_word(cube), commands=commands, facts={"browser": browser})
