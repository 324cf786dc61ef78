"""The cube of scores by layer, and the report's section on it."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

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
    stimulus_variables,
    unit_name,
    with_means,
)
from encoder_probe.experiments.thresholds.section import IOU_FORMATS, cell_warnings
from encoder_probe.plotting import (
    COLUMN,
    Labels,
    chance_and_ceiling,
    finish_figure,
    new_axes,
    series_looks,
    styled,
)
from encoder_probe.stages.controls import paired_gain
from encoder_probe.stages.section import Format, Section, Table
from encoder_probe.stats import mean_interval
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.results import Result, facts_of
from encoder_probe.store.schema import stacked
from encoder_probe.store.study import Store
from encoder_probe.wording import count, with_interval

_FORMATS = IOU_FORMATS | {"layer_name": Format("Layer"), "depth": Format(digits=2)}
_NAMED_LINES = 12


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    protocol = Protocol.parse(store.settings())
    shared = stimulus_variables(build_stimuli(protocol))
    values = {name: stacked([each.arrays[name] for each in results.values()]) for name in ("depth", "layer_name")}
    values["iou"] = stacked([each.arrays["iou"].reshape(-1, *protocol.shape) for each in results.values()])
    values |= {name: shared[name] for name in ("chance", "ceiling", "reference_in_gamut")}
    return with_means(SCHEMA.cube(values | cell_coordinates(protocol), facts_of(results), protocol.to_json()))


def layer_table(cube: xr.Dataset) -> pd.DataFrame:
    columns = ["layer_name", "depth", "miou", "miou_in_gamut"]
    table = cube[columns].to_dataframe(["encoder", "layer"]).reset_index()
    return table.loc[table.depth.notna(), ["encoder", *columns]]


def summary(cube: xr.Dataset) -> pd.DataFrame:
    return layer_table(cube).assign(chance=float(cube.chance.mean()), ceiling=float(cube.ceiling.mean()))


@styled
def plot_layers(cube: xr.Dataset, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw mean IoU against depth. Of many encoders, those with the best layers are named.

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
        axes.plot(rows.depth, rows.miou, **look)
    chance_and_ceiling(axes, cube, vertical=False)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.03), xlabel="depth (1 is the usual readout)", ylabel="mean IoU")
    return finish_figure(axes, 3, ax)


def _gains(cube: xr.Dataset, *labels: str) -> Iterator[dict[str, Any]]:
    """Yield the gain at each layer that both rows have."""
    trained, untrained = (
        dict(zip(row.layer_name.values, by_unit(row.iou), strict=True)) for row in (cube.sel(encoder=x) for x in labels)
    )
    for name in trained:
        if name and name in untrained:
            yield {"layer_name": name, **paired_gain(trained[name], untrained[name])}


def _finding(cube: xr.Dataset) -> str:
    is_model = cube.paradigm != "baseline"
    scores = cube.miou.where(is_model | ~is_model.any()).fillna(-1)
    best = cube.isel(scores.argmax(...))
    last = float(cube.miou.sel(encoder=best.encoder).where(cube.depth.sel(encoder=best.encoder) == 1).max())
    told = f"Layer “{best.layer_name.item()}” of {best.encoder.item()} is best, at {float(best.depth):.0%} of its depth"
    score = with_interval(*mean_interval(by_unit(best.iou)[None])[:, 0])
    return f"{told}: mean IoU {score}, against {last:.3f} at its output."


def section(cube: xr.Dataset) -> Section:
    table = layer_table(cube)
    rows = [by_unit(cube.iou.sel(encoder=x))[cube.depth.sel(encoder=x).notnull().values] for x in cube.encoder.values]
    _, low, high = mean_interval(np.vstack(rows))
    printed = table.iloc[:, :4].assign(low=low, high=high)
    return Section(
        figures={"layers": plot_layers(cube)},
        tables={"layer_scores": Table(table, _FORMATS, printed=printed, highest=["miou"], within=["encoder"])},
        facts={"unit": unit_name(cube)},
        prefix="",
        scope=count(cube.chance.size, "cell"),
        finding=_finding(cube),
        warnings=cell_warnings(cube),
        colors=reference_colors,
        gain=partial(_gains, cube),
        gain_formats=_FORMATS,
    )
