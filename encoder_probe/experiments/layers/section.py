"""The report's section on layers."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.encoder_base.controls import gain_table, paired_gain
from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.experiments.encoder_base.scene_figure import plot_scenes
from encoder_probe.experiments.thresholds.cube import by_unit, protocol_of, unit_name
from encoder_probe.experiments.thresholds.section import protocol_settings
from encoder_probe.plotting import chance_and_ceiling, finish_figure, new_figure, series_style, text
from encoder_probe.stage.experiment import Section
from encoder_probe.stimuli.cells import build_stimuli

TITLE = "Layers"
_NAMED_LINES = 12


def layer_table(cube: xr.Dataset) -> pd.DataFrame:
    columns = ["layer_name", "depth", "miou", "miou_in_gamut"]
    table = cube[columns].to_dataframe(["encoder", "layer"]).reset_index()
    return table.loc[table.depth.notna(), ["encoder", *columns]]


def summary(cube: xr.Dataset) -> pd.DataFrame:
    return layer_table(cube).assign(chance=float(cube.chance.mean()), ceiling=float(cube.ceiling.mean()))


def plot_depth(cube: xr.Dataset) -> Figure:
    """Alignment against depth. Of many encoders, those with the best layers are named."""
    axes = new_figure(9, 4.8).subplots()
    table = layer_table(cube)
    for index, label in enumerate(table.groupby("encoder").miou.max().sort_values(ascending=False).index):
        rows, named = table[table.encoder == label], index < _NAMED_LINES
        style = series_style(index) if named else {"color": "#d0d0d0", "zorder": 0}
        axes.plot(rows.depth, rows.miou, linewidth=1.1, markersize=4, label=text(label) if named else "others", **style)
    chance_and_ceiling(axes, cube, vertical=False)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.03), xlabel="depth (1 is the usual readout)", ylabel="mean IoU")
    return finish_figure(axes, 3)


def _gains(cube: xr.Dataset, *labels: str) -> Iterator[dict[str, Any]]:
    """At each layer that both rows have."""
    trained, untrained = (
        dict(zip(row.layer_name.values, by_unit(row.iou), strict=True)) for row in (cube.sel(encoder=x) for x in labels)
    )
    for name in trained:
        if name and name in untrained:
            yield {"layer_name": name, **paired_gain(trained[name], untrained[name])}


def section(experiment: EncoderExperiment, cube: xr.Dataset) -> Section:
    commands = experiment.commands(cube, protocol_settings(cube))
    for settings in commands:
        blocks = re.fullmatch(r"(\d+) blocks", layers := settings.pop("layers"))
        settings |= {"layers.count": blocks[1]} if blocks else {"layers.names": layers.split()}
    protocol = protocol_of(cube)
    scenes = plot_scenes(experiment.study.out, [(protocol, build_stimuli(protocol).for_scene()[0])])
    tables = {"layer_scores": layer_table(cube), **gain_table(cube, partial(_gains, cube))}
    return Section({"layers": plot_depth(cube), "scenes": scenes}, tables, commands, {"unit": unit_name(cube)})
