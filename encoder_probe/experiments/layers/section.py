"""The report's section on layers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.experiments.layers import SCHEMA
from encoder_probe.experiments.thresholds.cube import (
    by_unit,
    reference_colors,
    restored,
    solver_error,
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
from encoder_probe.wording import count, some_of, with_interval

_FORMATS = IOU_FORMATS | {"layer_name": Format("Layer"), "depth": Format(digits=2)}
_NAMED_LINES = 12


def _runs(cube: xr.Dataset, layers: Sequence[tuple[str, int]]) -> Runs:
    """Gather the runs' scores for each pair of a condition and a layer's place."""
    rows = rows_of(cube)
    scores = by_unit(cube)
    errors = solver_error(cube)
    by_run = [scores[rows[condition], place] for condition, place in layers]
    return Runs.of(by_run, [errors[rows[condition]].mean() for condition, _ in layers])


def layer_table(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each condition and layer. `layer` is its place."""
    conditions = pooled(cube, ["miou", "miou_in_gamut"])[["layer_name", "depth", "miou", "miou_in_gamut"]]
    table = conditions.drop_vars("layer", errors="ignore").to_dataframe(["encoder", "layer"]).reset_index()
    table = table[table.depth.notna()].reset_index(drop=True)
    layers = list(zip(table.encoder, table.layer, strict=True))
    _, low, high = _runs(cube, layers).interval()
    table = table.assign(low=low, high=high)
    return table[["encoder", "layer", "layer_name", "depth", "miou", "low", "high", "miou_in_gamut"]]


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


def _best_layer(cube: xr.Dataset, table: pd.DataFrame) -> pd.Series:
    """Find the row of `table` with the highest score of any trained model."""
    models = contenders(pooled(cube, ())).encoder.values
    competing = table[table.encoder.isin(models)]
    return table.loc[competing.miou.idxmax()]


def _tests_against(best: pd.Series, cube: xr.Dataset, table: pd.DataFrame) -> pd.DataFrame:
    """Test each of a model's other layers against its best one."""
    others = table[(table.encoder == best.encoder) & (table.layer != best.layer)]
    rows = rows_of(cube)[best.encoder]
    scores = by_unit(cube)[rows]
    error_of_two = 2 * solver_error(cube)[rows].mean()
    tests = []
    for place in others.layer:
        differences = Runs.of([scores[:, best.layer] - scores[:, place]], error_of_two)
        tests.append(differences.contrast(np.array([0]), [1]))
    return comparison_table([best.layer_name] * len(others), others.layer_name.to_numpy(), stacked_tests(tests))


def _best_layer_sentence(best: pd.Series, tests: pd.DataFrame) -> str:
    score = f"mean IoU {with_interval(best.miou, best.low, best.high)}"
    if len(tests) and tests.p_holm.isna().all():
        return f"In {best.encoder}, layer “{best.layer_name}” has {score}, with too few data for a test."
    if tied := tests.second[~tests.differs].tolist():
        names = [f"“{name}”" for name in (best.layer_name, *tied)]
        layers = some_of(names, len(names))
        return f"In {best.encoder}, the layers {layers} cannot be told apart; the first has {score}."
    verb = "is its best," if len(tests) else "is"
    return f"In {best.encoder}, layer “{best.layer_name}” {verb} at {best.depth:.0%} of its depth, with {score}."


def remarks(cube: xr.Dataset) -> str:
    table = layer_table(cube)
    best = _best_layer(cube, table)
    sentences = [_best_layer_sentence(best, _tests_against(best, cube, table))]
    if best.depth < 1:
        at_output = table[(table.encoder == best.encoder) & (table.depth == 1)]
        sentences += [f"Its output has {miou:.3f}." for miou in at_output.miou]
    return " ".join(sentences)


def section(cube: xr.Dataset) -> Section:
    return Section(
        figures={"by_depth": plot_layers(cube)},
        tables={"by_depth": Table(layer_table(cube).drop(columns="layer"), _FORMATS)},
        scope=count(cube.chance.size, "cell"),
        about=ABOUT_IOU,
        warnings=cell_warnings(cube),
        colors=reference_colors,
    )
