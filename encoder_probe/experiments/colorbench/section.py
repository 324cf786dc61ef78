"""The report's section on ColorBench."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.colorbench import BANDS, SCHEMA, analysis, questions
from encoder_probe.plotting import Labels, styled
from encoder_probe.scores.stats import answered
from encoder_probe.sections.section import Format, Section, Table, percentages
from encoder_probe.sections.vlm import (
    ACCURACY_FORMATS,
    browser_data,
    draw_against,
    draw_intervals,
    real_models,
    reply_commands,
    scored_answers,
    strictness_remark,
)
from encoder_probe.store.study import Store
from encoder_probe.wording import count, some_of

_USAGE = {"cost": "cost per question", "seconds": "seconds per question"}

_FORMATS = {
    **ACCURACY_FORMATS,
    **percentages(
        "exact", "right_when_same", "right_when_different", "consistency", says_a="Says A", says_same="Says “same”"
    ),
    **percentages(
        *(f"within_{band}" for band in BANDS), lenient="Accuracy, read leniently", lenient_valid="Valid, read leniently"
    ),
    **dict.fromkeys(("similarity", "tight_similarity"), Format(digits=1)),
    "separation": Format(style="significant"),
    "mean_delta_e": Format("Mean ΔE"),
    "median_delta_e": Format("Median ΔE"),
    "p90_delta_e": Format("90th percentile of ΔE"),
    "out_of_srgb": Format("Outside sRGB"),
}
_PRINTED = {
    "families": ["family", "model", "answered", "accuracy", "low", "high", "lenient", "chance"],
    "separation": ["model", "family", "axis", "separation", "accuracy", "low", "high"],
    "numeric": ["model", "family", "within_0.01", "within_0.05", "median_delta_e"],
    "paired": ["model", "comparison", "reading", "change", "low", "high"],
    "same_different": ["model", "reading", "says_same", "low", "high", "consistency"],
}


def _reading(answers: pd.DataFrame) -> str:
    """Choose the reading to draw. Strict curves say nothing of colour for a model that wraps its JSON."""
    return "lenient" if (answers.valid != answers.valid_lenient).mean() > 0.05 else "accuracy"


def separation_curves(separations: pd.DataFrame) -> pd.DataFrame:
    """Give each family and axis a panel, and leave out the panels that have only one separation."""
    family = separations.family
    axis = separations.axis
    curves = separations.assign(panel=family.where(family == axis, family + ": " + axis))
    return curves[curves.groupby("panel").separation.transform("nunique") > 1]


@styled
def plot_colorbench(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the accuracy in each family, with its 95% interval, and beside it the lenient reading's.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/colorbench.zarr")
    >>> report.plot_colorbench(cube).axes[0].get_title()
    'lightness'
    """
    families = analysis.by_family(scored_answers(cube, SCHEMA, "family"))
    return draw_intervals(families, "family", 4, "lenient", labels, fig)


@styled
def plot_separation(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw ColorBench's accuracy against the step between the options.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/colorbench.zarr")
    >>> report.plot_separation(cube).axes[0].get_xlabel()
    'separation (OKLCH)'
    """
    answers = scored_answers(cube, SCHEMA, "family")
    separations = analysis.by_separation(answers)
    curves = separation_curves(separations)
    if curves.empty:
        curves = separations.assign(panel=separations.family)
    reading = _reading(answers)
    return draw_against(curves, "panel", "separation", "separation (OKLCH)", labels, fig, y=reading, ordinal=True)


@styled
def plot_cost(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw ColorBench's accuracy against the cost of a question, or against its time where no cost is known.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/colorbench.zarr")
    >>> report.plot_cost(cube).axes[0].get_xlabel()
    'seconds per question'
    """
    answers = scored_answers(cube, SCHEMA, "family")
    families = analysis.by_family(answers)
    key = "cost" if families.cost.notna().any() else "seconds"
    return draw_against(families, "family", key, _USAGE[key], labels, fig, y=_reading(answers))


def _verdict_text(valid: float, correct: float, distance: float) -> str:
    if not valid:
        verdict = "invalid"
    elif correct:
        verdict = "correct"
    else:
        verdict = "wrong"
    return verdict if pd.isna(distance) else f"{verdict} (ΔEOK {distance:.4g})"


def _verdict(row: Any) -> str:
    strict = _verdict_text(row.valid, row.correct, row.delta_e_ok)
    lenient = _verdict_text(row.valid_lenient, row.correct_lenient, row.delta_e_ok_lenient)
    return strict if strict == lenient else f"{strict}; leniently, {lenient}"


def remarks(cube: xr.Dataset) -> str:
    return strictness_remark(cube)


def _tables(answers: pd.DataFrame, families: pd.DataFrame) -> dict[str, Table | pd.DataFrame]:
    frames = {
        "families": families,
        "separation": analysis.by_separation(answers),
        "numeric": analysis.numeric(answers),
        "paired": analysis.paired_changes(answers),
        "same_different": analysis.same_different(answers),
    }
    return {key: Table(frame, _FORMATS, printed=frame[_PRINTED[key]]) for key, frame in frames.items() if len(frame)}


def _figures(cube: xr.Dataset, answers: pd.DataFrame, families: pd.DataFrame) -> dict[str, Figure]:
    figures = {"family": plot_colorbench(cube)}
    if len(separation_curves(analysis.by_separation(answers))):
        figures["separation"] = plot_separation(cube)
    if families.cost.notna().any():
        figures["cost"] = plot_cost(cube)
    if families.seconds.notna().any():
        figures["seconds"] = plot_cost(cube.assign(cost=cube.cost * np.nan))  # without costs, it draws the time
    return figures


def _warnings(cube: xr.Dataset, answers: pd.DataFrame) -> list[str]:
    warnings = []
    size = cube.attrs["protocol"]["size"]
    if cube.question.size < size:
        warnings.append(f"Only {cube.question.size} of the {size} questions were asked.")
    modes = sorted(set(real_models(answers).get("mode", ())))
    if len(modes) > 1:
        warnings.append(
            f"The models were asked in different modes ({some_of(modes)}), which affects the strict scores."
        )
    return warnings


def section(store: Store, cube: xr.Dataset) -> Section:
    protocol = cube.attrs["protocol"]
    if protocol["manifest"]:
        shared = {"colorbench.manifest": str(store.questions)}
    else:
        shared = {"colorbench.seed": protocol["seed"], "colorbench.size": protocol["size"]}
    commands = reply_commands(store, shared)
    answers = answered(cube)
    if answers.empty:
        return Section(commands=commands)
    families = analysis.by_family(answers)
    return Section(
        figures=_figures(cube, answers, families),
        tables=_tables(answers, families),
        commands=commands,
        facts={"browser": browser_data(store, questions.read(store.questions), answers, _verdict)},
        scope=count(cube.question.size, "question"),
        about="Each family of questions measures something else. The card has a few, and the stage's view has all.",
        warnings=_warnings(cube, answers),
    )
