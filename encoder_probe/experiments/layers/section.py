"""The cube of scores by layer, and the report's section on it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.experiments.layers import SCHEMA
from encoder_probe.experiments.thresholds.cube import (
    by_unit,
    cell_coordinates,
    reference_colors,
    restored,
    solver_error,
    stimulus_variables,
    with_means,
)
from encoder_probe.experiments.thresholds.section import ABOUT_IOU, IOU_FORMATS, cell_warnings
from encoder_probe.plotting import (
    COLUMN,
    Labels,
    chance_and_ceiling,
    finish_figure,
    interval_line,
    new_axes,
    series_looks,
    styled,
)
from encoder_probe.scores.conditions import pooled, rows_of
from encoder_probe.scores.design import contenders
from encoder_probe.scores.runs import Runs
from encoder_probe.scores.stats import comparison_table, stacked_tests
from encoder_probe.sections.section import Format, Section, Table
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.results import Result, facts_of
from encoder_probe.store.schema import stacked
from encoder_probe.store.study import Store
from encoder_probe.wording import count, some_of, with_interval

_FORMATS = IOU_FORMATS | {"layer_name": Format("Layer"), "depth": Format(digits=2)}
_NAMED_LINES = 12


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    protocol = Protocol.parse(store.settings())
    shared = stimulus_variables(build_stimuli(protocol))
    values = {name: stacked([each.arrays[name] for each in results.values()]) for name in ("depth", "layer_name")}
    values["iou"] = stacked([each.arrays["iou"].reshape(-1, *protocol.shape) for each in results.values()])
    values |= {name: shared[name] for name in ("chance", "ceiling", "reference_in_gamut")}
    return with_means(SCHEMA.cube(values | cell_coordinates(protocol), facts_of(results), protocol.to_json()))


def _runs(cube: xr.Dataset, layers: Sequence[tuple[str, int]]) -> Runs:
    """Gather the scores of these conditions, each at a layer's place."""
    rows, scores = rows_of(cube), by_unit(cube)
    errors = solver_error(cube)
    by_run = [scores[rows[name], place] for name, place in layers]
    return Runs.of(by_run, [errors[rows[name]].mean() for name, _ in layers])


def layer_table(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each condition and layer. `layer` is its place."""
    columns = ["layer_name", "depth", "miou", "miou_in_gamut"]
    table = (
        pooled(cube, columns[2:])[columns]
        .drop_vars("layer", errors="ignore")
        .to_dataframe(["encoder", "layer"])
        .reset_index()
    )
    table = table.loc[table.depth.notna(), ["encoder", "layer", *columns]].reset_index(drop=True)
    _, low, high = _runs(cube, list(zip(table.encoder, table.layer, strict=True))).interval()
    return table.assign(low=low, high=high)[["encoder", "layer", *columns[:3], "low", "high", columns[3]]]


@styled
def plot_layers(cube: xr.Dataset, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw mean IoU against depth, with 95% intervals. Of many encoders, those with the best layers are named.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/layers.zarr")
    >>> report.plot_layers(cube).axes[0].get_ylabel()
    'mean IoU'
    """
    cube = restored(cube, SCHEMA)
    axes = new_axes(COLUMN, 2.6 + 0.12 * min(cube.encoder.size, _NAMED_LINES), ax)
    table = layer_table(cube)
    best_first = table.groupby("encoder").miou.max().sort_values(ascending=False).index
    for label, look in zip(best_first, series_looks(best_first, range(_NAMED_LINES), labels), strict=True):
        rows = table[table.encoder == label]
        interval_line(axes, rows.depth, (rows.miou, rows.low, rows.high), look)
    chance_and_ceiling(axes, cube, vertical=False)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.03), xlabel="depth (1 is the usual readout)", ylabel="mean IoU")
    return finish_figure(axes, 3, ax)


def _against_the_top(cube: xr.Dataset, table: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """Find the highest score of a trained model, and test each of that model's other layers against it."""
    competing = table[table.encoder.isin(contenders(pooled(cube, ())).encoder.values)]
    top = table.loc[competing.miou.idxmax()]
    others = table[(table.encoder == top.encoder) & (table.layer != top.layer)]
    rows = rows_of(cube)[top.encoder]
    scores = by_unit(cube)[rows]
    error_of_two = 2 * solver_error(cube)[rows].mean()
    steps = (Runs.of([scores[:, top.layer] - scores[:, place]], error_of_two) for place in others.layer)
    tests = [each.contrast(np.array([0]), [1]) for each in steps]
    return top, comparison_table([top.layer_name] * len(others), others.layer_name.to_numpy(), stacked_tests(tests))


def remarks(cube: xr.Dataset) -> str:
    top, tests = _against_the_top(cube, table := layer_table(cube))
    score = f"mean IoU {with_interval(top.miou, top.low, top.high)}"
    if len(tests) and tests.p_holm.isna().all():
        told = f"In {top.encoder}, layer “{top.layer_name}” has {score}, with too few data for a test."
    elif tied := tests.second[~tests.differs].tolist():
        layers = some_of([f"“{each}”" for each in (top.layer_name, *tied)], len(tied) + 1)
        told = f"In {top.encoder}, the layers {layers} cannot be told apart; the first has {score}."
    else:
        best = " is its best," if len(tests) else " is"
        told = f"In {top.encoder}, layer “{top.layer_name}”{best} at {top.depth:.0%} of its depth, with {score}."
    output = table.miou[(table.encoder == top.encoder) & (table.depth == 1)]
    return told + "".join(f" Its output has {each:.3f}." for each in output if top.depth < 1)


def section(cube: xr.Dataset) -> Section:
    return Section(
        figures={"by_depth": plot_layers(cube)},
        tables={"by_depth": Table(layer_table(cube).drop(columns="layer"), _FORMATS)},
        scope=count(cube.chance.size, "cell"),
        about=ABOUT_IOU,
        warnings=cell_warnings(cube),
        colors=reference_colors,
    )
