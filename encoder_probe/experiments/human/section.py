"""The report's section on measured human data."""

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.encoder_base.commands import measuring_commands
from encoder_probe.experiments.human.cube import score_table
from encoder_probe.plotting import legend_below, new_figure, paradigm_style, text, tidy
from encoder_probe.stage.experiment import Section


def plot_stress(cube: xr.Dataset) -> Figure:
    table = score_table(cube, "stress").set_index("observer")
    kinds = table.index.to_series().map(cube.paradigm.to_series()).fillna("baseline").reset_index(drop=True)
    panels = new_figure(13, 1.4 + 0.2 * len(table)).subplots(1, len(table.columns), sharey=True, squeeze=False)[0]
    for axes, dataset in zip(panels, table, strict=True):
        for kind, rows in kinds.groupby(kinds).groups.items():
            label = "formula or baseline" if kind == "baseline" else text(kind)
            axes.plot(
                table[dataset].values[rows], rows, linestyle="", markersize=5, label=label, **paradigm_style(str(kind))
            )
        axes.set(xlim=(0, 100), ylim=(len(table) - 0.5, -0.5), xlabel="STRESS")
        axes.set_title(dataset, fontsize=10)
        axes.grid(color="#e8e8e8")
        tidy(axes)
    panels[0].set_yticks(range(len(table)), map(text, table.index))
    return legend_below(axes, 6)


def section(cube: xr.Dataset) -> Section:
    tables = {score: score_table(cube, score) for score in ("stress", "spearman")}
    tables["pairs"] = pd.DataFrame({name: cube[name].values for name in ("dataset", "pairs", "left_out")})
    own = {"human.pairs": "YOUR_PAIRS.csv"} if cube.attrs["protocol"]["own_pairs"] else {}
    return Section({"stress": plot_stress(cube)}, tables, measuring_commands(cube, own), prefix="human_")
