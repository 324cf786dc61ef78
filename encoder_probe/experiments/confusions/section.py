"""The report's section on confusions."""

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.confusions.cube import summary_table, worst_pairs
from encoder_probe.experiments.encoder_base.commands import measuring_commands
from encoder_probe.plotting import new_figure, text
from encoder_probe.stage.experiment import Section

_PAIRS_SHOWN = 8


def plot_swatches(pairs: pd.DataFrame) -> Figure:
    """A row for each encoder: its worst pairs side by side, each with its ΔE00."""
    groups = pairs.groupby("encoder", sort=False)
    rows, places = groups.ngroup(), groups.cumcount()
    figure = new_figure(11, 0.5 + 0.55 * groups.ngroups)
    axes = figure.subplots()
    for column, shift in (("color", 0), ("nearest", 0.33)):
        axes.barh(rows, 0.33, 0.8, places + shift, color=pairs[column], edgecolor="#999999", linewidth=0.3)
    for row, place, delta_e in zip(rows, places, pairs.delta_e, strict=True):
        axes.text(place + 0.69, row, f"{delta_e:.0f}", fontsize=8, va="center")
    axes.set_yticks(range(groups.ngroups), map(text, pairs.encoder.unique()), fontsize=8)
    axes.set(xticks=[], xlim=(-0.05, _PAIRS_SHOWN), ylim=(groups.ngroups - 0.5, -0.5), frame_on=False)
    return figure


def section(cube: xr.Dataset) -> Section:
    summary = summary_table(cube)
    pairs = worst_pairs(cube.sel(encoder=list(summary.encoder)), _PAIRS_SHOWN)
    commands = measuring_commands(cube, {f"confusions.{key}": value for key, value in cube.attrs["protocol"].items()})
    return Section(
        {"confusions": plot_swatches(pairs)}, {"confusions_summary": summary, "confusions_worst_pairs": pairs}, commands
    )
