"""The report's section on measured human data."""

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.human.experiment import score_table
from encoder_probe.plotting import legend_below, new_figure, paradigm_style, text, tidy
from encoder_probe.report.commands import measuring_commands
from encoder_probe.report.exports import Exports
from encoder_probe.store.study import Study

TITLE = "Human judgements"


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


def context(study: Study, cube: xr.Dataset, exports: Exports) -> dict[str, Any]:
    counts = pd.DataFrame({name: cube[name].values for name in ("dataset", "pairs", "left_out")})
    own = {"human.pairs": "YOUR_PAIRS.csv"} if cube.attrs["protocol"]["own_pairs"] else {}
    return {
        "figure": exports.figure("human_stress", plot_stress(cube)),
        "stress": exports.table("human_stress", score_table(cube, "stress")),
        "spearman": exports.table("human_spearman", score_table(cube, "spearman")),
        "counts": exports.table("human_pairs", counts),
        "commands": measuring_commands(cube, {"stage": "human", **own}),
    }
