"""The report's section on measured human data."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.human import DATASETS, FORMULAS, SCHEMA
from encoder_probe.experiments.human.cube import jackknives, with_scores
from encoder_probe.plotting import (
    PAGE,
    Labels,
    finish_figure,
    interval_rows,
    name_rows,
    new_figure,
    paradigm_style,
    styled,
    text,
)
from encoder_probe.stages.controls import gain_row, trained_or_all
from encoder_probe.stages.section import TEST_FORMATS, Format, Section, Table
from encoder_probe.stats import SCORES, Jackknife, comparison_table, detectable, tied_with
from encoder_probe.stimuli.pairs import COMBVD, for_scene
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.wording import best_of, count, with_interval

Jackknives = dict[tuple[str, str], Jackknife]  # by dataset and score

_SCORE_NAMES = {"stress": "STRESS", "spearman": "Spearman’s ρ"}
_FORMATS = {
    **TEST_FORMATS,
    **{key: Format(name) for key, name in DATASETS.items()},
    "dataset": Format(names=DATASETS),
    "score": Format(names=_SCORE_NAMES),
    **dict.fromkeys(("observer", "second"), Format(names=FORMULAS)),
    "stress": Format(_SCORE_NAMES["stress"], 1),
    "spearman": Format(_SCORE_NAMES["spearman"], 2),
}


def score_table(cube: xr.Dataset, score: str) -> pd.DataFrame:
    """Tabulate encoders and formulas by dataset, in the order of their STRESS on the first."""

    def both(name: str) -> pd.DataFrame:
        return pd.concat([cube[name].to_pandas(), cube[f"formula_{name}"].to_pandas().rename("formula: {}".format)])

    order = both("stress").iloc[:, 0].sort_values().index
    return both(score).loc[order].dropna(axis="columns", how="all").rename_axis("observer").reset_index()


def summary(cube: xr.Dataset) -> pd.DataFrame:
    return score_table(cube, "stress").rename(columns={"observer": "STRESS (lower is better)"})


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
    kinds = table.index.to_series().map(cube.paradigm.to_series()).fillna("baseline").reset_index(drop=True)
    figure = new_figure(PAGE, 1.1 + 0.12 * len(table), fig)
    panels = figure.subplots(1, len(table.columns), sharey=True, squeeze=False)[0]
    for axes, dataset in zip(panels, table, strict=True):
        for kind, rows in kinds.groupby(kinds).groups.items():
            look = paradigm_style(str(kind)) | ({"label": "formula or baseline"} if kind == "baseline" else {})
            value, *ends = (each.reindex(columns=[dataset]).values[rows, 0] for each in (table, low, high))
            interval_rows(axes, rows, value, ends[0], ends[1], look)
        axes.set(xlim=(0, 100), xlabel="STRESS", xticks=(0, 50))
        axes.set_title(text(dataset, {**DATASETS, **(labels or {})}), fontsize="small")
        axes.grid(True)
    name_rows(panels[0], [text(name, {**FORMULAS, **(labels or {})}, 36) for name in table.index])
    return finish_figure(axes, 6)


def _intervals(cube: xr.Dataset) -> pd.DataFrame:
    names = [f"{score}{end}" for score in SCORES for end in ("", "_low", "_high")]
    long = [score_table(cube, name).melt("observer", var_name="dataset").assign(name=name) for name in names]
    table = pd.concat(long).pivot_table("value", ["dataset", "observer"], "name", sort=False)
    return table.reindex(columns=names).rename_axis(columns=None).reset_index()


def _comparisons(cube: xr.Dataset, found: Jackknives) -> pd.DataFrame:
    """Compare every two encoders, and each against CIEDE2000, with Holm's adjustment within a dataset and a score."""
    labels = np.array([*cube.encoder.values, f"formula: {cube.formula.values[0]}"], dtype=object)
    first, second = np.triu_indices(len(labels), 1)
    tables = {
        key: comparison_table(labels[first], labels[second], each.difference(first, second).test())
        for key, each in found.items()
    }
    return pd.concat(tables, names=["dataset", "score"]).dropna(subset="difference").reset_index(["dataset", "score"])


def _gains(cube: xr.Dataset, found: Jackknives, *labels: str) -> Iterator[dict[str, Any]]:
    """Yield the gain in each data set, which is the fall in STRESS."""
    rows = cube.indexes["encoder"].get_indexer(labels)
    for dataset in cube.dataset.values:
        each = found[dataset, "stress"]
        trained, untrained = each.score[rows]
        yield {"dataset": dataset, **gain_row(trained, untrained, each.difference(rows[1:], rows[:1]).test())}


def curve_scores(cube: xr.Dataset) -> dict[str, Floats]:
    stress = with_scores(cube)[["stress", "stress_low", "stress_high"]].isel(dataset=0)
    return {f"STRESS on {DATASETS.get(stress.dataset.item())} (lower is better)": stress.to_dataarray().values}


def _main_set(cube: xr.Dataset) -> str:
    return str(cube.dataset.values[0])


def finding(cube: xr.Dataset) -> str:
    own = trained_or_all(with_scores(cube)).sel(dataset=(dataset := _main_set(cube)))
    place = int(np.argmin(own.stress.fillna(100).values))
    best = own.isel(encoder=place)
    stress = with_interval(float(best.stress), float(best.stress_low), float(best.stress_high), 0)
    subject = best_of(best.encoder.item(), own.encoder.size, tied_with(place, own.stress_low, own.stress_high))
    told = f"On the judged pairs of “{DATASETS[dataset]}”, {subject} has a STRESS of {stress}"
    return f"{told}, against {float(own.formula_stress[0]):.0f} for CIEDE2000. Lower is better."


def section(cube: xr.Dataset) -> Section:
    cube = with_scores(cube)
    found = {(name, score): each for name in cube.dataset.values for score, each in jackknives(cube, name).items()}
    stress, spearman = (score_table(cube, score) for score in SCORES)
    sets = [name for name in stress.columns[1:] if name not in COMBVD or _main_set(cube) != "combvd"]
    intervals = _intervals(cube)
    pooled = intervals[intervals.dataset.isin([_main_set(cube), "own"])]
    compared = _comparisons(cube, found)
    printed = compared[(compared.dataset == _main_set(cube)) & (compared.score == "stress")]
    resolved = detectable(printed.low, printed.high, "in STRESS")
    printed = printed.drop(columns=["dataset", "score", "differs"])
    printed = printed.rename(columns={"first": f"STRESS on {DATASETS[_main_set(cube)]} of", "second": "Minus that of"})
    counts = pd.DataFrame({name: cube[name].values for name in ("dataset", "pairs", "left_out", "centres")})
    return Section(
        figures={"stress": plot_stress(cube)},
        tables={
            "stress": Table(stress, _FORMATS, digits=1, printed=stress[["observer", *sets]], lowest=sets),
            "spearman": Table(spearman, _FORMATS, digits=2, printed=spearman, highest=list(spearman.columns[1:])),
            "intervals": Table(
                intervals, _FORMATS, printed=pooled, highest=["spearman"], lowest=["stress"], within=["dataset"]
            ),
            "comparisons": Table(compared, _FORMATS | {"Minus that of": _FORMATS["second"]}, digits=2, printed=printed),
            "pairs": Table(counts, _FORMATS),
        },
        facts={"unmeasured": cube.encoder.values[cube.length.isnull().any("pair")].tolist()},
        scope=count(cube.pair.size, "pair"),
        finding=finding(cube),
        detectable=resolved,
        colors=lambda shared: for_scene(cube.srgb.values, SceneSettings.parse(shared))[:, 0],
        gain=partial(_gains, cube, found),
        gain_formats=_FORMATS,
    )
