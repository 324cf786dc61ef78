"""Figures of the discrimination thresholds."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from encoder_probe.color.spaces import lab_to_srgb, to_polar
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.discrimination import SCHEMA
from encoder_probe.experiments.discrimination.oddity import CHANCE, CRITERION
from encoder_probe.experiments.discrimination.scoring import ends_of, without_each_unit
from encoder_probe.plotting import (
    GREY,
    Labels,
    finish_figure,
    image_rows,
    log_ticks,
    model_rows,
    name_rows,
    new_panels,
    series_looks,
    styled,
    text,
)
from encoder_probe.scores.controls import is_trained
from encoder_probe.scores.stats import jackknife_margin
from encoder_probe.sections.contours import draw_threshold_contours

_NAMED_LINES = 6
_MOST_PANELS = 12
_MOST_COLORS_NAMED = 30
_LEAST_SHOWN = 0.1  # in ΔE00


def _panels(cube: xr.Dataset, height: float, fig: Figure | None) -> Iterator[tuple[Axes, xr.Dataset]]:
    """Yield a panel for each variation and decision, with that part of the cube."""
    keys = list(product(cube.variation.values, cube.decision.values))
    for axes, (variation, decision) in zip(new_panels(len(keys), 2, height, fig, 0.6), keys, strict=True):
        method = "distance" if decision == "distance" else "a linear readout"
        axes.set_title(f"{variation}, by {method}")
        yield axes, cube.sel(variation=variation, decision=decision)


def _best_first(cube: xr.Dataset, name: str = "overall_accuracy") -> xr.Dataset:
    """Order the rows by the mean of this accuracy, with the trained encoders before the others."""
    if name not in cube:
        raise ProbeError("This cube has a palette's search, and no thresholds. Add discrimination.thresholds=true.")
    mean = cube[name].mean(set(cube[name].dims) - {"encoder"}).values
    return cube.isel(encoder=np.lexsort((-mean, ~is_trained(cube))))


@styled
def plot_discrimination(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw each encoder's overall threshold in ΔE00, with its 95% interval, for each variation and decision.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", stage="discrimination", hues=[0, 180], directions=2)
    >>> report.plot_discrimination(cube).axes[0].get_title()
    'place, by distance'
    """
    cube = _best_first(SCHEMA.restore(cube))
    names = [text(label, labels, 44) for label in cube.encoder.values]
    most = 2 * np.nanmax([float(cube.overall_threshold.max()), 25])
    least = np.nanmin([float(cube.overall_threshold_low.min()), 1]) / 1.5
    for place, (axes, selected) in enumerate(_panels(cube, 0.7 + 0.13 * len(names), fig)):
        value, low, high = ends_of(selected, "overall_threshold")
        model_rows(axes, cube.encoder.values, (value, low, high.clip(max=most)))
        for row in np.flatnonzero(selected.overall_threshold.isnull()).tolist():
            best_accuracy = float(selected.overall_accuracy[row].max())
            note = f"not reached ({best_accuracy:.0%} right)"
            axes.text(most / 1.05, row, note, ha="right", va="center", fontsize="small")
        is_left_column = place % 2 == 0
        name_rows(axes, names if is_left_column else [""] * len(names))
        axes.set(xscale="log", xlim=(least, most), xlabel="threshold (ΔE00), with 95% interval")
        log_ticks(axes.xaxis, least, most)
        axes.grid(True, axis="x")
    return finish_figure(axes, 6)


@styled
def plot_discrimination_curves(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the accuracy over all references and directions against ΔE00, with its 95% interval.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", stage="discrimination", hues=[0, 180], directions=2)
    >>> report.plot_discrimination_curves(cube).axes[0].get_ylabel()
    'share of trials right'
    """
    cube = _best_first(SCHEMA.restore(cube))
    looks = series_looks(cube.encoder.values, range(_NAMED_LINES), labels)
    most = max(float(cube.max_level.max()), float(cube.lightness_max_level.max()), 1)
    for axes, selected in _panels(cube, 2, fig):
        margins = jackknife_margin(without_each_unit(selected))
        for accuracy, margin, look in zip(selected.overall_accuracy.values, margins, looks, strict=True):
            axes.plot(selected.delta_e, accuracy, markevery=0.1, **look)
            if "marker" in look:  # only the named lines get a band
                band = (accuracy - margin, accuracy + margin)
                axes.fill_between(selected.delta_e, *band, color=look["color"], alpha=0.15, linewidth=0)
        axes.axhline(CHANCE, color="black", linestyle=":", linewidth=0.8, label="chance")
        axes.axhline(CRITERION, color="black", linestyle="--", linewidth=0.8, label="threshold")
        axes.set(
            xscale="log", xlim=(_LEAST_SHOWN, most), ylim=(0.25, 1.02), xlabel="ΔE00", ylabel="share of trials right"
        )
        log_ticks(axes.xaxis, _LEAST_SHOWN, most)
    return finish_figure(axes, 4)


def _reference_names(cube: xr.Dataset) -> list[str]:
    if "reference" in cube.dims:
        return list(cube.reference.values)
    polar = to_polar(cube.reference_lab.values.reshape(-1, 3))
    return [f"C {chroma:.0f}, h {hue:.0f}°" for _, chroma, hue in polar]


@styled
def plot_discrimination_ellipses(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the thresholds around each reference in a*b*, for the cube's first variation and decision.

    A cross marks a direction with no threshold. It stands beyond all the thresholds, or at the gamut's edge if nearer.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", stage="discrimination", hues=[0, 180], directions=2)
    >>> report.plot_discrimination_ellipses(cube.sel(variation="shape", decision="linear")).axes[0].get_xlabel()
    'Δa*'
    """
    cube = _best_first(SCHEMA.restore(cube)).isel(variation=0, decision=0, encoder=slice(_NAMED_LINES))
    if cube.direction.isnull().any():
        raise ProbeError("This figure needs the cube's direction. Select without drop=True.")
    looks = series_looks(cube.encoder.values, range(_NAMED_LINES), labels)
    references = cube.reference_lab.values.reshape(-1, 3)[:_MOST_PANELS]
    names = _reference_names(cube)
    directions = cube.direction.values
    shape = (len(looks), -1, len(directions))  # row × cell × direction
    thresholds = cube.threshold.values.reshape(shape)
    edges = cube.max_level.values.reshape(shape)
    height = 2.6 if len(references) < 3 else 1.9
    for cell, axes in enumerate(new_panels(len(references), 4, height, fig, 0.6)):
        draw_threshold_contours(axes, references[cell], directions, thresholds[:, cell], edges[0, cell], looks)
        axes.set_title(text(names[cell], labels, 20))
    return finish_figure(axes, 4)


def _color_names(names: xr.DataArray, labels: Labels) -> list[str]:
    """Give the tick labels of a palette, or none if they would not fit."""
    if names.size > _MOST_COLORS_NAMED:
        return []
    return [text(name, labels, 16) for name in names.values]


def _label_colors(axes: Axes, cube: xr.Dataset, labels: Labels) -> None:
    """Put a swatch and a name beside each row and column of a confusion matrix."""
    srgb = dict(zip(cube.color.values, lab_to_srgb(cube.color_lab.values).clip(0, 1), strict=True))
    swatch = partial(Rectangle, edgecolor=GREY, linewidth=0.3)
    for row, name in enumerate(cube.color.values):
        axes.add_patch(swatch((-1.5, row - 0.5), 0.85, 1, facecolor=srgb[name]))
    for column, name in enumerate(cube.retrieved.values):
        axes.add_patch(swatch((column - 0.5, -1.5), 1, 0.85, facecolor=srgb.get(name, "none")))
    searched_for = _color_names(cube.color, labels)
    retrieved = _color_names(cube.retrieved, labels)
    axes.set_yticks(range(len(searched_for)), searched_for, rotation=0)
    axes.set_xticks(range(len(retrieved)), retrieved, rotation=90)
    axes.set(xlim=(-1.6, cube.retrieved.size - 0.5), ylim=(cube.color.size - 0.5, -1.6))
    axes.set(xlabel="found", ylabel="searched for")


@styled
def plot_retrieval(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw which colour of a palette each search finds, for the cube's first variation and decision.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> palette = [["navy", 15, 20, -40], ["black", 0, 0, 0]]
    >>> cube = probe("baseline:oklab", stage="discrimination", references=palette)
    >>> report.plot_retrieval(cube).axes[0].get_ylabel()
    'searched for'
    """
    cube = SCHEMA.restore(cube)
    if "confusion" not in cube:
        raise ProbeError("This cube has no palette. Run with protocol.references.")
    cube = _best_first(cube, "top1").isel(variation=0, decision=0, encoder=slice(_NAMED_LINES))
    for place, axes in enumerate(new_panels(cube.encoder.size, 3, 2.6, fig, 0.1)):
        row = cube.isel(encoder=place)
        image = axes.imshow(row.confusion, cmap="Greys", vmin=0, vmax=1, interpolation="none")
        _label_colors(axes, cube, labels)
        axes.set_title(f"{text(row.encoder.item(), labels, 34)}\n{float(row.top1):.0%} right", fontsize="small")
    axes.figure.colorbar(image, ax=axes.figure.axes, label="share of searches", shrink=0.6, fraction=0.03)
    return cast(Figure, axes.figure)


@styled
def plot_views(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the first views of each variation, as the encoders saw them.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:oklab", stage="discrimination", hues=[0, 180], directions=2)
    >>> report.plot_views(cube).axes[0].get_ylabel()
    'place'
    """
    examples = SCHEMA.restore(cube).example
    rows = {text(images.variation.item(), labels): images.values.astype(np.uint8) for images in examples}
    return image_rows(rows, fig)
