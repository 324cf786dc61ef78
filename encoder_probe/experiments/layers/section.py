"""The report's section on layers."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.experiments.encoder_base.controls import gain_table, missing_controls, paired_gain
from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.experiments.encoder_base.scene_figure import scene_rows, scene_warning
from encoder_probe.experiments.layers.cube import SHAPE
from encoder_probe.experiments.thresholds.cube import by_unit, protocol_of, restored, unit_name
from encoder_probe.experiments.thresholds.section import cell_warnings, protocol_settings
from encoder_probe.plotting import (
    COLUMN,
    PALE,
    Labels,
    chance_and_ceiling,
    finish_figure,
    new_axes,
    series_style,
    styled,
    text,
)
from encoder_probe.stage.experiment import Printed, Section
from encoder_probe.stats import mean_interval
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.wording import count, with_interval

TITLE = "Layers"
_NAMED_LINES = 12


def layer_table(cube: xr.Dataset) -> pd.DataFrame:
    columns = ["layer_name", "depth", "miou", "miou_in_gamut"]
    table = cube[columns].to_dataframe(["encoder", "layer"]).reset_index()
    return table.loc[table.depth.notna(), ["encoder", *columns]]


def summary(cube: xr.Dataset) -> pd.DataFrame:
    return layer_table(cube).assign(chance=float(cube.chance.mean()), ceiling=float(cube.ceiling.mean()))


@styled
def plot_layers(cube: xr.Dataset, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draws mean IoU against depth. Of many encoders, those with the best layers are named.

    Examples
    --------
    >>> report.plot_layers(xarray.open_zarr("outputs/study/layers.zarr"))  # doctest: +SKIP
    """
    cube = restored(cube, SHAPE)
    axes = new_axes(COLUMN, 2.6 + 0.12 * min(cube.encoder.size, _NAMED_LINES), ax)
    table = layer_table(cube)
    for index, label in enumerate(table.groupby("encoder").miou.max().sort_values(ascending=False).index):
        rows, named = table[table.encoder == label], index < _NAMED_LINES
        style = series_style(index) if named else {"color": PALE, "zorder": 0}
        axes.plot(rows.depth, rows.miou, label=text(label, labels) if named else "others", **style)
    chance_and_ceiling(axes, cube, vertical=False)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.03), xlabel="depth (1 is the usual readout)", ylabel="mean IoU")
    return finish_figure(axes, 3, ax)


def _gains(cube: xr.Dataset, *labels: str) -> Iterator[dict[str, Any]]:
    """At each layer that both rows have."""
    trained, untrained = (
        dict(zip(row.layer_name.values, by_unit(row.iou), strict=True)) for row in (cube.sel(encoder=x) for x in labels)
    )
    for name in trained:
        if name and name in untrained:
            yield {"layer_name": name, **paired_gain(trained[name], untrained[name])}


def _finding(cube: xr.Dataset) -> str:
    is_model = cube.paradigm != "baseline"
    scores = cube.miou.where(is_model | ~is_model.any()).fillna(-1)
    best = cube.isel(scores.argmax(...))
    last = float(cube.miou.sel(encoder=best.encoder).where(cube.depth.sel(encoder=best.encoder) == 1).max())
    told = f"Layer “{best.layer_name.item()}” of {best.encoder.item()} is best, at {float(best.depth):.0%} of its depth"
    score = with_interval(*mean_interval(by_unit(best.iou)[None])[:, 0])
    return f"{told}: mean IoU {score}, against {last:.3f} at its output."


def section(experiment: EncoderExperiment, cube: xr.Dataset) -> Section:
    commands = experiment.commands(cube, protocol_settings(cube))
    for settings in commands:
        blocks = re.fullmatch(r"(\d+) blocks", layers := settings.pop("layers"))
        settings |= {"layers.count": blocks[1]} if blocks else {"layers.names": layers.split()}
    protocol = protocol_of(cube)
    scenes = scene_rows(experiment.study.out, [(protocol, build_stimuli(protocol).for_scene()[0])])
    tables = {"layer_scores": layer_table(cube), **gain_table(cube, partial(_gains, cube))}
    table = tables["layer_scores"]
    rows = [by_unit(cube.iou.sel(encoder=x))[cube.depth.sel(encoder=x).notnull().values] for x in cube.encoder.values]
    _, low, high = mean_interval(np.vstack(rows))
    return Section(
        {"layers": plot_layers(cube), "scenes": scenes},
        tables,
        commands,
        {"unit": unit_name(cube)},
        scope=f"{count(cube.chance.size, 'cell')}, scene “{protocol.scene}”",
        finding=_finding(cube),
        warnings=[scene_warning(protocol.scene), *missing_controls(cube), *cell_warnings(cube)],
        printed={"layer_scores": Printed(table.iloc[:, :4].assign(low=low, high=high), ["miou"], within=["encoder"])},
    )
