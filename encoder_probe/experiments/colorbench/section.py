"""The report's section on ColorBench."""

from typing import Any

import pandas as pd
import xarray as xr

from encoder_probe.experiments.colorbench import analysis
from encoder_probe.experiments.colorbench.experiment import ColorBenchExperiment
from encoder_probe.experiments.vlm_base.accuracy_figures import plot_against, plot_intervals
from encoder_probe.experiments.vlm_base.browser import browser_data
from encoder_probe.experiments.vlm_base.commands import asking_commands
from encoder_probe.stage.experiment import Section
from encoder_probe.stats import answered
from encoder_probe.store.study import Study


def _verdict(row: Any) -> str:
    def word(valid: float, correct: float, distance: float) -> str:
        verdict = "invalid" if not valid else "correct" if correct else "wrong"
        return verdict + (f" (ΔEOK {distance:.4g})" if pd.notna(distance) else "")

    strict = word(row.valid, row.correct, row.delta_e_ok)
    lenient = word(row.valid_lenient, row.correct_lenient, row.delta_e_ok_lenient)
    return strict if strict == lenient else f"{strict}; leniently, {lenient}"


def section(study: Study, cube: xr.Dataset) -> Section:
    answers, protocol = answered(cube), cube.attrs["protocol"]
    families, separations = analysis.by_family(answers), analysis.by_separation(answers)
    # Strict curves say nothing of colour for a model that wraps its JSON.
    reading = "lenient" if (answers.valid != answers.valid_lenient).mean() > 0.05 else "accuracy"
    curves = separations.assign(panel=separations.family + ": " + separations.axis) if len(separations) else separations
    curves = curves[curves.groupby("panel").separation.transform("nunique") > 1] if len(curves) else curves
    figures = {"family": plot_intervals(families, "family", 4, "lenient")}
    if len(curves):
        figures["separation"] = plot_against(
            curves, "panel", "separation", "separation (OKLCH)", y=reading, ordinal=True
        )
    for key, label in (("cost", "cost per question"), ("seconds", "seconds per question")):
        if families[key].notna().any():
            figures[key] = plot_against(families, "family", key, label, y=reading)
    tables = {
        "families": families,
        "separation": separations,
        "numeric": analysis.numeric(answers),
        "paired": analysis.paired_changes(answers),
        "same_different": analysis.same_different(answers),
    }
    own = {f"colorbench.{key}": protocol[key] for key in ("seed", "size")}
    if protocol["manifest"]:
        own = {"colorbench.manifest": str(ColorBenchExperiment.questions_folder(study))}
    browser = browser_data(study, ColorBenchExperiment.read_questions(study), answers, _verdict)
    tables = {key: table for key, table in tables.items() if len(table)}
    facts = {"asked": cube.sizes["question"], "browser": browser}
    return Section(figures, tables, asking_commands(study, own), facts, prefix="colorbench_")
