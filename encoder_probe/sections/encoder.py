"""What every section on encoders has: the scene, warnings, and commands to reproduce it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import NDArray

from encoder_probe.models.encoders import registry
from encoder_probe.models.options import PLAIN
from encoder_probe.models.weights import checkpoint_paths
from encoder_probe.plotting import Labels, image_rows, styled, text
from encoder_probe.scores.conditions import condition_warnings
from encoder_probe.scores.controls import missing_controls
from encoder_probe.sections import examples
from encoder_probe.sections.section import Section
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.store.cubes import provenance_by_encoder
from encoder_probe.store.results import Provenance, is_missing
from encoder_probe.store.schema import Schema
from encoder_probe.store.study import Store


@styled
def draw_scenes(
    out: Path, rows: Sequence[tuple[SceneSettings, NDArray[Any]]], *, labels: Labels = None, fig: Figure | None = None
) -> Figure:
    """Draw a row for each scene, with a few of its colours, which are given as the scene takes them."""
    images = {text(scene.scene, labels, 20): examples.examples(out, scene, colors) for scene, colors in rows}
    return image_rows(images, fig)


def means(cube: xr.Dataset, schema: Schema) -> pd.DataFrame:
    """Sum a cube up by each encoder's mean of each variable."""
    table = pd.DataFrame({"encoder": cube.encoder.values})
    for name in schema.stage_variables:
        if "encoder" in cube[name].dims and cube[name].dtype.kind in "biuf":
            other_dims = set(cube[name].dims) - {"encoder"}
            heading = f"mean {name}" if other_dims else name
            table[heading] = cube[name].mean(other_dims, skipna=False).values
    return table


def _model_settings(label: str, row: Provenance) -> dict[str, Any]:
    """List the settings that name this row on the command line, besides `encoder`."""
    model = row.spec(label)
    settings: dict[str, Any] = {
        "weights": model.weights,
        "readout": model.readout,
        "metric": model.metric,
        "label": model.given_label,
    }
    for key in ("group", "control"):
        if not is_missing(row.more.get(key)):
            settings[key] = row.more[key]
    if model.checkpoint and row.series != checkpoint_paths.series_alone(model):
        settings["series"] = row.series
    if model.backend in registry.OPEN_SIZES or row.more.get("input_size_setting") == row.input_size:
        settings["input_size"] = row.input_size
    return {key: value for key, value in settings.items() if value}


def _why_no_command(label: str, row: Provenance, stage: str) -> str:
    """Say why no command reproduces this row, if none does."""
    if row.is_earlier_point(label):
        return f"{label}: its file has since been overwritten with a later step."
    if row.spec(label).backend == "module":
        return f"From Python: probe(YOUR_MODULE, stage={stage!r}, label={label!r}), with this protocol."
    return ""


def commands(
    cube: xr.Dataset, shared: Mapping[str, Any], runs_of: Callable[[str, Provenance], Iterable[dict[str, Any]]]
) -> list[Mapping[str, object] | str]:
    """List the commands that reproduce a cube. `runs_of` gives the further settings of each run that made a row."""
    stage = cube.attrs.get("stage_source", cube.attrs["stage"])
    by_settings: dict[str, dict[str, Any]] = {}  # encoders with the same settings share a command
    remarks = []
    for label, row in provenance_by_encoder(cube).items():
        if remark := _why_no_command(label, row, stage):
            remarks.append(remark)
            continue
        for run in runs_of(label, row):
            settings = run | _model_settings(label, row)
            command = by_settings.setdefault(repr(settings), {**shared, "encoder": [], **settings})
            command["encoder"].append(row.encoder_name)
    # A command that names a control comes after those that may measure it.
    in_order = sorted(by_settings.values(), key=lambda command: "control" in command)
    return [*in_order, *remarks]


def _one_run(kind: type[EncoderSettings], _label: str, row: Provenance) -> list[dict[str, Any]]:
    """Give the further settings of a row that one run made, as `runs_of` for `commands`."""
    is_guarded = row.precision_guard and row.precision not in PLAIN
    precision = row.precision_setting if is_guarded else row.precision
    return [kind.row_as_overrides(kind.stored_per_row(row)) | {"precision": precision}]


def _scenes(store: Store, cube: xr.Dataset) -> list[Mapping[str, Any]]:
    """Give shared settings for each scene in the cube. Of several variants with one scene, the first is taken."""
    if not store.layout.variants_of:
        protocol = cube.attrs["protocol"]
        return [protocol] if "scene" in protocol else []
    by_scene: dict[str, dict[str, Any]] = {}
    for variant in store.variants():
        settings = variant.settings()
        by_scene.setdefault(settings["scene"], settings)
    return [by_scene[name] for name in dict.fromkeys(cube.scene.values) if name in by_scene]


def _one_scene_warning(cube: xr.Dataset, scenes: Sequence[Mapping[str, Any]]) -> list[str]:
    names = set(cube.scene.values) if "scene" in cube.coords else {settings["scene"] for settings in scenes}
    if len(names) != 1:
        return []
    ending = "; stage=robustness tests that." if "iou" in cube else "."
    return [f"One scene only ({names.pop()}). The result can change with the scene{ending}"]


def with_shared_parts(
    original: Section, store: Store, cube: xr.Dataset, kind: type[EncoderSettings], *, is_users: bool
) -> Section:
    """Add the scenes, the warnings and the commands to a copy of an experiment's section."""
    protocol = cube.attrs["protocol"]
    section = replace(original, figures=dict(original.figures), tables=dict(original.tables))
    # The user's own experiment may draw its own images, so a scene is shown only if they chose one.
    scenes = [] if is_users and protocol.get("scene") == "flat" else _scenes(store, cube)
    if scenes:
        rows = []
        for settings in scenes:
            colors = section.colors(settings) if section.colors else examples.COLORS
            rows.append((SceneSettings.parse(settings), colors))
        section.figures["scenes"] = draw_scenes(store.out, rows)
        if "scene" in protocol:
            scene = f"scene “{protocol['scene']}”"
            section.scope = f"{section.scope}, {scene}" if section.scope else scene
    section.warnings = [
        *_one_scene_warning(cube, scenes),
        *missing_controls(cube),
        *condition_warnings(cube),
        *section.warnings,
    ]
    if section.commands is None:
        section.commands = commands(cube, kind.as_overrides(protocol), partial(_one_run, kind))
    return section
