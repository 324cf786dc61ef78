"""The report's section on the plates."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

from encoder_probe.color.deficiency import DEFICIENCIES, simulate
from encoder_probe.color.spaces import linear_to_srgb, srgb_to_xyz
from encoder_probe.experiments.plates import (
    BENCHMARKS_FILE,
    ERRORS,
    PLATES_FOLDER,
    SCHEMA,
    analysis,
    llm_judge,
    questions,
)
from encoder_probe.plotting import PAGE, Labels, new_figure, styled, text
from encoder_probe.scores.stats import answered
from encoder_probe.sections.section import Format, Section, Table, percentages
from encoder_probe.sections.vlm import (
    ACCURACY_FORMATS,
    NOTHING_SCORED,
    account_settings,
    browser_data,
    draw_against,
    draw_intervals,
    reply_commands,
    scored_answers,
)
from encoder_probe.stimuli.plates.questions import read_questions
from encoder_probe.store.files import read_json
from encoder_probe.store.replies import every_reply
from encoder_probe.store.study import Store
from encoder_probe.wording import count, some_of

_FORMATS = {
    **ACCURACY_FORMATS,
    **percentages("weighted", "agreement", *ERRORS, llm="LLM judge", llm_agreement="LLM judge agrees"),
    **percentages(human="Human raters", human_agreement="Raters agree"),
    "meteor": Format("METEOR", 2),
    "llm_judged": Format("Judged by the LLM"),
    "human_judged": Format("Rated by people"),
    "pearson_r": Format("Pearson’s r", 2),
    "cohen_kappa": Format("Cohen’s κ"),
    "fleiss_kappa": Format("Fleiss’s κ"),
}
_COMPARED_WITHIN = {
    "tasks": ["task"],
    "categories": ["task", "category"],
    "axes": ["task", "axis"],
    "contrast": ["task", "contrast"],
}
_BROWSER_BYTES = 3_000_000


@styled
def plot_plates(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the accuracy on the plates by task and category, with 95% intervals.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/plates.zarr")
    >>> report.plot_plates(cube).axes[0].get_title()
    'CVTE: number'
    """
    table = analysis.by_category(scored_answers(cube, SCHEMA, "palette"))
    return draw_intervals(table.assign(panel=table.task + ": " + table.category), "panel", 5, None, labels, fig)


@styled
def plot_plate_palettes(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the accuracy on the plates by named hues, confusion line and control.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/plates.zarr")
    >>> report.plot_plate_palettes(cube).axes[0].get_xlabel()
    'palette'
    """
    table = analysis.by_axis(scored_answers(cube, SCHEMA, "palette"))
    return draw_against(table, "task", "axis", "palette", labels, fig, ordinal=True)


@styled
def plot_plate_contrast(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the accuracy on the plates by colour contrast.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/plates.zarr")
    >>> report.plot_plate_contrast(cube).axes[0].get_xlabel()
    'colour contrast (ΔE00)'
    """
    table = analysis.by_contrast(scored_answers(cube, SCHEMA, "palette"))
    return draw_against(table, "task", "contrast", "colour contrast (ΔE00)", labels, fig, ordinal=True)


@styled
def plot_plate_examples(out: str | Path, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw a plate of each palette from the study in `out`: as shown, in luminance alone, and for each deficiency.

    Examples
    --------
    >>> from encoder_probe import report
    >>> report.plot_plate_examples("outputs/study").axes[0].get_title()
    'as shown'
    """
    drawn = [question for question in read_questions(Path(out, PLATES_FOLDER), 1) if question.image_sha256]
    by_contrast = sorted(drawn, key=lambda question: question.entry["contrast"])
    chosen = {question.entry["axis"]: question for question in by_contrast}  # the highest contrast of each kind
    kinds = [kind for kind in ("hue", *DEFICIENCIES, "control") if kind in chosen]
    figure = new_figure(PAGE, 0.2 + 1.35 * len(kinds), fig)
    for kind, row in zip(kinds, figure.subplots(len(kinds), 5, squeeze=False), strict=True):
        with Image.open(str(chosen[kind].image)) as image:
            srgb = np.asarray(image.reduce(2)) / 255
        luminance = srgb_to_xyz(srgb)[..., [1, 1, 1]]
        views = {"as shown": srgb, "luminance": linear_to_srgb(luminance).clip(0, 1)}
        views |= {f"{name} simulation": simulate(srgb, name) for name in DEFICIENCIES}
        for axes, (title, view) in zip(row, views.items(), strict=True):
            axes.imshow(view)
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_title(title if kind == kinds[0] else "")
        row[0].set_ylabel(f"{text(kind, labels)} (ΔE00 {chosen[kind].entry['contrast']:.0f})")
    return figure


def _verdict(row: Any) -> str:
    errors = [name.replace("_", " ") for name in ERRORS if getattr(row, f"error_{name}")]
    return f"wrong ({errors[0]})" if errors else "correct"


def remarks(cube: xr.Dataset) -> str:
    answers = answered(cube)
    if answers.empty:
        return NOTHING_SCORED
    return "Only controls were scored." if (answers.axis == "control").all() else ""


def _failed_controls(by_axis: pd.DataFrame) -> list[str]:
    controls = by_axis[(by_axis.axis == "control") & ~by_axis.model.str.startswith("baseline:")]
    accuracy = controls.groupby("model").accuracy.mean()
    failed = accuracy.index[accuracy < 0.5].tolist()
    if not failed:
        return []
    return [f"Most dark-on-light controls were missed by {some_of(failed)}, so low scores say little of colour."]


def _table(key: str, frame: pd.DataFrame) -> Table:
    within = _COMPARED_WITHIN.get(key)
    if not within:
        return Table(frame, _FORMATS)
    printed = frame[[*within, "model", "answered", "accuracy", "low", "high"]]
    return Table(frame, _FORMATS, printed=printed)


def plate_scores(
    store: Store, cube: xr.Dataset, commands: Sequence[Mapping[str, object]], **more: pd.DataFrame
) -> Section:
    """Make what this section and the one on fine-tuning both show. `more` adds tables."""
    answers = answered(cube)
    if answers.empty:
        return Section(commands=commands)
    frames = {
        "tasks": analysis.by_task(answers),
        "categories": analysis.by_category(answers),
        "axes": analysis.by_axis(answers),
        "contrast": analysis.by_contrast(answers),
        "errors": analysis.error_shares(answers),
        **more,
    }
    frames = {key: frame for key, frame in frames.items() if len(frame)}
    plots = {
        "categories": plot_plates,
        "axes": plot_plate_palettes,
        "contrast": plot_plate_contrast,
    }
    return Section(
        figures={key: plot(cube) for key, plot in plots.items() if key in frames},
        tables={key: _table(key, frame) for key, frame in frames.items()},
        commands=commands,
        facts={"browser": browser_data(store, questions.read(store.questions), answers, _verdict, _BROWSER_BYTES)},
        scope=count(answers.group.nunique(), "plate"),
        about="Accuracy is how often a model names the figure in a plate, with or without a hint of its category.",
        warnings=_failed_controls(frames["axes"]),
    )


def _judge_settings(store: Store, label: str, selection: Mapping[str, Any]) -> dict[str, Any]:
    if not selection.get("judge.base_url"):
        return {}
    verdicts = every_reply(llm_judge.verdicts_file(store, label, selection["judge.model"]))
    return account_settings("judge", verdicts)


def section(store: Store, cube: xr.Dataset) -> Section:
    shared = {f"plates.{key}": value for key, value in store.settings().items()}
    commands = reply_commands(store, shared, partial(_judge_settings, store))
    answers = answered(cube)
    if answers.empty:
        return plate_scores(store, cube, commands)
    more = {"judges": analysis.judge_agreement(answers), "raters": analysis.rater_agreement(answers)}
    unmatched: list[str] = []
    if benchmarks := read_json(store.out / BENCHMARKS_FILE):
        more["benchmarks"], unmatched = analysis.correlations(answers, pd.DataFrame(benchmarks))
    section = plate_scores(store, cube, commands, **more)
    section.figures["examples"] = plot_plate_examples(store.out)
    judges = {judge for judge in cube.judge.values if judge}
    section.facts |= {"judges": sorted(judges), "unmatched": unmatched}
    scored = answers.group.nunique()
    size = cube.attrs["protocol"]["size"]
    if scored < size:
        section.warnings.append(f"Only {scored} of the {size} plates were scored.")
    return section
