"""The report's section on measured human data."""

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.plotting import finish_figure, new_figure, paradigm_style, text
from encoder_probe.stage.experiment import Section

TITLE = "Human judgements"


def score_table(cube: xr.Dataset, score: str) -> pd.DataFrame:
    """Encoders and formulas by dataset, in the order of their STRESS on COMBVD."""

    def both(name: str) -> pd.DataFrame:
        return pd.concat([cube[name].to_pandas(), cube[f"formula_{name}"].to_pandas().rename("formula: {}".format)])

    order = both("stress").combvd.sort_values().index
    return both(score).loc[order].dropna(axis="columns", how="all").rename_axis("observer").reset_index()


def summary(cube: xr.Dataset) -> pd.DataFrame:
    return score_table(cube, "stress").rename(columns={"observer": "STRESS (lower is better)"})


def plot_stress(cube: xr.Dataset) -> Figure:
    table = score_table(cube, "stress").set_index("observer")
    kinds = table.index.to_series().map(cube.paradigm.to_series()).fillna("baseline").reset_index(drop=True)
    panels = new_figure(13, 1.4 + 0.2 * len(table)).subplots(1, len(table.columns), sharey=True, squeeze=False)[0]
    for axes, dataset in zip(panels, table, strict=True):
        for kind, rows in kinds.groupby(kinds).groups.items():
            label = {"label": "formula or baseline"} if kind == "baseline" else {}
            axes.plot(table[dataset].values[rows], rows, **paradigm_style(str(kind)) | label)
        axes.set(xlim=(0, 100), ylim=(len(table) - 0.5, -0.5), xlabel="STRESS", title=dataset)
        axes.grid(color="#e8e8e8")
    panels[0].set_yticks(range(len(table)), map(text, table.index))
    return finish_figure(axes, 6)


def section(experiment: EncoderExperiment, cube: xr.Dataset) -> Section:
    tables = {score: score_table(cube, score) for score in ("stress", "spearman")}
    tables["pairs"] = pd.DataFrame({name: cube[name].values for name in ("dataset", "pairs", "left_out")})
    own = {"human.pairs": "YOUR_PAIRS.csv"} if cube.attrs["protocol"]["own_pairs"] else {}
    return Section({"stress": plot_stress(cube)}, tables, experiment.commands(cube, own), prefix="human_")
