"""Figures of the psychometric stage."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.color.spaces import from_polar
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
from encoder_probe.stimuli.discs import UV_UNIT

MOST_PANELS = 16
_BINS = 10


def _series(cube: xr.Dataset, labels: Labels) -> list[tuple[str, str, dict[str, Any]]]:
    """List each model's label, the prefix of a method that it has, and their look."""
    return [
        (
            label,
            prefix,
            model_style(label)
            | {"label": text(label, labels) + (", mirror" if prefix else "")}
            | ({"markerfacecolor": "white"} if prefix else {}),
        )
        for label in cube.model.values
        for prefix in analysis.METHODS.values()
        if f"{prefix}reached" in cube and cube[f"{prefix}reached"].sel(model=label).notnull().any()
    ]


def _cells(cube: xr.Dataset, *dims: str) -> list[dict[str, float]]:
    places = pd.MultiIndex.from_product([cube[dim].values for dim in dims], names=dims).to_frame(index=False)
    return places[(places.chroma != 0) | places.hue.isna() | (places.hue == places.hue.iloc[0])].to_dict("records")


def _reference_name(cell: dict[str, float]) -> str:
    return f"C {cell['chroma']:g}, h {cell['hue']:g}°" if cell["chroma"] else "grey"


def _draw_curve(axes: Axes, track: xr.Dataset, prefix: str, unit: float, look: dict[str, Any]) -> None:
    level = track[f"{prefix}level"].values / unit
    correct = track[f"{prefix}correct"].values
    trials = pd.DataFrame({"level": np.log(level), "correct": correct}).dropna()
    bins = trials.groupby((trials.level * _BINS / np.log(40)).round())
    sizes = 4 + 1.5 * bins.size()
    look = dict(look)
    fill = look.pop("markerfacecolor", look["color"])
    axes.plot([], [], markerfacecolor=fill, **look)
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
        axes.plot(
            x,
            0.5 + seen(x, threshold / unit, slope, lapse) / 2,
            color=look["color"],
            linestyle="--" if "mirror" in prefix else "-",
        )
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
    lines = [("line_", {"line": name}, name) for name in (cube.line.values if "line" in cube.dims else ())]
    cells = _cells(cube, "chroma", "hue", "direction")
    places = np.linspace(0, len(cells) - 1, min(len(cells), MOST_PANELS - len(lines))).round().astype(int)
    tracks = [("", cells[at], f"{_reference_name(cells[at])}\ntoward {cells[at]['direction']:.0f}°") for at in places]
    series = _series(cube, labels)
    for axes, (kind, where, title) in zip(
        new_panels(len(tracks + lines), 4, 1.6, fig, 0.5), tracks + lines, strict=True
    ):
        here = cube.sel(where)
        unit = UV_UNIT if kind else 1
        ends = 0.7 * float(here[f"{kind}min_level"]) / unit, 1.3 * float(here[f"{kind}max_level"]) / unit
        axes.set(xscale="log", xlim=ends, ylim=(-0.07, 1.07), yticks=(0, 0.5, 0.75, 1), title=title)
        axes.set_xlabel("u′v′ × 10⁴" if kind else "ΔE00")
        if (place := axes.get_subplotspec()) and place.is_first_col():
            axes.set_ylabel("correct")
        log_ticks(axes.xaxis, *ends)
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
    for axes, cell in zip(new_panels(len(cells), 4, 2.6 if len(cells) < 3 else 1.8, fig, 0.5), cells, strict=True):
        here = cube.sel(cell)
        reference = from_polar([cube.attrs["protocol"]["lightness"], cell["chroma"], cell["hue"]])
        found = np.array([here[f"{prefix}threshold"].sel(model=label).values for label, prefix, _ in series])
        looks = [look for *_, look in series]
        draw_threshold_contours(axes, reference, cube.direction.values, found, here.max_level.values, looks)
        axes.set_title(_reference_name(cell))
    return finish_figure(axes, 4)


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
    if "trace_threshold" not in (cube := SCHEMA.restore(cube)):
        raise ProbeError("This cube has no trace. Run with psychometric.task=dots psychometric.trace=true.")
    axes = new_axes(PAGE, 3, ax)
    top = 2 * float(cube.max_level.max())
    names = [*cube.site.values, "mirror\nlog-odds", "spoken\nanswer"]
    for label in cube.model.values:
        if (own := cube.sel(model=label)).trace_reached.isnull().all():
            continue
        middle, low, high = (
            np.vstack(
                [
                    own[f"{prefix}threshold{end}"].values.reshape(-1, own.threshold.size)
                    for prefix in ("trace_", "mirror_", "")
                ]
            )
            for end in ("", "_low", "_high")
        )
        axes.plot(np.nan_to_num(middle, nan=top), label=text(label, labels), **model_style(label))
        axes.vlines(
            np.indices(low.shape)[0], low, high.clip(max=top / 1.5), color=model_style(label)["color"], alpha=0.4
        )
    least = float(cube.min_level.min())
    axes.axhline(least, color="black", linestyle=":", linewidth=0.8, label="one 8-bit step")
    axes.set(yscale="log", ylim=(least / 1.5, top * 1.3), ylabel="threshold (ΔE00)")
    log_ticks(axes.yaxis, least / 1.5, top / 1.5)
    axes.set_yticks([*axes.get_yticks(), top], [*(f"{tick:g}" for tick in axes.get_yticks()), "not reached"])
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
    tracks = list(tracks_of(Design.parse(SCHEMA.restore(cube).attrs["protocol"])).values())
    tracks = [each for each in tracks if each.name not in analysis.PEOPLE]
    for place, axes in enumerate(new_figure(PAGE, 1.6, fig).subplots(1, 5)):
        track = tracks[place * len(tracks) // 5]
        rung = int(np.abs(track.ladder.levels - 2 ** (place + 1)).argmin())
        axes.imshow(track.image(place, rung, track.side(place)))
        axes.set(
            title=f"ΔE00 {track.ladder.levels[rung]:.1f}, {track.side(place)}", xticks=[], yticks=[], frame_on=False
        )
    return finish_figure(axes, 1)
