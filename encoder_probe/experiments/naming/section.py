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


def scores_table(rows: list[Naming]) -> Table:
    patterns = {each.label: symptom(each) for each in rows}
    table = analysis.scores(rows)
    if any(patterns.values()):
        table["pattern"] = table.model.map(patterns).fillna("")
    return Table(table, FORMATS)


def symptom_warnings(cube: xr.Dataset) -> list[str]:
    rows = (each for each in analysis.namings(cube) if not each.label.startswith("baseline:"))
    labels = defaultdict(list)
    for each in rows:
        labels[symptom(each)].append(each.label)
    return [f"{some_of(names)}: {pattern}." for pattern, names in labels.items() if pattern]


def faults(cube: xr.Dataset) -> dict[str, str]:
    """Word the symptom of each model that has answered enough to show one."""
    rows = [each for each in analysis.namings(cube) if not each.label.startswith("baseline:")]
    patterns = {each.label: symptom(each) for each in rows if len(each.srgb) >= LEAST_ANSWERS}
    return {label: pattern and f"{label} shows a symptom: {pattern}." for label, pattern in patterns.items()}


def answers_remark(cube: xr.Dataset) -> str:
    return "" if np.isfinite(cube.human.values).any() else _NO_ANSWERS


def remarks(cube: xr.Dataset) -> str:
    return " ".join(filter(None, [answers_remark(cube), strictness_remark(cube)]))


def color_to_word(cube: xr.Dataset) -> Section:
    """Make the part that both stages have."""
    rows = analysis.namings(cube)
    scope = f"{count(len(cube.srgb), 'colour')}, {count(cube.term.size, 'term')}"
    section = Section(figures={"map": figures.plot_naming_map(cube)}, scope=scope, about=_ABOUT)
    if not (scored := [each for each in rows if each.is_known.any()]):
        return section
    frames = {"by_term": analysis.by_term(scored), "mistakes": analysis.mistakes(scored)}
    tables = {key: Table(each, FORMATS) for key, each in frames.items() if len(each)}
    most = max(scored, key=lambda each: len(each.srgb))
    counts = pd.Series(most.truth[most.is_known]).value_counts()
    if few := [most.terms[term] for term in counts.index[counts < 5]]:
        section.warnings.append(
            f"People gave {some_of(few)} to fewer than five of the colours, which widens the intervals."
        )
    return replace(
        section,
        figures={"accuracy": figures.plot_naming(cube), **section.figures},
        tables={"scores": scores_table(rows), **tables},
    )


def _verdict(row: Any) -> str:
    verdict = "no human term" if pd.isna(row.correct) else "correct" if row.correct else "wrong"
    return verdict if row.valid else f"invalid; leniently, “{row.named}”" if row.named else "invalid"


def section(store: Store, cube: xr.Dataset) -> Section:
    commands = reply_commands(store, as_overrides(cube.attrs["protocol"]))
    if not cube.valid.notnull().any():
        return Section(commands=commands)
    own = color_to_word(cube)
    answers = cube[["valid", "named", "correct"]].to_dataframe(["model", "question"]).reset_index()
    browser = browser_data(store, questions.read(store.questions), answers.dropna(subset="valid"), _verdict, 200_000)
    return replace(own, commands=commands, facts={"browser": browser})
