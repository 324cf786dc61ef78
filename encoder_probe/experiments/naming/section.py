"""The report's section on naming, and the part of it that `words` shares."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from encoder_probe.experiments.naming import analysis, figures, questions, typed
from encoder_probe.experiments.naming.analysis import Naming
from encoder_probe.experiments.naming.symptoms import symptom
from encoder_probe.stages.section import TEST_FORMATS, Format, Section, Table, percentages
from encoder_probe.stages.vlm_section import NOTHING_SCORED, browser_data, reply_commands
from encoder_probe.stats import detectable
from encoder_probe.store.study import Store
from encoder_probe.wording import best_of, count, some_of, with_interval

FORMATS = {
    **TEST_FORMATS,
    **percentages(
        "chance", "worst_template", "best_template", "share", "trained", "gain", "difference", untrained="Control’s"
    ),
    **percentages(accuracy="Accuracy", lenient="Read leniently", valid="Valid replies"),
    "divergence": Format("Divergence (bits)", 2),
    "people": Format("People say"),
    "called": Format("It says"),
}
_NO_ANSWERS = "People have none of these terms for these colours, so there is a map and no accuracy."


def scores_table(rows: list[Naming]) -> Table:
    patterns = {each.label: symptom(each) for each in rows}
    table = analysis.scores(rows)
    if any(patterns.values()):
        table["pattern"] = table.model.map(patterns).fillna("")
    return Table(table, FORMATS, highest=["accuracy"])


def summary(cube: xr.Dataset) -> pd.DataFrame:
    return analysis.scores(analysis.namings(cube))


def symptom_warnings(cube: xr.Dataset) -> list[str]:
    rows = (each for each in analysis.namings(cube) if not each.label.startswith("baseline:"))
    labels = defaultdict(list)
    for each in rows:
        labels[symptom(each)].append(each.label)
    return [f"{some_of(names)}: {pattern}." for pattern, names in labels.items() if pattern]


def _contenders(rows: list[Naming], labels: Collection[str]) -> list[Naming]:
    scored = [each for each in rows if each.is_known.any()]
    return [each for each in scored if each.label in labels] or scored


def naming_finding(cube: xr.Dataset, labels: Collection[str]) -> str:
    """Sum up the rows with these labels, or all if there are none."""
    if not (rows := _contenders(analysis.namings(cube), labels)):
        return _NO_ANSWERS
    best = max(rows, key=lambda each: each.accuracy()[0])
    compared = analysis.comparisons(rows)
    tied = (
        int(((compared["first"] == best.label) & ~(compared.differs & (compared.difference > 0))).sum())
        if len(compared)
        else 0
    )
    accuracy = with_interval(*best.accuracy().tolist(), percent=True)
    subject = best_of(best.label, len(rows), 1 + tied)
    told = f"{subject} gives people's term for {accuracy} of the colours, balanced over the terms."
    told += f" Chance is {1 / len(best.terms):.0%}"
    for baseline in analysis.with_prototypes([best])[1:]:
        told += f", and naming the nearest prototype in CIELAB gives {baseline.accuracy()[0]:.0%}"
    return f"{told}."


def _models(cube: xr.Dataset) -> list[str]:
    return [label for label in cube.model.values if not label.startswith("baseline:")]


def finding(cube: xr.Dataset) -> str:
    return naming_finding(cube, _models(cube)) if cube.valid.notnull().any() else NOTHING_SCORED


def color_to_word(cube: xr.Dataset, contenders: list[str]) -> Section:
    """Make the part that both stages have, but for the finding. The `contenders` are compared, or else all rows."""
    rows = analysis.namings(cube)
    scope = f"{count(len(cube.srgb), 'colour')}, {count(cube.term.size, 'term')}"
    section = Section(figures={"map": figures.plot_naming_map(cube)}, scope=scope)
    if not (scored := [each for each in rows if each.is_known.any()]):
        return section
    chosen = _contenders(rows, contenders)
    compared = analysis.comparisons(chosen)
    ends = compared if len(compared) else analysis.scores(chosen)
    frames = {"by_term": analysis.by_term(scored), "mistakes": analysis.mistakes(scored), "comparisons": compared}
    counts = pd.Series(chosen[0].truth[chosen[0].is_known]).value_counts()
    few = [chosen[0].terms[term] for term in counts.index[counts < 5]]
    return replace(
        section,
        figures={"accuracy": figures.plot_naming(cube), **section.figures},
        tables={
            "scores": scores_table(rows),
            **{key: Table(each, FORMATS) for key, each in frames.items() if len(each)},
        },
        detectable=detectable(ends.low, ends.high, "percentage points", are_differences=bool(len(compared)), scale=100),
        warnings=[f"People gave {some_of(few)} to fewer than five of the colours, which widens the intervals."]
        * bool(few),
    )


def _verdict(row: Any) -> str:
    verdict = "no human term" if pd.isna(row.correct) else "correct" if row.correct else "wrong"
    return verdict if row.valid else f"invalid; leniently, “{row.named}”" if row.named else "invalid"


def section(store: Store, cube: xr.Dataset) -> Section:
    commands = reply_commands(store, typed(cube.attrs["protocol"]))
    if not cube.valid.notnull().any():
        return Section(commands=commands, finding=NOTHING_SCORED)
    own = color_to_word(cube, _models(cube))
    answers = cube[["valid", "named", "correct"]].to_dataframe(["model", "question"]).reset_index()
    browser = browser_data(store, questions.read(store.questions), answers.dropna(subset="valid"), _verdict, 200_000)
    return replace(own, commands=commands, finding=finding(cube), facts={"browser": browser})
