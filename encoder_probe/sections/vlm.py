"""What the sections on VLMs share: figures of accuracy, warnings, commands, and the browser of questions."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.errors import ProbeError
from encoder_probe.models.vlm.asker import precision_setting
from encoder_probe.models.vlm.options import OPENAI_KEY, OPENAI_URL
from encoder_probe.models.vlm.reading import SCHEMA_IGNORED, UNSCORED, final_text, reasoning_of
from encoder_probe.plotting import (
    Labels,
    data_uri,
    finish_figure,
    interval_line,
    model_rows,
    model_style,
    name_rows,
    new_panels,
    text,
)
from encoder_probe.scores.stats import answered
from encoder_probe.sections.section import TEST_FORMATS, Format, percentages
from encoder_probe.stimuli.question import Question, select_evenly
from encoder_probe.store.records import Record
from encoder_probe.store.replies import Replies, Reply, Wanted, all_replies
from encoder_probe.store.schema import Schema
from encoder_probe.store.study import Store
from encoder_probe.wording import some_of

NOTHING_SCORED = "No reply could be scored."
ACCURACY_FORMATS = {
    **percentages("accuracy", "chance", "before", "after", "change", valid="Valid replies"),
    **TEST_FORMATS,
    "cost": Format(style="significant"),
    "seconds": Format(digits=2),
}
_LONGEST_REPLY = 600
_FEW_INVALID = 0.05
_ADVICE = {
    "truncated": "A higher generation.max_tokens, in another out, would let it finish.",
    "reasoning_only": "The server may be putting the answer into its reasoning field; api.schema=never can help.",
    "errored": "The same command asks them again.",
}


def scored_answers(cube: xr.Dataset, schema: Schema, needs: str) -> pd.DataFrame:
    """List the scored answers in any selection of a cube. `needs` is a coordinate that only this stage's cube has."""
    if needs in getattr(cube, "variables", ()):
        answers = answered(schema.restore(cube))
        if not answers.empty:
            return answers
    raise ProbeError(f"This needs a cube of stage={schema.stage} that has scored replies.")


def _panels(
    table: pd.DataFrame, by: str, columns: int, height: float, labels: Labels, fig: Figure | None
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    """Give a titled panel for each value of the column `by`, with the rows that have that value."""
    groups = table.groupby(by, sort=False)
    panels = new_panels(groups.ngroups, columns, height, fig, 0.5)
    for axes, (name, part) in zip(panels, groups, strict=True):
        axes.set_title(text(name, labels))
        yield axes, part


def _has_chance(table: pd.DataFrame) -> bool:
    return "chance" in table and bool(table.chance.notna().any())


def draw_intervals(
    table: pd.DataFrame, panel: str, columns: int, second: str | None, labels: Labels, fig: Figure | None
) -> Figure:
    """Draw a row for each model: its accuracy with its interval. `second` names another score to show beside it."""
    models = list(dict.fromkeys(table.model))
    height = 0.65 + 0.13 * len(models)
    for place, (axes, part) in enumerate(_panels(table, panel, columns, height, labels, fig)):
        rows = part.model.map(models.index)
        model_rows(axes, part.model, (part.accuracy, part.low, part.high), rows)
        if second:
            axes.plot(part[second], rows, "k|", markersize=6, label=second)
        if _has_chance(part):
            axes.axvline(part.chance.mean(), color="black", linestyle=":", linewidth=1, label="chance")
        is_first_column = place % columns == 0
        name_rows(axes, [text(model, labels, 36) if is_first_column else "" for model in models])
        axes.set(xlim=(-0.05, 1.05), xlabel="accuracy")
    return finish_figure(axes, 3)


def draw_against(
    table: pd.DataFrame,
    panel: str,
    x: str,
    label: str,
    labels: Labels,
    fig: Figure | None,
    *,
    y: str = "accuracy",
    ordinal: bool = False,
) -> Figure:
    """Draw accuracy against `x`, a series for each model. An ordinal axis spaces its values evenly."""
    value_and_ends = ["accuracy", "low", "high"] if y == "accuracy" else [y, f"{y}_low", f"{y}_high"]
    for axes, part in _panels(table.dropna(subset=x), panel, 4, 1.7, labels, fig):
        values = list(dict.fromkeys(part[x]))
        for model, rows in part.groupby("model", sort=False):
            across = rows[x].map(values.index) if ordinal else rows[x]
            order = np.argsort(across.values)
            style = model_style(model) | {"label": text(model, labels)}
            ends = rows.reindex(columns=value_and_ends)
            interval_line(axes, across.values[order], ends.values[order].T, style)
        if _has_chance(part):
            axes.axhline(part.chance.mean(), color="black", linestyle=":", linewidth=1, label="chance")
        if ordinal:
            rotation = 45 if len(values) > 4 else 0
            axes.set_xticks(range(len(values)), [text(value) for value in values], rotation=rotation)
        else:
            axes.set_xlim(0, 1.15 * part[x].max() or 1)
        axes.set(ylim=(-0.05, 1.05))
        axes.set_xlabel(label)
        place = axes.get_subplotspec()
        if place is None or place.is_first_col() or table[panel].nunique() == 1:
            axes.set_ylabel("accuracy" if y == "accuracy" else f"{y} accuracy")
    return finish_figure(axes, 3)


def real_models(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the baselines' rows, unless the table has no others."""
    is_model = ~table.model.str.startswith("baseline:")
    return table[is_model] if is_model.any() else table


def strictness_remark(cube: xr.Dataset) -> str:
    """Say whose replies were often not in the form asked for, since the scores count those as wrong."""
    if cube.valid.isnull().all():
        return NOTHING_SCORED
    invalid = 1 - cube.valid.mean("question").to_series().dropna()
    often = [f"{label} ({share:.0%})" for label, share in invalid.items() if share > _FEW_INVALID]
    if not often:
        return ""
    return f"Invalid replies count as wrong, and {some_of(often)} gave many. The report also reads them leniently."


def unscored_warnings(cube: xr.Dataset) -> list[str]:
    """Say how many of each model's replies have no score, and why, if the cube records that."""
    if "filtered" not in cube:
        return []
    question_dims = cube.filtered.dims[1:]  # the psychometric cube has none: it holds counts
    asked = cube.filtered.count(question_dims) if question_dims else cube.asked
    warnings = []
    for place, label in enumerate(cube.model.values):
        for name, cause in UNSCORED.items():
            if number := int(cube[name][place].sum()):
                warning = f"{label}: {number} of {int(asked[place])} replies not scored ({cause})."
                warnings.append(f"{warning} {_ADVICE.get(name, '')}".strip())
    return warnings


def serving_warnings(cube: xr.Dataset) -> list[str]:
    warnings = []
    for label in cube.model.values:
        row = {name: value.item() for name, value in cube.sel(model=label).coords.items() if not value.dims}
        if row.get("mode") == SCHEMA_IGNORED:
            warnings.append(f"{label}: the server took the JSON schema and ignored it, which lowers the strict scores.")
        if ", " in row.get("provider", ""):
            warnings.append(f"{label} was served by several providers ({row['provider']}), whose copies may differ.")
    return warnings


def account_settings(group: str, replies: Sequence[Reply]) -> dict[str, Any]:
    """List the key's variable, the prices and the spending cap that the last reply was asked with.

    The variable is always named, even as None, so that a command never falls back on the default key.
    """
    account = replies[-1].account if replies else None
    if account is None:
        is_openai = bool(replies) and replies[-1].settings.get("api.base_url") == OPENAI_URL
        account = {"key_env": OPENAI_KEY if is_openai else "YOUR_KEY_VARIABLE"}
    account = {"key_env": None} | account
    return {f"{group}.{key}": value for key, value in account.items()}


def _as_asked(replies: Sequence[Reply]) -> dict[str, Any]:
    """List the settings that a row's replies were asked with, including any whose default might now differ."""
    first = min(replies, key=attrgetter("filtered"))  # the first that was not filtered, if there is one
    settings = dict(first.settings)
    if first.identity:  # only a local model has one
        settings |= {"generation.mode": first.mode, "precision": precision_setting(first.identity)}
    if "api.base_url" in settings:
        settings = {"api.detail": "auto"} | settings | account_settings("api", replies)
        if not first.schema_sent and settings["api.schema"] != "always":
            settings["generation.mode"] = "text"
    return settings


def _selections(wanted: Wanted, replies: Replies) -> list[dict[str, Any]]:
    """List the selections of questions that reproduce a row."""
    if wanted.ids is None or replies.keys() <= set(wanted.ids):
        return [wanted.selection]
    if wanted.earlier:
        return [*wanted.earlier, wanted.selection]
    return [{}]  # nothing records how the other replies were selected, so ask every question


def reply_commands(
    store: Store, shared: Mapping[str, object], more: Callable[[str, Mapping[str, Any]], dict[str, Any]] = lambda *_: {}
) -> list[dict[str, object]]:
    """List the settings that reproduce each model's replies. `more` adds what a label's selection needs besides."""
    commands = []
    for label, replies in all_replies(store).items():
        if not Record(store, label).read().state:  # an adapter has none, since its base model's command makes it
            continue
        in_order = list(replies.values())
        source = in_order[0].source
        names = {"vlm": source}
        if label != source:
            names["label"] = label
        for selection in _selections(Wanted.read(store, label), replies):
            commands.append({**names, **shared, **selection, **more(label, selection), **_as_asked(in_order)})
    return commands


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_REPLY else f"{text[:_LONGEST_REPLY]}…"


def _browser_reply(answer: Any, reply: Reply, verdict: str) -> list[object]:
    """Give one model's reply as browser.js takes it. An answer that has no truth does not count as missed."""
    return [answer.model, _short(final_text(reply)), verdict, bool(answer.correct != 0), _short(reasoning_of(reply))]


def browser_data(
    store: Store,
    questions: Sequence[Question],
    answers: pd.DataFrame,
    verdict: Callable[[Any], str],
    image_bytes: int = 6_000_000,
) -> dict[str, Any]:
    """Give browser.js as many questions as fit, spread evenly. `answers` has model, question, truth and correct."""
    by_question = dict(iter(answers.groupby("question")))
    replies = all_replies(store)
    images: dict[str, str] = {}
    shown = {}
    answered_questions = [question for question in questions if question.id in by_question]
    for question in select_evenly(answered_questions, None):
        assert isinstance(question.image, Path)
        name = os.path.relpath(question.image, store.out)
        if name not in images:
            if image_bytes < 0:
                continue
            images[name] = data_uri(question.image.read_bytes())
            image_bytes -= len(images[name])
        rows = list(by_question[question.id].itertuples())
        shown_replies = []
        for row in rows:
            reply = replies.get(row.model, {}).get(question.id, Reply("(its file is gone)"))
            shown_replies.append(_browser_reply(row, reply, verdict(row)))
        shown[question.id] = {
            "id": question.id,
            "kind": question.stratum,
            "image": name,
            "prompt": question.prompt,
            "truth": rows[0].truth,
            "replies": shown_replies,
        }
    in_order = [shown[question.id] for question in questions if question.id in shown]
    return {"questions": in_order, "images": images, "total": len(by_question)}
