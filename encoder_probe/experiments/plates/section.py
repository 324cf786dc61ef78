"""The report's section on the plates."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from encoder_probe.experiments.plates import analysis
from encoder_probe.experiments.plates.experiment import PlatesExperiment, benchmarks_file
from encoder_probe.experiments.plates.figures import plot_examples
from encoder_probe.experiments.plates.judge import ERRORS
from encoder_probe.experiments.vlm_base.accuracy_figures import plot_against, plot_intervals
from encoder_probe.experiments.vlm_base.browser import browser_data
from encoder_probe.experiments.vlm_base.commands import asking_commands
from encoder_probe.stage.experiment import Section
from encoder_probe.stats import answered
from encoder_probe.store.atomic import read_json
from encoder_probe.store.study import Study

_BROWSER_BYTES = 3_000_000


def _verdict(row: Any) -> str:
    errors = [name.replace("_", " ") for name in ERRORS if getattr(row, f"error_{name}")]
    return f"wrong ({errors[0]})" if errors else "correct"


def plate_scores(study: Study, cube: xr.Dataset, shared: Mapping[str, object], **more: pd.DataFrame) -> Section:
    """What this section and the one on fine-tuning both show. `more` adds tables."""
    answers = answered(cube)
    tables = {
        "tasks": analysis.by_task(answers),
        "categories": analysis.by_category(answers),
        "axes": analysis.by_axis(answers),
        "contrast": analysis.by_contrast(answers),
        "errors": analysis.error_shares(answers),
        **more,
    }
    tables = {key: table for key, table in tables.items() if len(table)}
    figures = {
        "axes": plot_against(tables["axes"], "task", "axis", "palette", ordinal=True),
        "contrast": plot_against(tables["contrast"], "task", "contrast", "colour contrast (ΔE00)", ordinal=True),
    }
    if (table := tables.get("categories")) is not None:
        figures["categories"] = plot_intervals(table.assign(panel=table.task + ": " + table.category), "panel", 5)
    browser = browser_data(study, PlatesExperiment.read_questions(study), answers, _verdict, _BROWSER_BYTES)
    facts = {"browser": browser, "synonyms": cube.attrs["meteor_synonyms"]}
    return Section(figures, tables, asking_commands(study, shared), facts, prefix=f"{study.stage}_")


def section(study: Study, cube: xr.Dataset) -> Section:
    answers = answered(cube)
    more = {"judges": analysis.judge_agreement(answers), "raters": analysis.rater_agreement(answers)}
    unmatched: list[str] = []
    if benchmarks := read_json(benchmarks_file(study)):
        more["benchmarks"], unmatched = analysis.correlations(answers, pd.DataFrame(benchmarks))
    found = plate_scores(study, cube, {f"plates.{key}": value for key, value in study.settings().items()}, **more)
    found.figures["examples"] = plot_examples(PlatesExperiment.read_questions(study))
    judges = sorted(set(filter(None, cube.judge.values)))
    found.facts |= {"plates_asked": answers.group.nunique(), "judges": judges, "unmatched": unmatched}
    return found
