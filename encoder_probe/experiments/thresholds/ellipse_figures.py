"""The encoders' ellipses against the formula's. Clipping bends a field, so summaries use unclipped cells only."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from encoder_probe.color.spaces import to_polar
from encoder_probe.experiments.thresholds.cube import protocol_of, thinned
from encoder_probe.experiments.thresholds.score_figures import name_references
from encoder_probe.experiments.thresholds.statistics import Cube, Ranking
from encoder_probe.plotting import (
    PAGE,
    Labels,
    finish_figure,
    new_figure,
    series_looks,
    styled,
)

_DRAWN = 3
_MOST_CELLS = 1000
_MAGNIFIED = 1.5
_GREY = 0.05  # in chroma; an sRGB grey is not quite 0 in CIELAB


def _comparable(cube: xr.Dataset) -> xr.Dataset:
    """Give the ellipse variables, NaN where the cell is clipped or the encoder's field is no ellipse."""
    names = [name for name in cube if str(name).startswith(("ellipse_", "human_"))]
    cells = cube[names].where((cube.clipped_fraction == 0) & cube.ellipse_size.notnull())
    return cells.assign(own_chroma=(("chroma", "hue"), to_polar(cube.reference_lab.values)[..., 1].round(6)))


def _growth(size: pd.Series, chroma: pd.Series) -> float:
    usable = chroma > _GREY
    return np.polyfit(np.log(chroma[usable]), np.log(size[usable]), 1)[0] if chroma[usable].nunique() > 1 else np.nan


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
    rows = []
    cells = (
        _comparable(Ranking.of(cube).by_run.cube)
        .reset_coords(drop=True)
        .to_dataframe(["encoder", "chroma", "hue"])
        .reset_index()
    )
    for label, part in cells.dropna(subset="ellipse_size").groupby("encoder", sort=False):
        rows.append(
            {
                "encoder": label,
                "cells": len(part),
                "orientation_error": ((part.ellipse_angle - part.human_angle + 90) % 180 - 90).abs().median(),
                "ratio_error_factor": np.exp(np.log(part.ellipse_ratio / part.human_ratio).abs().median()),
                "ratio": part.ellipse_ratio.median(),
                "human_ratio": part.human_ratio.median(),
                "size_growth": round(_growth(part.ellipse_size, part.own_chroma), 6),
                "human_growth": _growth(part.human_size, part.own_chroma),
                "fit": part.ellipse_fit.median(),
            }
        )
        if "ellipse_lightness" in part:
            rows[-1] |= {
                "lightness": part.ellipse_lightness.median(),
                "formula_lightness": part.human_lightness.median(),
            }
    return pd.DataFrame(rows)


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
    log_size, human_log_size = np.log(cells.ellipse_size), np.log(cells.human_size)
    log_size = log_size - (log_size - human_log_size).mean(("chroma", "hue"))
    figure = new_figure(PAGE, 4.3, fig)
    grid = figure.add_gridspec(2, 2, width_ratios=(2, 1))
    plane = figure.add_subplot(grid[:, 0])
    growth = figure.add_subplot(grid[1, 1])
    centre = figure.add_subplot(grid[0, 1])
    low = cube.chroma.values.min()

    def draw(angle: xr.DataArray, ratio: xr.DataArray, size: xr.DataArray, **look: object) -> None:
        for row, column in np.argwhere(size.notnull().values):
            inset = cube.chroma.values[row] == low and cube.sizes["chroma"] > 1
            width = 2 * size.values[row, column] * (0.6 if inset else _MAGNIFIED)
            stretch = np.sqrt(ratio.values[row, column])
            at = tuple(cube.reference_lab.values[row, column, 1:])
            patch = Ellipse(
                at, width * stretch, width / stretch, angle=np.nan_to_num(angle.values[row, column]), fill=False, **look
            )
            (centre if inset else plane).add_patch(patch)

    draw(
        cube.human_angle,
        cube.human_ratio,
        cube.human_size.where(cube.clipped_fraction == 0),
        linestyle="--",
        linewidth=0.6,
    )

    def by_chroma(log_size: xr.DataArray) -> pd.Series:
        return np.exp(pd.Series(log_size.values.ravel()).groupby(cells.own_chroma.values.ravel()).mean())

    formula = by_chroma(np.log(cube.human_size).where(cube.clipped_fraction == 0))
    growth.plot(formula, "k--", marker="_", label=f"{protocol_of(cube).formula.upper()} region")
    for index, look in enumerate(series_looks(cube.encoder.values, range(_DRAWN), labels)):
        growth.plot(by_chroma(log_size[index]), **look)
        if index < _DRAWN:
            draw(
                cells.ellipse_angle[index],
                cells.ellipse_ratio[index],
                np.exp(log_size[index]),
                color=look["color"],
                linewidth=0.7,
            )
    for axes, title in ((plane, f"magnified {_MAGNIFIED:g}×"), (centre, f"chroma {low:g}, at 0.6×")):
        axes.set(aspect="equal", xlabel="a*", ylabel="b*", title=title, visible=bool(axes.patches))
        axes.autoscale_view()
    name_references(plane, cube, labels)
    growth.set(xlabel="chroma", ylabel="size (a*b* units)", ylim=(0, None))
    return finish_figure(growth, 5)
