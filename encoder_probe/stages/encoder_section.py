"""What every section on encoders has: the scene, training curves, gains, warnings, and commands to reproduce it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import PLAIN
from encoder_probe.models.weights import checkpoint_paths
from encoder_probe.plotting import (
    Labels,
    finish_figure,
    image_rows,
    interval_rows,
    name_rows,
    new_panels,
    series_style,
    styled,
    text,
)
from encoder_probe.stages import examples
from encoder_probe.stages.conditions import (
    condition_pairs,
    condition_tables,
    condition_warnings,
    conditions_finding,
    curve_rows,
    has_groups,
    pooled_points,
)
from encoder_probe.stages.controls import control_pairs, missing_controls
from encoder_probe.stages.plan import row_settings
from encoder_probe.stages.section import TEST_FORMATS, Format, Section, Table
from encoder_probe.stages.settings import EncoderSettings
from encoder_probe.stats import detectable
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.store.cubes import provenance_by_encoder
from encoder_probe.store.results import Provenance, is_missing
from encoder_probe.store.schema import Schema
from encoder_probe.store.study import Store

_CONTROL_GAP = 0.15  # of the steps' span

_CURVE_FORMATS = {"at": Format("Step or epoch", 0)}


def _draw(axes: Axes, table: pd.DataFrame, styles: Mapping[str, int], labels: Labels) -> None:
    """Draw the runs, with the control apart from step 0, where a fine-tuning run is pretrained."""
    first, last = table["at"].min(), table["at"].max()
    control_at = first - _CONTROL_GAP * max(last - first, 1)
    for series, rows in table.groupby("series"):
        style = series_style(styles[str(series)])
        trained = rows.dropna(subset="at")
        axes.plot(trained["at"], trained.score, label=text(series, labels), **style)
        axes.fill_between(trained["at"], trained.low, trained.high, color=style["color"], alpha=0.15, linewidth=0)
        for control in rows[rows["at"].isna()].itertuples():
            ends = [control_at, trained["at"].iloc[0]], [control.score, trained.score.iloc[0]]
            axes.plot(*ends, color=style["color"], linestyle=":", linewidth=1)
            axes.vlines(control_at, control.low, control.high, color="black", linewidth=1)
            axes.plot(control_at, control.score, "ko", markerfacecolor="white")
    ticks = {
        tick: f"{tick:,.0f}" for tick in MaxNLocator(5, integer=True).tick_values(first, last) if first <= tick <= last
    }
    ticks |= {control_at: "control"} if table["at"].isna().any() else {}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(xlabel=table.unit.iloc[0], ylabel=text(table.measure.iloc[0]))


@styled
def draw_curves(table: pd.DataFrame, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    parts = table.groupby(["measure", "unit"], sort=False)
    styles = {x: n for n, x in enumerate(table.series.unique())}
    for axes, (_, part) in zip(new_panels(parts.ngroups, 2, 2.2, fig), parts, strict=True):
        _draw(axes, part, styles, labels)
    return finish_figure(axes, 2)


def curve_table(cube: xr.Dataset, scores: Mapping[str, Floats]) -> pd.DataFrame:
    """List the points, if the cube has any. Each score is 3 × encoder: value, low and high."""
    if (runs := curve_rows(cube)).empty:
        return pd.DataFrame()
    controls = runs.merge(pd.DataFrame(control_pairs(cube), columns=["encoder", "control"]), on="encoder")
    controls = controls.assign(encoder=controls.control, at=np.nan)[runs.columns].drop_duplicates()
    points = pd.concat([controls, runs]).sort_values("series", kind="stable")
    tables = (
        points.assign(measure=name).join(
            pd.DataFrame(values.T, cube.encoder.values, ["score", "low", "high"]), "encoder"
        )
        for name, values in scores.items()
    )
    points = pd.concat(tables, ignore_index=True)
    return pooled_points(points, cube) if has_groups(cube) else points


@styled
def draw_conditions(means: pd.DataFrame, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    parts = means.groupby("measure", sort=False)
    height = 0.7 + 0.14 * means.condition.nunique()
    for axes, (measure, rows) in zip(new_panels(parts.ngroups, 2, height, fig, 0), parts, strict=True):
        interval_rows(axes, range(len(rows)), rows.score, rows.low, rows.high, series_style(0))
        name_rows(axes, [text(name, labels) for name in rows.condition])
        axes.set_xlabel(f"{text(measure)}, with 95% interval")
    return finish_figure(axes, 1)


def _with_conditions(section: Section, cube: xr.Dataset, scores: Mapping[str, Floats]) -> Section:
    """Put the groups first, in a section whose own figures show single runs."""
    means, compared = condition_tables(cube, scores)
    tables = {"conditions": Table(means), "condition_comparisons": Table(compared, TEST_FORMATS)}
    first = compared[compared.measure == means.measure.iloc[0]]
    return replace(
        section,
        figures={"conditions": draw_conditions(means), **section.figures},
        tables={**tables, **section.tables},
        finding=conditions_finding(means, compared),
        detectable=detectable(first.low, first.high, f"in {means.measure.iloc[0]}"),
    )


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
    return [kind.typed_row(row_settings(kind, row)) | {"precision": precision}]


def _scenes(store: Store, cube: xr.Dataset) -> list[Mapping[str, Any]]:
    """List the shared settings of one study for each scene in the cube."""
    if not store.layout.variants_of:
        return [cube.attrs["protocol"]] if "scene" in cube.attrs["protocol"] else []
    found = {each["scene"]: each for each in (variant.settings() for variant in reversed(store.variants()))}
    return [found[name] for name in dict.fromkeys(cube.scene.values) if name in found]


def with_shared_parts(
    own: Section,
    store: Store,
    cube: xr.Dataset,
    kind: type[EncoderSettings],
    scores: Mapping[str, Floats],
    *,
    pools_runs: bool,
) -> Section:
    """Add them to an experiment's own section. `scores` are those for training curves and conditions."""
    protocol = cube.attrs["protocol"]
    section = replace(own, figures=dict(own.figures), tables=dict(own.tables))
    if scores and has_groups(cube) and not pools_runs:
        section = _with_conditions(section, cube, scores)
    elif scores and not own.detectable:
        measure, (_, low, high) = next(iter(scores.items()))
        section.detectable = detectable(low, high, f"in {measure}", are_differences=False)
    if scenes := _scenes(store, cube):
        colors = own.colors or (lambda _: examples.COLORS)
        section.figures["scenes"] = draw_scenes(
            store.out, [(SceneSettings.parse(each), colors(each)) for each in scenes]
        )
    if scores and len(points := curve_table(cube, scores)):
        section.figures["training_curves"] = draw_curves(points)
        section.tables["training_curves"] = Table(points, _CURVE_FORMATS)
    untrained = cube.weights.to_series()[cube.paradigm.values == "untrained"]
    gains = [
        {"encoder": label, "control": untrained.get(control, control), **row}
        for label, control in (condition_pairs if pools_runs else control_pairs)(cube)
        for row in (own.gain(label, control) if own.gain else ())
    ]
    if gains:
        section.tables["training_gain"] = Table(pd.DataFrame(gains), {**TEST_FORMATS, **own.gain_formats})
    section.warnings = [*missing_controls(cube), *condition_warnings(cube), *own.warnings]
    names = set(cube.scene.values) if "scene" in cube.coords else {each["scene"] for each in scenes}
    if len(names) == 1:
        advice = "The result can change with the scene" + ("; stage=robustness tests that." if "iou" in cube else ".")
        section.warnings.insert(0, f"One scene only ({min(names)}). {advice}")
    if "scene" in protocol:
        section.scope = ", ".join(filter(None, [own.scope, f"scene “{protocol['scene']}”"]))
    if own.commands is None:
        section.commands = commands(cube, kind.typed(protocol), partial(_one_run, kind))
    return section
