"""Figures of the drift."""

import textwrap
from typing import cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from encoder_probe.color.spaces import lab_to_srgb
from encoder_probe.experiments.roundtrip import SCHEMA
from encoder_probe.experiments.roundtrip.analysis import first_and_last_trip, mean_with_interval
from encoder_probe.experiments.roundtrip.scoring import drift_by_unit
from encoder_probe.plotting import (
    COLUMN,
    GREY,
    Labels,
    finish_figure,
    image_rows,
    interval_line,
    name_rows,
    new_axes,
    new_panels,
    series_looks,
    styled,
    text,
)

_MOST_ROWS = 6
_SWATCHES = 8
_MOST_ARROWS = 250
_USUAL_ARROW = 8  # in CIELAB units, as drawn


def _first_models(cube: xr.Dataset) -> xr.Dataset:
    """Take the first few rows, without the baselines if there are others."""
    cube = SCHEMA.restore(cube)
    is_model = cube.paradigm.values != "baseline"
    if is_model.any():
        cube = cube.isel(encoder=is_model)
    return cube.isel(encoder=slice(_MOST_ROWS))


def _magnification(cube: xr.Dataset) -> int:
    """Choose the largest round factor at which three quarters of the arrows are no longer than the usual one."""
    lengths = np.linalg.norm(cube["shift"].values[..., 1:], axis=-1)
    typical = np.quantile(lengths, 0.75)
    for factor in (10, 5, 2):
        if factor * typical <= _USUAL_ARROW:
            return factor
    return 1


@styled
def plot_drift(cube: xr.Dataset, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw the mean drift against the number of trips, with its 95% interval over the colours.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:jpeg", stage="roundtrip", steps=2, input_size=16)
    >>> report.plot_drift(cube).axes[0].get_xlabel()
    'round trips'
    """
    cube = SCHEMA.restore(cube)
    axes = new_axes(COLUMN, 2.3 + 0.13 * min(cube.encoder.size, 9), ax)
    models_first = np.argsort(cube.paradigm.values == "baseline", kind="stable")
    named_rows = models_first[: _MOST_ROWS + 2].tolist()
    looks = series_looks(cube.encoder.values, named_rows, labels)
    for row, look in zip(drift_by_unit(cube), looks, strict=True):
        interval_line(axes, cube.trip, mean_with_interval(row), look)
    axes.set(xlabel="round trips", ylabel="mean ΔE00, with 95% interval", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return finish_figure(axes, 1, ax)


@styled
def plot_drift_arrows(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw where the cube's first trip takes each colour in a*b*. Short arrows are magnified, as the titles say.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:jpeg", stage="roundtrip", steps=2, input_size=16)
    >>> report.plot_drift_arrows(cube).axes[0].get_xlabel()
    'a*'
    """
    cube = _first_models(cube).isel(trip=0)
    evenly_spaced = np.linspace(0, cube.color.size - 1, _MOST_ARROWS).round().astype(int)
    cube = cube.isel(color=np.unique(evenly_spaced))
    factor = _magnification(cube)
    for index, axes in enumerate(new_panels(cube.encoder.size, 2, 3.1, fig, 0)):
        row = cube.isel(encoder=index)
        start = row.sent_lab.values[:, 1:].T
        step = factor * row["shift"].values[:, 1:].T
        axes.scatter(start[0], start[1], s=12, c=row.srgb.values, edgecolors=GREY, linewidths=0.3)
        axes.quiver(*start, *step, angles="xy", scale_units="xy", scale=1, width=0.003, minlength=0)
        axes.update_datalim((start + step).T)
        axes.set(xlabel="a*", ylabel="b*")
        axes.set_aspect("equal", "datalim")
        title = text(row.encoder.item(), labels, 48)
        if factor > 1:
            title += f"\narrows × {factor}"
        axes.set_title(title)
    return cast(Figure, axes.figure)


@styled
def plot_drift_swatches(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the colours that drift most: as sent, and after the first and the last trip, with their ΔE00.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:jpeg", stage="roundtrip", steps=2, input_size=16)
    >>> [each.get_text() for each in report.plot_drift_swatches(cube).axes[0].get_yticklabels()]
    ['sent', 'trip 1', 'trip 5']
    """
    cube = _first_models(cube)
    cube = cube.isel(trip=first_and_last_trip(cube))
    for index, axes in enumerate(new_panels(cube.encoder.size, 2, 1.6, fig, 0)):
        row = cube.isel(encoder=index)
        worst_first = np.argsort(-row.delta_e.values[0], kind="stable")
        row = row.isel(color=worst_first[:_SWATCHES])
        shifts = np.pad(row["shift"].values, ((1, 0), (0, 0), (0, 0)))  # the first row, as sent, has none
        lab = row.sent_lab.values + shifts
        axes.imshow(lab_to_srgb(lab).clip(0, 1), interpolation="none", aspect="auto")
        axes.vlines(np.arange(1, row.color.size) - 0.5, -0.5, len(lab) - 0.5, color="white", linewidth=2)
        for (trip, color), drift in np.ndenumerate(row.delta_e.values):
            ink = "white" if lab[trip + 1, color, 0] < 55 else "black"
            axes.text(color, trip + 1, f"{drift:.1f}", ha="center", va="center", color=ink, fontsize="small")
        name_rows(axes, ["sent", *(f"trip {number:g}" for number in row.trip.values)])
        axes.set_xticks(range(row.color.size), [text(name, labels, 14) for name in row.color.values], rotation=90)
        axes.set_title(text(row.encoder.item(), labels, 48))
    return cast(Figure, axes.figure)


@styled
def draw_pictures(cube: xr.Dataset) -> Figure:
    """Draw a few of the user's pictures: as sent, and as each of the first models gives them back from one trip."""
    cube = cube.dropna("encoder", how="all", subset=["picture_example"])
    examples = _first_models(cube).picture_example.astype(np.uint8)
    rows = {"sent": examples.values[0, 0]}
    for example in examples:
        label = text(example.encoder.item(), longest=40)
        rows[textwrap.fill(label, 20)] = example.values[1]
    return image_rows(rows, None)
