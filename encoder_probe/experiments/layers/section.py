"""The report's section on layers."""

import re
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.encoder_base.commands import measuring_commands
from encoder_probe.experiments.layers.cube import layer_table
from encoder_probe.experiments.thresholds.section import protocol_settings
from encoder_probe.plotting import chance_and_ceiling, legend_below, new_figure, series_style, text, tidy
from encoder_probe.stage.experiment import Section

_NAMED_LINES = 12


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
    tidy(axes)
    return legend_below(axes, 3)


def _settings_of(row: dict[str, Any]) -> dict[str, object]:
    if blocks := re.fullmatch(r"(\d+) blocks", row["layers"]):
        return {"solver": row["solver"], "layers.count": blocks[1]}
    return {"solver": row["solver"], "layers.names": tuple(row["layers"].split())}


def section(cube: xr.Dataset) -> Section:
    commands = measuring_commands(cube, protocol_settings(cube), _settings_of)
    facts = {"cells": cube.chance.size, "interpolated": bool((cube.solver == "adaptive").any())}
    return Section({"layers": plot_depth(cube)}, {"layer_scores": layer_table(cube)}, commands, facts)
