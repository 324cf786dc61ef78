"""Figures of the psychometric stage."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.color.spaces import Floats, from_polar
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.psychometric import SCHEMA, Design, analysis
from encoder_probe.experiments.psychometric.staircase import seen
from encoder_probe.experiments.psychometric.tracks import tracks_of
from encoder_probe.plotting import (
    PAGE,
    Labels,
    finish_figure,
    log_ticks,
    model_style,
    new_axes,
    new_figure,
    new_panels,
    styled,
    text,
)
from encoder_probe.sections.contours import draw_threshold_contours
from encoder_probe.stimuli.discs import LINES, UV_UNIT

MOST_PANELS = 16
_BINS = 10


def _series(cube: xr.Dataset, labels: Labels) -> list[tuple[str, str, dict[str, Any]]]:
    """List a series for each model and each method that it has: the label, the method's prefix, and the look."""
    series = []
    for label, prefix in product(cube.model.values, analysis.METHODS.values()):
        reached = f"{prefix}reached"
        if reached not in cube or cube[reached].sel(model=label).isnull().all():
            continue
        look = model_style(label) | {"label": text(label, labels)}
        if prefix:
            look["label"] += ", mirror"
            look["markerfacecolor"] = "white"
        series.append((label, prefix, look))
    return series


def _cells(cube: xr.Dataset, *dims: str) -> list[dict[str, float]]:
    """List every combination of these coordinates. Grey has no hue, so it is listed under the first alone."""
    cells = pd.MultiIndex.from_product([cube[dim].values for dim in dims], names=dims).to_frame(index=False)
    is_first_hue = cells.hue.isna() | (cells.hue == cells.hue.iloc[0])
    return cells[(cells.chroma != 0) | is_first_hue].to_dict("records")


def _reference_name(cell: dict[str, float]) -> str:
    return f"C {cell['chroma']:g}, h {cell['hue']:g}°" if cell["chroma"] else "grey"


def _shown_tracks(cube: xr.Dataset) -> list[tuple[str, dict[str, Any], str]]:
    """Choose the tracks that get a panel: evenly spaced cells, and then every confusion line.

    Each has the prefix of its kind of track, its place in the cube, and a title.
    """
    lines = cube.line.values if "line" in cube.dims else ()
    cells = _cells(cube, "chroma", "hue", "direction")
    shown = min(len(cells), MOST_PANELS - len(lines))
    tracks: list[tuple[str, dict[str, Any], str]] = []
    for place in np.linspace(0, len(cells) - 1, shown).round().astype(int):
        cell = cells[place]
        tracks.append(("", cell, f"{_reference_name(cell)}\ntoward {cell['direction']:.0f}°"))
    for line in lines:
        tracks.append(("line_", {"line": line}, line))
    return tracks


def _draw_curve(axes: Axes, track: xr.Dataset, prefix: str, unit: float, look: dict[str, Any]) -> None:
    level = track[f"{prefix}level"].values / unit
    correct = track[f"{prefix}correct"].values
    trials = pd.DataFrame({"level": np.log(level), "correct": correct}).dropna()
    bins = trials.groupby((trials.level * _BINS / np.log(40)).round())
    sizes = 4 + 1.5 * bins.size()
    look = dict(look)
    fill = look.pop("markerfacecolor", look["color"])
    axes.plot([], [], markerfacecolor=fill, **look)  # for the legend
    axes.scatter(
        np.exp(bins["level"].mean()),
        bins.correct.mean(),
        sizes,
        facecolors=fill,
        edgecolors=look["color"],
        marker=look["marker"],
        linewidths=0.6,
    )
    if track[f"{prefix}reached"] and not track[f"{prefix}at_limit"]:
        threshold, slope, lapse = (float(track[prefix + name]) for name in ("threshold", "slope", "lapse"))
        x = np.geomspace(*axes.get_xlim(), 100)
        share_correct = 0.5 + seen(x, threshold / unit, slope, lapse) / 2
        axes.plot(x, share_correct, color=look["color"], linestyle="--" if "mirror" in prefix else "-")
        low, high = (float(track[f"{prefix}threshold_{end}"]) / unit for end in ("low", "high"))
        axes.hlines(0.75, low, high, color=look["color"], linewidth=2, alpha=0.5)


@styled
def plot_psychometric(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the share correct against the level, with the fitted curves, for up to 16 evenly spaced tracks.

    A marker's area shows its number of trials, and a bar is the threshold's 95% interval.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/psychometric.zarr")
    >>> report.plot_psychometric(cube).axes[0].get_xlabel()
    'ΔE00'
    """
    cube = SCHEMA.restore(cube)
    tracks = _shown_tracks(cube)
    series = _series(cube, labels)
    panels = new_panels(len(tracks), 4, 1.6, fig, 0.5)
    for axes, (kind, where, title) in zip(panels, tracks, strict=True):
        here = cube.sel(where)
        unit = UV_UNIT if kind else 1
        left = 0.7 * float(here[f"{kind}min_level"]) / unit
        right = 1.3 * float(here[f"{kind}max_level"]) / unit
        axes.set(xscale="log", xlim=(left, right), ylim=(-0.07, 1.07), yticks=(0, 0.5, 0.75, 1), title=title)
        axes.set_xlabel("u′v′ × 10⁴" if kind else "ΔE00")
        place = axes.get_subplotspec()
        if place and place.is_first_col():
            axes.set_ylabel("correct")
        log_ticks(axes.xaxis, left, right)
        axes.axhline(0.5, color="black", linestyle=":", linewidth=0.6, label="chance")
        for label, prefix, look in series:
            _draw_curve(axes, here.sel(model=label), prefix + kind, unit, look)
    return finish_figure(axes, 3)


@styled
def plot_threshold_ellipses(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw a VLM's thresholds around each reference in a*b*, with their fitted ellipse, over CIEDE2000's.

    A cross marks a direction with no threshold. It stands beyond all the thresholds, or at the gamut's edge if nearer.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/psychometric.zarr")
    >>> report.plot_threshold_ellipses(cube).axes[0].get_xlabel()
    'Δa*'
    """
    cube = SCHEMA.restore(cube)
    if any(cube[dim].isnull().any() for dim in ("chroma", "hue", "direction")):
        raise ProbeError("This figure needs the cube's chroma, hue and direction. Select without drop=True.")
    cells = _cells(cube, "chroma", "hue")[:MOST_PANELS]
    series = _series(cube, labels)
    height = 2.6 if len(cells) < 3 else 1.8
    for axes, cell in zip(new_panels(len(cells), 4, height, fig, 0.5), cells, strict=True):
        here = cube.sel(cell)
        reference = from_polar([cube.attrs["protocol"]["lightness"], cell["chroma"], cell["hue"]])
        thresholds = np.array([here[f"{prefix}threshold"].sel(model=label).values for label, prefix, _ in series])
        looks = [look for *_, look in series]
        draw_threshold_contours(axes, reference, cube.direction.values, thresholds, here.max_level.values, looks)
        axes.set_title(_reference_name(cell))
    return finish_figure(axes, 4)


def _by_depth(row: xr.Dataset, name: str) -> Floats:
    """Give one model's variable as depth × track: at each site, then by the mirror, and then as spoken."""
    tracks = row.threshold.size
    return np.vstack([row[prefix + name].values.reshape(-1, tracks) for prefix in ("trace_", "mirror_", "")])


@styled
def plot_trace(cube: xr.Dataset, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw the threshold of a linear readout by depth, and then of the model's answer. A line is one direction.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/psychometric.zarr")
    >>> report.plot_trace(cube).axes[0].get_ylabel()
    'threshold (ΔE00)'
    """
    cube = SCHEMA.restore(cube)
    if "trace_threshold" not in cube:
        raise ProbeError("This cube has no trace. Run with psychometric.task=dots psychometric.trace=true.")
    axes = new_axes(PAGE, 3, ax)
    top = 2 * float(cube.max_level.max())  # where a threshold that was not reached is drawn
    names = [*cube.site.values, "mirror\nlog-odds", "spoken\nanswer"]
    for label in cube.model.values:
        row = cube.sel(model=label)
        if row.trace_reached.isnull().all():
            continue
        threshold, low, high = (_by_depth(row, name) for name in analysis.THRESHOLD_AND_ENDS)
        axes.plot(np.nan_to_num(threshold, nan=top), label=text(label, labels), **model_style(label))
        depth = np.indices(low.shape)[0]
        axes.vlines(depth, low, high.clip(max=top / 1.5), color=model_style(label)["color"], alpha=0.4)
    least = float(cube.min_level.min())
    axes.axhline(least, color="black", linestyle=":", linewidth=0.8, label="one 8-bit step")
    axes.set(yscale="log", ylim=(least / 1.5, top * 1.3), ylabel="threshold (ΔE00)")
    log_ticks(axes.yaxis, least / 1.5, top / 1.5)
    ticks = axes.get_yticks()
    tick_labels = [f"{tick:g}" for tick in ticks]
    axes.set_yticks([*ticks, top], [*tick_labels, "not reached"])
    axes.set_xticks(range(len(names)), [name.replace(" ", "\n") for name in names])
    return finish_figure(axes, 3, ax)


@styled
def plot_trials(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw example trials of the psychometric stage, from faint to plain.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/psychometric.zarr")
    >>> report.plot_trials(cube).axes[0].get_title()[:4]
    'ΔE00'
    """
    design = Design.parse(SCHEMA.restore(cube).attrs["protocol"])
    tracks = [track for track in tracks_of(design).values() if track.name not in LINES]
    for place, axes in enumerate(new_figure(PAGE, 1.6, fig).subplots(1, 5)):
        track = tracks[place * len(tracks) // 5]
        wanted_level = 2 ** (place + 1)
        rung = int(np.abs(track.ladder.levels - wanted_level).argmin())
        side = track.side(place)
        axes.imshow(track.image(place, rung, side))
        axes.set(title=f"ΔE00 {track.ladder.levels[rung]:.1f}, {side}", xticks=[], yticks=[], frame_on=False)
    return finish_figure(axes, 1)
