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
    """List them for a figure, from any selection of a cube. `needs` is a coordinate that the stage's cube has."""
    if needs not in getattr(cube, "variables", ()) or (answers := answered(schema.restore(cube))).empty:
        raise ProbeError(f"This needs a cube of stage={schema.stage} that has scored replies.")
    return answers


def _panels(
    table: pd.DataFrame, by: str, columns: int, height: float, labels: Labels, fig: Figure | None
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    groups = table.groupby(by, sort=False)
    for axes, (name, part) in zip(new_panels(groups.ngroups, columns, height, fig, 0.5), groups, strict=True):
        axes.set_title(text(name, labels))
        yield axes, part


def draw_intervals(
    table: pd.DataFrame, panel: str, columns: int, second: str | None, labels: Labels, fig: Figure | None
) -> Figure:
    """Draw a row for each model: its accuracy with its interval. `second` names another score to show beside it."""
    models = list(dict.fromkeys(table.model))
    for place, (axes, part) in enumerate(_panels(table, panel, columns, 0.65 + 0.13 * len(models), labels, fig)):
        rows = part.model.map(models.index)
        model_rows(axes, part.model, (part.accuracy, part.low, part.high), rows)
        if second:
            axes.plot(part[second], rows, "k|", markersize=6, label=second)
        if "chance" in part and part.chance.notna().any():
            axes.axvline(part.chance.mean(), color="black", linestyle=":", linewidth=1, label="chance")
        name_rows(axes, [text(model, labels, 36) if place % columns == 0 else "" for model in models])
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
    for axes, part in _panels(table.dropna(subset=x), panel, 4, 1.7, labels, fig):
        values = list(dict.fromkeys(part[x]))
        for model, rows in part.groupby("model", sort=False):
            across = rows[x].map(values.index) if ordinal else rows[x]
            order = np.argsort(across.values)
            style = model_style(model)
            ends = rows.reindex(columns=[y, *(f"{y}_{end}".removeprefix("accuracy_") for end in ("low", "high"))])
            interval_line(axes, across.values[order], ends.values[order].T, style | {"label": text(model, labels)})
        if "chance" in part and part.chance.notna().any():
            axes.axhline(part.chance.mean(), color="black", linestyle=":", linewidth=1, label="chance")
        if ordinal:
            axes.set_xticks(
                range(len(values)), [text(value) for value in values], rotation=45 if len(values) > 4 else 0
            )
        else:
            axes.set_xlim(0, 1.15 * part[x].max() or 1)
        axes.set(ylim=(-0.05, 1.05))
        axes.set_xlabel(label)
        if (place := axes.get_subplotspec()) is None or place.is_first_col() or table[panel].nunique() == 1:
            axes.set_ylabel("accuracy" if y == "accuracy" else f"{y} accuracy")
    return finish_figure(axes, 3)


def real_models(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the baselines' rows, unless it has no others."""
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
    """Count each model's replies that have no score, where the cube tells them apart."""
    if "filtered" not in cube:
        return []
    questions = cube.filtered.dims[1:]  # none, where the cube has the counts already
    asked = cube.filtered.count(questions) if questions else cube.asked
    warnings = []
    for place, label in enumerate(cube.model.values):
        for name, cause in UNSCORED.items():
            if number := int(cube[name][place].sum()):
                told = f"{label}: {number} of {int(asked[place])} replies not scored ({cause})."
                warnings.append(f"{told} {_ADVICE.get(name, '')}".strip())
    return warnings


def serving_warnings(cube: xr.Dataset) -> list[str]:
    warnings = []
    for label in cube.model.values:
        row = {name: each.item() for name, each in cube.sel(model=label).coords.items() if not each.dims}
        if row.get("mode") == SCHEMA_IGNORED:
            warnings.append(f"{label}: the server took the JSON schema and ignored it, which lowers the strict scores.")
        if ", " in row.get("provider", ""):
            warnings.append(f"{label} was served by several providers ({row['provider']}), whose copies may differ.")
    return warnings


def account_settings(group: str, replies: Sequence[Reply]) -> dict[str, Any]:
    """List the key's variable, the prices and the cap of the last reply. The variable is never left to its default."""
    account = replies[-1].account if replies else None
    if account is None:
        is_openai = bool(replies) and replies[-1].settings.get("api.base_url") == OPENAI_URL
        account = {"key_env": OPENAI_KEY if is_openai else "YOUR_KEY_VARIABLE"}
    return {f"{group}.{key}": value for key, value in ({"key_env": None} | account).items()}


def _as_asked(replies: Sequence[Reply]) -> dict[str, Any]:
    """List the settings of a row's replies, with all that a default might now fill in otherwise."""
    first = min(replies, key=attrgetter("filtered"))
    settings = dict(first.settings)
    if first.identity:
        settings |= {"generation.mode": first.mode, "precision": precision_setting(first.identity)}
    if "api.base_url" in settings:
        settings = {"api.detail": "auto"} | settings | account_settings("api", replies)
        if not first.schema_sent and settings["api.schema"] != "always":
            settings["generation.mode"] = "text"
    return settings


def _selections(wanted: Wanted, replies: Replies) -> list[dict[str, Any]]:
    """List the selections that made a row. Where nothing tells how some replies came, all the questions cover them."""
    if wanted.ids is None or replies.keys() <= set(wanted.ids):
        return [wanted.selection]
    return [*wanted.earlier, wanted.selection] if wanted.earlier else [{}]


def reply_commands(
    store: Store, shared: Mapping[str, object], more: Callable[[str, Mapping[str, Any]], dict[str, Any]] = lambda *_: {}
) -> list[dict[str, object]]:
    """List the settings that reproduce each model's replies. `more` adds what a label's selection needs besides."""
    commands = []
    for label, replies in all_replies(store).items():
        if not Record(store, label).read().state:  # an adapter has none, since its base model's command makes it
            continue
        every = list(replies.values())
        names = {"vlm": every[0].source} | ({"label": label} if label != every[0].source else {})
        for selection in _selections(Wanted.read(store, label), replies):
            commands.append({**names, **shared, **selection, **more(label, selection), **_as_asked(every)})
    return commands


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_REPLY else f"{text[:_LONGEST_REPLY]}…"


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
    for question in select_evenly([each for each in questions if each.id in by_question], None):
        assert isinstance(question.image, Path)
        name = os.path.relpath(question.image, store.out)
        if name not in images:
            if image_bytes < 0:
                continue
            images[name] = data_uri(question.image.read_bytes())
            image_bytes -= len(images[name])
        rows = list(by_question[question.id].itertuples())
        own = [replies.get(row.model, {}).get(question.id, Reply("(its file is gone)")) for row in rows]
        shown[question.id] = {
            "id": question.id,
            "kind": question.stratum,
            "image": name,
            "prompt": question.prompt,
            "truth": rows[0].truth,
            "replies": [
                [
                    row.model,
                    _short(final_text(reply)),
                    verdict(row),
                    bool(row.correct != 0),
                    _short(reasoning_of(reply)),
                ]
                for row, reply in zip(rows, own, strict=True)
            ],
        }
    in_order = [shown[each.id] for each in questions if each.id in shown]
    return {"questions": in_order, "images": images, "total": len(by_question)}
