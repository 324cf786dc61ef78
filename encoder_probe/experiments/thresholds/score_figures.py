"""Figures of the threshold scores."""

import math

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from encoder_probe.experiments.thresholds.cube import thinned, unit_name
from encoder_probe.experiments.thresholds.statistics import Cube, Ranking, models_first
from encoder_probe.plotting import (
    COLUMN,
    GREY,
    PAGE,
    Labels,
    chance_and_ceiling,
    finish_figure,
    interval_line,
    model_rows,
    model_style,
    name_rows,
    new_axes,
    new_figure,
    new_panels,
    series_looks,
    styled,
    text,
)

_NAMED_LINES = 6
_NAMED_TICKS = 60
MOST_PANELS = 12


def tick_places(count: int, most: int) -> NDArray[np.intp]:
    """Choose evenly spaced places for at most `most` ticks, among `count` items."""
    return np.arange(0, count, math.ceil(count / most))


def name_references(plane: Axes, cube: xr.Dataset, labels: Labels) -> None:
    """Write the names of the user's own colours into the a*b* plane."""
    if unit_name(cube) == "reference" and cube.hue.size <= _NAMED_TICKS:
        for name, lab in zip(cube.reference_name.values, cube.reference_lab.values[0], strict=True):
            plane.annotate(text(name, labels, 18), lab[1:], (4, 4), textcoords="offset points", fontsize="small")


def _reference_axis(axes: Axes, cube: xr.Dataset, labels: Labels) -> None:
    """Replace a panel's hue axis, where the cells are named references."""
    if unit_name(cube) == "reference":
        names = cube.reference_name.values
        ticks = tick_places(len(names), _NAMED_TICKS)
        axes.set_xticks(ticks, [text(name, labels, 24) for name in names[ticks]], rotation=45, ha="right")
        axes.set(xlabel="reference", title="")


def _for_panels(grid: xr.Dataset) -> xr.Dataset:
    """Keep no more chromas than there can be panels, and put the hues in order."""
    return thinned(grid, chromas=MOST_PANELS).sortby("hue")


def _panel_title(chroma: float) -> str:
    return "averaged over chroma" if np.isnan(chroma) else f"chroma {chroma:g}"


def _cielab_iou(ranking: Ranking) -> xr.DataArray | None:
    """Give CIELAB distance's IoU in each cell, or None for averaged scores, whose samples are unknown."""
    return ranking.spaces.sel(encoder="baseline:cielab") if ranking.spaces.encoder.size else None


@styled
def plot_ranking(cube: Cube, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw mIoU with its 95% interval, among chance, ceiling and the colour spaces.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> report.plot_ranking(cube).axes[0].get_xlabel()
    'mean IoU, with 95% interval'
    """
    ranking = Ranking.of(cube)
    table = ranking.leaderboard.dropna(subset="miou")
    spaces = ranking.spaces.mean(("chroma", "hue")).to_series().drop(table.encoder, errors="ignore")
    space_rows = pd.DataFrame({"encoder": spaces.index, "miou": spaces.values, "paradigm": "baseline"})
    table = pd.concat([table, space_rows]).sort_values("miou", ascending=False, kind="stable", ignore_index=True)

    names = [text(label, labels) for label in table.encoder]
    width = COLUMN if max(map(len, names)) <= 20 else PAGE
    axes = new_axes(width, 1.1 + 0.12 * len(table), ax)
    model_rows(axes, table.encoder, (table.miou, table.low, table.high))
    chance_and_ceiling(axes, ranking.cube, vertical=True)
    name_rows(axes, names)
    for place, paradigm in enumerate(table.paradigm.replace("unknown", "")):
        beside = axes.get_yaxis_transform()
        axes.text(1.02, place, text(paradigm), transform=beside, va="center", fontsize="x-small", color="#555555")
    axes.set(xlim=(0, 1.02), xlabel="mean IoU, with 95% interval")
    axes.grid(True)
    axes.tick_params(labeltop=len(table) > 30)
    return finish_figure(axes, 5, ax)


@styled
def plot_by_hue(cube: Cube, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw IoU against hue, in a panel for each chroma, or by named reference. Of many encoders, six are named.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> [axes.get_title() for axes in report.plot_by_hue(cube).axes]
    ['chroma 5', 'chroma 20']
    """
    ranking = Ranking.of(cube)
    cube = _for_panels(ranking.cube)
    has_hues = unit_name(ranking.cube) == "hue"
    scores = models_first(cube).iou
    chromas = cube.chroma.values
    hues = cube.hue.values
    half = _NAMED_LINES // 2
    best_and_worst = [*range(half), *range(len(scores) - half, len(scores))]
    looks = series_looks(scores.encoder.values, best_and_worst, labels)
    cielab = _cielab_iou(ranking)
    level_marker = "_" if len(hues) == 1 else ""  # a line through one point would not show
    margin = 0.7 if has_hues else 1.6
    for place, axes in enumerate(new_panels(len(chromas), 2, 1.8, fig, margin)):
        at_chroma = cube.isel(chroma=place)
        for values, look in zip(scores.values[:, place], looks, strict=True):
            if not has_hues and "marker" in look:
                look = look | {"linestyle": ""}
            axes.plot(hues, values, **look)
        if cielab is not None:
            in_panel = _for_panels(cielab.to_dataset(name="iou")).iou.values[place]
            axes.plot(hues, in_panel, color=GREY, linestyle="-.", linewidth=1, label="CIELAB distance")
        axes.plot(hues, at_chroma.chance, "k:", linewidth=1, marker=level_marker, label="chance")
        axes.plot(hues, at_chroma.ceiling, "k--", linewidth=1, marker=level_marker, label="ceiling")
        outside = hues[~at_chroma.reference_in_gamut.values]
        if outside.size and "srgb" in ranking.cube:  # averaged scores have lost their colours
            axes.plot(outside, np.full(outside.size, 0.02), "kx", markersize=4, label="reference outside sRGB")
        axes.set(ylim=(0, 1.03), xlabel="hue (°)", ylabel="IoU", title=_panel_title(chromas[place]))
        _reference_axis(axes, cube, labels)
    return finish_figure(axes, 3)


@styled
def plot_heatmap(cube: Cube, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw every encoder's IoU in every cell, under the ceiling's and above chance's.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> [row.get_text() for row in report.plot_heatmap(cube).axes[0].get_yticklabels()]
    ['ceiling', 'baseline:oklab', 'chance']
    """
    cube = _for_panels(Ranking.of(cube).cube)
    rows = np.concatenate([cube.ceiling.values[None], cube.iou.values, cube.chance.values[None]])
    names = ["ceiling", *(text(label, labels) for label in cube.encoder.values), "chance"]
    margin = 0.8 if unit_name(cube) == "hue" else 1.6
    figure = new_figure(PAGE, margin + 0.12 * len(names), fig)
    hues = cube.hue.values
    ticks = tick_places(len(hues), most=max(1, 12 // cube.sizes["chroma"]))
    panels = figure.subplots(1, cube.sizes["chroma"], squeeze=False)[0]
    for place, axes in enumerate(panels):
        image = axes.imshow(rows[:, place], cmap="viridis", vmin=0, vmax=1, aspect="auto", interpolation="none")
        axes.set_xticks(ticks, [f"{hue:g}" for hue in hues[ticks]])
        if place == 0:
            axes.set_yticks(range(len(names)), names)
        else:
            axes.set_yticks([])
        axes.set_title(_panel_title(cube.chroma.values[place]))
        axes.set_xlabel("hue (°)")
        _reference_axis(axes, cube, labels)
    figure.colorbar(image, ax=panels, label="IoU", fraction=0.02, pad=0.01, aspect=min(40, 3 * len(names)))
    return figure


def _draw_groups(axes: Axes, table: pd.DataFrame, key: str, labels: Labels) -> pd.Series:
    """Draw each group's name and median, and return the place of each row along the x axis."""
    groups = table.groupby(key).miou
    centres = np.arange(groups.ngroups)
    axes.hlines(groups.median(), centres - 0.35, centres + 0.35, color="black", linewidth=1.2)
    names = [f"{text(name, labels)} ({size})" for name, size in groups.size().items()]
    axes.set_xticks(centres, names, rotation=50, ha="right", rotation_mode="anchor")
    axes.set(xlim=(-0.6, groups.ngroups - 0.4), xlabel=key)
    # The golden ratio spreads a group's points evenly, whatever their number.
    jitter = (groups.cumcount() * 0.618 + 0.5) % 1 - 0.5
    return groups.ngroup() + 0.5 * jitter


@styled
def plot_by_group(cube: Cube, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw mIoU by paradigm, by architecture and against parameter count. A bar marks each group's median.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", hues=[0, 120, 240], chromas=[5, 20])
    >>> [axes.get_xlabel() for axes in report.plot_by_group(cube).axes]
    ['paradigm', 'architecture', 'parameters']
    """
    ranking = Ranking.of(cube)
    is_model = ranking.leaderboard.encoder.isin(ranking.models.encoder.values)
    table = ranking.leaderboard[is_model].dropna(subset="miou")
    figure = new_figure(PAGE, 3.4, fig)
    by_paradigm, by_architecture, by_parameters = figure.subplots(1, 3, sharey=True)
    parameters = table.parameters.where(table.parameters > 0)
    places_in = {
        by_paradigm: _draw_groups(by_paradigm, table, "paradigm", labels),
        by_architecture: _draw_groups(by_architecture, table, "architecture", labels),
        by_parameters: parameters,
    }
    cielab = _cielab_iou(ranking)
    for axes, places in places_in.items():
        for place, row in zip(places, table.itertuples(), strict=True):
            look = model_style(row.encoder) | {"linestyle": ""}
            if len(table) <= _NAMED_LINES:
                look["label"] = text(row.encoder, labels)
            interval_line(axes, place, (row.miou, row.low, row.high), look)
        chance_and_ceiling(axes, ranking.cube, vertical=False)
        if cielab is not None:
            level = float(cielab.mean())
            axes.axhline(level, color=GREY, linestyle="-.", linewidth=1, label=f"CIELAB distance ({level:.3f})")
    if parameters.notna().any():
        by_parameters.set(xscale="log", xlim=(parameters.min() / 3, parameters.max() * 3))
    by_parameters.set_xlabel("parameters")
    by_paradigm.set(ylim=(0, 1.03), ylabel="mean IoU")
    by_parameters.figure.align_xlabels()
    return finish_figure(by_parameters, 7)
