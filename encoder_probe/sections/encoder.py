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
from encoder_probe.plotting import (
    Labels,
    image_rows,
    styled,
    text,
)
from encoder_probe.scores.conditions import (
    condition_warnings,
)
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
    return image_rows(
        {text(scene.scene, labels, 20): examples.examples(out, scene, colors) for scene, colors in rows}, fig
    )


def means(cube: xr.Dataset, schema: Schema) -> pd.DataFrame:
    """Sum a cube up by each encoder's mean of each variable."""
    table = pd.DataFrame({"encoder": cube.encoder.values})
    for name in schema.own:
        if "encoder" in cube[name].dims and cube[name].dtype.kind in "biuf":
            others = set(cube[name].dims) - {"encoder"}
            table[f"mean {name}" if others else name] = cube[name].mean(others, skipna=False).values
    return table


def naming_settings(label: str, row: Provenance) -> dict[str, Any]:
    """List the settings that name this row on the command line, besides `encoder`."""
    model = row.spec(label)
    found: dict[str, Any] = {"weights": model.weights, "readout": model.readout, "metric": model.metric}
    found["label"] = model.given_label
    found |= {key: row.more[key] for key in ("group", "control") if not is_missing(row.more.get(key))}
    if model.checkpoint and row.series != checkpoint_paths.series_alone(model):
        found["series"] = row.series
    if model.backend in registry.OPEN_SIZES or row.more.get("input_size_setting") == row.input_size:
        found["input_size"] = row.input_size
    return {key: value for key, value in found.items() if value}


def _remark(label: str, row: Provenance, stage: str) -> str:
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
    groups: dict[str, dict[str, Any]] = {}
    remarks = []
    for label, row in provenance_by_encoder(cube).items():
        if remark := _remark(label, row, cube.attrs.get("stage_source", cube.attrs["stage"])):
            remarks.append(remark)
            continue
        for run in runs_of(label, row):
            run |= naming_settings(label, row)
            groups.setdefault(repr(run), {**shared, "encoder": [], **run})["encoder"].append(row.encoder_name)
    return [*sorted(groups.values(), key=lambda run: "control" in run), *remarks]  # a control must be there first


def _one_run(kind: type[EncoderSettings], _: str, row: Provenance) -> list[dict[str, Any]]:
    is_guarded = row.precision_guard and row.precision not in PLAIN
    precision = row.precision_setting if is_guarded else row.precision
    return [kind.row_as_overrides(kind.stored_per_row(row)) | {"precision": precision}]


def _scenes(store: Store, cube: xr.Dataset) -> list[Mapping[str, Any]]:
    """List the shared settings of one study for each scene in the cube."""
    if not store.layout.variants_of:
        return [cube.attrs["protocol"]] if "scene" in cube.attrs["protocol"] else []
    found = {each["scene"]: each for each in (variant.settings() for variant in reversed(store.variants()))}
    return [found[name] for name in dict.fromkeys(cube.scene.values) if name in found]


def with_shared_parts(
    own: Section, store: Store, cube: xr.Dataset, kind: type[EncoderSettings], *, is_users: bool
) -> Section:
    """Add them to an experiment's own section."""
    protocol = cube.attrs["protocol"]
    section = replace(own, figures=dict(own.figures), tables=dict(own.tables))
    # The user's own experiment may draw its own images, so a scene is shown only if they chose one.
    scenes = [] if is_users and protocol.get("scene") == "flat" else _scenes(store, cube)
    if scenes:
        colors = own.colors or (lambda _: examples.COLORS)
        shown = [(SceneSettings.parse(each), colors(each)) for each in scenes]
        section.figures["scenes"] = draw_scenes(store.out, shown)
    section.warnings = [*missing_controls(cube), *condition_warnings(cube), *own.warnings]
    names = set(cube.scene.values) if "scene" in cube.coords else {each["scene"] for each in scenes}
    if len(names) == 1:
        advice = "The result can change with the scene" + ("; stage=robustness tests that." if "iou" in cube else ".")
        section.warnings.insert(0, f"One scene only ({min(names)}). {advice}")
    if scenes and "scene" in protocol:
        section.scope = ", ".join(filter(None, [own.scope, f"scene “{protocol['scene']}”"]))
    if own.commands is None:
        section.commands = commands(cube, kind.as_overrides(protocol), partial(_one_run, kind))
    return section
