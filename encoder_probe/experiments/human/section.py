"""The report's section on measured human data."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.human import DATASETS, FORMULAS, SCHEMA
from encoder_probe.experiments.human.cube import jackknives, with_scores
from encoder_probe.plotting import PAGE, Labels, finish_figure, model_rows, name_rows, new_figure, styled, text
from encoder_probe.scores.stats import comparison_table
from encoder_probe.sections.section import TEST_FORMATS, Format, Section, Table
from encoder_probe.stimuli.pairs import for_scene
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.wording import count

_FORMATS = {
    **TEST_FORMATS,
    **{key: Format(name) for key, name in DATASETS.items()},
    "dataset": Format(names=DATASETS),
    "observer": Format(names=FORMULAS),
    "difference": Format("STRESS above CIEDE2000’s"),
}


def _encoders_and_formulas(cube: xr.Dataset, score: str) -> pd.DataFrame:
    of_formulas = cube[f"formula_{score}"].to_pandas().rename("formula: {}".format)
    return pd.concat([cube[score].to_pandas(), of_formulas])


def score_table(cube: xr.Dataset, score: str) -> pd.DataFrame:
    """Tabulate encoders and formulas by dataset, in the order of their STRESS on the first."""
    order = _encoders_and_formulas(cube, "stress").iloc[:, 0].sort_values().index
    table = _encoders_and_formulas(cube, score).loc[order]
    return table.dropna(axis="columns", how="all").rename_axis("observer").reset_index()


@styled
def plot_stress(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw STRESS against human judgements, with 95% intervals, beside the colour-difference formulas.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/human.zarr")
    >>> report.plot_stress(cube).axes[0].get_xlabel()
    'STRESS'
    """
    cube = with_scores(SCHEMA.restore(cube))
    table, low, high = (score_table(cube, f"stress{end}").set_index("observer") for end in ("", "_low", "_high"))
    figure = new_figure(PAGE, 0.8 + 0.12 * len(table), fig)
    panels = figure.subplots(1, len(table.columns), sharey=True, squeeze=False)[0]
    low = low.reindex(columns=table.columns)  # a set without intervals has no column
    high = high.reindex(columns=table.columns)
    titles = {**DATASETS, **(labels or {})}
    row_names = {**FORMULAS, **(labels or {})}
    for axes, dataset in zip(panels, table, strict=True):
        model_rows(axes, table.index, (table[dataset], low[dataset], high[dataset]))
        axes.set(xlim=(0, 100), xlabel="STRESS", xticks=(0, 50))
        axes.set_title(text(dataset, titles), fontsize="small")
        axes.grid(True)
    name_rows(panels[0], [text(name, row_names, 36) for name in table.index])
    return finish_figure(axes, 6)


def _against_ciede2000(cube: xr.Dataset) -> pd.DataFrame:
    """Test by how much each encoder's STRESS is above CIEDE2000's, with Holm's adjustment within a set."""
    encoders = np.arange(cube.encoder.size)
    ciede2000 = np.full_like(encoders, cube.encoder.size)  # the first row after the encoders
    tables = {}
    for dataset in cube.dataset.values:
        test = jackknives(cube, dataset)["stress"].difference(encoders, ciede2000).test()
        tables[dataset] = comparison_table(cube.encoder.values, "", test).drop(columns="second")
    table = pd.concat(tables, names=["dataset"]).dropna(subset="difference").reset_index("dataset")
    return table.rename(columns={"first": "encoder"})


def section(cube: xr.Dataset) -> Section:
    cube = with_scores(cube)
    stress = score_table(cube, "stress")
    spearman = score_table(cube, "spearman")
    counts = pd.DataFrame({name: cube[name].values for name in ("dataset", "pairs", "left_out", "centres")})
    return Section(
        figures={"stress": plot_stress(cube)},
        tables={
            "stress": Table(stress, _FORMATS, digits=1, printed=stress),
            "spearman": Table(spearman, _FORMATS, digits=2, printed=spearman),
            "against_ciede2000": Table(_against_ciede2000(cube), _FORMATS, digits=1),
            "pairs": Table(counts, _FORMATS),
        },
        facts={"unmeasured": cube.encoder.values[cube.length.isnull().any("pair")].tolist()},
        scope=count(cube.pair.size, "pair"),
        about="STRESS is how far a model's distances are from proportional to people's judgements, from 0 to 100.",
        colors=lambda shared: for_scene(cube.srgb.values, SceneSettings.parse(shared))[:, 0],
    )
