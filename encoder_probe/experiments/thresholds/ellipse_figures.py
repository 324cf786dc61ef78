"""The encoders' ellipses against the formula's. Clipping bends a field, so summaries use unclipped cells only."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from encoder_probe.color.spaces import Floats, to_polar
from encoder_probe.experiments.thresholds.cube import protocol_of, thinned
from encoder_probe.experiments.thresholds.score_figures import name_references
from encoder_probe.experiments.thresholds.statistics import Cube, Ranking
from encoder_probe.plotting import PAGE, Labels, finish_figure, new_figure, series_looks, styled

_MODELS_DRAWN = 3
_MOST_CELLS = 1000
_PLANE_SCALE = 1.5
_INSET_SCALE = 0.6
_GREY = 0.05  # in chroma; an sRGB grey is not quite 0 in CIELAB


def _comparable(cube: xr.Dataset) -> xr.Dataset:
    """Give the ellipse variables, NaN where the cell is clipped or the encoder's field is no ellipse."""
    names = [name for name in cube if str(name).startswith(("ellipse_", "human_"))]
    cells = cube[names].where((cube.clipped_fraction == 0) & cube.ellipse_size.notnull())
    chroma = to_polar(cube.reference_lab.values)[..., 1].round(6)
    return cells.assign(reference_chroma=(("chroma", "hue"), chroma))


def _growth(size: pd.Series, chroma: pd.Series) -> float:
    """Give the slope of log size on log chroma, without the greys."""
    usable = chroma > _GREY
    if chroma[usable].nunique() < 2:
        return np.nan
    return np.polyfit(np.log(chroma[usable]), np.log(size[usable]), 1)[0]


def _summary_of(cells: pd.DataFrame) -> dict[str, float]:
    """Summarise one encoder's ellipses."""
    angle_error = (cells.ellipse_angle - cells.human_angle + 90) % 180 - 90
    log_ratio_error = np.log(cells.ellipse_ratio / cells.human_ratio)
    summary = {
        "cells": len(cells),
        "orientation_error": angle_error.abs().median(),
        "ratio_error_factor": np.exp(log_ratio_error.abs().median()),
        "ratio": cells.ellipse_ratio.median(),
        "human_ratio": cells.human_ratio.median(),
        "size_growth": round(_growth(cells.ellipse_size, cells.reference_chroma), 6),
        "human_growth": _growth(cells.human_size, cells.reference_chroma),
        "fit": cells.ellipse_fit.median(),
    }
    if "ellipse_lightness" in cells:
        summary["lightness"] = cells.ellipse_lightness.median()
        summary["formula_lightness"] = cells.human_lightness.median()
    return summary


def ellipse_summary(cube: Cube) -> pd.DataFrame:
    """Compare each encoder's ellipses with the formula's, by medians over the unclipped cells.

    Parameters
    ----------
    cube
        A threshold cube, from `probe` or `xarray.open_zarr(...).load()`.

    Returns
    -------
    pandas.DataFrame
        A row for each encoder that has ellipses. `orientation_error` is in degrees. `size_growth` is the slope
        of log size on log chroma, and `human_growth` is the formula's over the same cells. With
        `protocol.space=lab`, `lightness` is the reach along L* over the size in a*b*, beside `formula_lightness`.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> report.ellipse_summary(cube).cells.tolist()
    [6]
    """
    ellipses = _comparable(Ranking.of(cube).by_run.cube).reset_coords(drop=True)
    table = ellipses.to_dataframe(["encoder", "chroma", "hue"]).reset_index()
    by_encoder = table.dropna(subset="ellipse_size").groupby("encoder", sort=False)
    return pd.DataFrame([{"encoder": label, **_summary_of(cells)} for label, cells in by_encoder])


def _draw_ellipses(
    plane: Axes, inset: Axes, cube: xr.Dataset, angle: Floats, ratio: Floats, size: Floats, **look: object
) -> None:
    """Draw chroma × hue ellipses around their references. Of several chromas, the lowest goes in the inset."""
    chromas = cube.chroma.values
    for row, column in np.argwhere(~np.isnan(size)):
        if len(chromas) > 1 and chromas[row] == chromas.min():
            axes, scale = inset, _INSET_SCALE
        else:
            axes, scale = plane, _PLANE_SCALE
        centre = tuple(cube.reference_lab.values[row, column, 1:])
        diameter = 2 * size[row, column] * scale
        stretch = np.sqrt(ratio[row, column])
        degrees = np.nan_to_num(angle[row, column])
        axes.add_patch(Ellipse(centre, diameter * stretch, diameter / stretch, angle=degrees, fill=False, **look))


def _size_by_chroma(log_size: xr.DataArray, chroma: xr.DataArray) -> pd.Series:
    """Give the geometric mean of the sizes at each chroma."""
    by_cell = pd.Series(log_size.values.ravel())
    return np.exp(by_cell.groupby(chroma.values.ravel()).mean())


@styled
def plot_ellipses(cube: Cube, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the best three models' ellipses over the formula's, and every model's size against chroma.

    An embedding has no unit, so one factor per encoder makes its mean log size the formula's.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> report.plot_ellipses(cube).axes[0].get_xlabel()
    'a*'
    """
    cube = thinned(Ranking.of(cube).by_run.models, _MOST_CELLS).sortby("chroma")
    cells = _comparable(cube)
    log_size = np.log(cells.ellipse_size)
    log_size = log_size - (log_size - np.log(cells.human_size)).mean(("chroma", "hue"))
    figure = new_figure(PAGE, 4.3, fig)
    grid = figure.add_gridspec(2, 2, width_ratios=(2, 1))
    plane = figure.add_subplot(grid[:, 0])
    growth = figure.add_subplot(grid[1, 1])
    inset = figure.add_subplot(grid[0, 1])
    draw = partial(_draw_ellipses, plane, inset, cube)

    formula_size = cube.human_size.where(cube.clipped_fraction == 0)
    draw(cube.human_angle.values, cube.human_ratio.values, formula_size.values, linestyle="--", linewidth=0.6)
    formula_growth = _size_by_chroma(np.log(formula_size), cells.reference_chroma)
    growth.plot(formula_growth, "k--", marker="_", label=f"{protocol_of(cube).formula.upper()} region")

    for row, look in enumerate(series_looks(cube.encoder.values, range(_MODELS_DRAWN), labels)):
        growth.plot(_size_by_chroma(log_size[row], cells.reference_chroma), **look)
        if row < _MODELS_DRAWN:
            angle = cells.ellipse_angle.values[row]
            ratio = cells.ellipse_ratio.values[row]
            draw(angle, ratio, np.exp(log_size.values[row]), color=look["color"], linewidth=0.7)

    plane.set_title(f"magnified {_PLANE_SCALE:g}×")
    inset.set_title(f"chroma {cube.chroma.values.min():g}, at {_INSET_SCALE:g}×")
    for axes in (plane, inset):
        axes.set(aspect="equal", xlabel="a*", ylabel="b*", visible=bool(axes.patches))
        axes.autoscale_view()
    name_references(plane, cube, labels)
    growth.set(xlabel="chroma", ylabel="size (a*b* units)", ylim=(0, None))
    return finish_figure(growth, 5)
