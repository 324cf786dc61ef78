"""The report's section on layers."""

import re

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.experiments.thresholds.section import protocol_settings
from encoder_probe.plotting import chance_and_ceiling, finish_figure, new_figure, series_style, text
from encoder_probe.stage.experiment import Section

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


def section(experiment: EncoderExperiment, cube: xr.Dataset) -> Section:
    commands = experiment.commands(cube, protocol_settings(cube))
    for settings in commands:
        blocks = re.fullmatch(r"(\d+) blocks", layers := settings.pop("layers"))
        settings |= {"layers.count": blocks[1]} if blocks else {"layers.names": layers.split()}
    return Section({"layers": plot_depth(cube)}, {"layer_scores": layer_table(cube)}, commands)
