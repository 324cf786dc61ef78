"""Figures of the spatial tests."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.spatial import SCHEMA, TESTS, analysis
from encoder_probe.experiments.spatial.scoring import estimates
from encoder_probe.plotting import (
    GREY,
    PAGE,
    Labels,
    finish_figure,
    model_rows,
    model_style,
    name_rows,
    new_figure,
    new_panels,
    series_looks,
    styled,
    text,
)
from encoder_probe.stimuli.spatial.conditions import PUBLISHED_SIZE, conditions, example

_FREQUENCY = "cycles per degree"
# The detection tests, with the unit of what each varies.
DETECTION = {
    "gabor_ach": _FREQUENCY,
    "gabor_rg": _FREQUENCY,
    "gabor_yv": _FREQUENCY,
    "noise_ach": _FREQUENCY,
    "luminance": "cd/m²",
    "area": "square degrees",
}
# The masking tests, with the source of each one's human data.
MASKING = {"masking_coherent": "Foley 1994", "masking_incoherent": "Gegenfurtner & Kiper 1992"}
MOST_MATCHING_PANELS = 12
_NAMED_LINES = 6  # the seventh colour is black, which is people's
# Which of a test's conditions is drawn as its example.
_EXAMPLE_CONDITION = {"luminance": 15, "masking_coherent": -1, "masking_incoherent": -1, "matching": 3}
_USUAL_EXAMPLE_CONDITION = 6


def _looks(cube: xr.Dataset, labels: Labels) -> list[dict[str, Any]]:
    """Give each row's look. Raw pixels are grey."""
    is_model = cube.paradigm.values != "baseline"
    model_looks = iter(series_looks(cube.encoder.values[is_model], range(_NAMED_LINES), labels))
    looks = []
    for row, label in enumerate(cube.encoder.values):
        if is_model[row]:
            looks.append({"markersize": 2.5, "linewidth": 0.8} | next(model_looks))
        else:
            looks.append({"color": GREY, "linestyle": "-.", "label": text(label, labels)})
    return looks


def _reached_thresholds(cube: xr.Dataset) -> Floats:
    """Give row × condition contrasts, with NaN for a threshold that was not reached."""
    return cube.contrast.where(np.isfinite(cube.contrast)).values


def _log_axes(axes: Axes) -> None:
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        decades = np.ptp(np.log10(axis.get_view_interval()))
        axis.set_major_locator(LogLocator(subs=(1,) if decades > 2.2 else (1, 3)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _tests_in(cube: xr.Dataset, wanted: Sequence[str]) -> list[str]:
    return [test for test in wanted if test in cube.test and test in cube.condition_test]


@styled
def plot_sensitivity(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw each encoder's contrast sensitivity over castleCSF's prediction for people.

    An embedding has no unit, so only the shapes can be compared: each panel has its own criterion.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/spatial.zarr")
    >>> report.plot_sensitivity(cube).axes[0].get_ylabel()
    'sensitivity'
    """
    cube = SCHEMA.restore(cube)
    tests = _tests_in(cube, list(DETECTION))
    for axes, test in zip(new_panels(len(tests), 3, 2, fig, 0.5), tests, strict=True):
        of_test = analysis.conditions_of(cube, test)
        axes.plot(of_test.x, 1 / of_test.human, color="black", linewidth=2, label="people (predicted by castleCSF)")
        for contrast, look in zip(_reached_thresholds(of_test), _looks(cube, labels), strict=True):
            axes.plot(of_test.x, 1 / contrast, **look)
        axes.set(title=TESTS[test], xlabel=DETECTION[test], ylabel="sensitivity")
        _log_axes(axes)
    return finish_figure(axes, 3)


@styled
def plot_masking(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw each encoder's threshold against the contrast of a mask, over people's measured thresholds.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/spatial.zarr")
    >>> report.plot_masking(cube).axes[0].get_xlabel()
    'mask contrast'
    """
    cube = SCHEMA.restore(cube)
    tests = _tests_in(cube, list(MASKING))
    for axes, test in zip(new_panels(len(tests), 2, 2.3, fig, 0.5), tests, strict=True):
        of_test = analysis.conditions_of(cube, test)
        axes.plot(of_test.x, of_test.human, color="black", marker="o", linewidth=2, label="people (measured)")
        for contrast, look in zip(_reached_thresholds(of_test), _looks(cube, labels), strict=True):
            axes.plot(of_test.x, contrast, **look)
        axes.set(title=f"{TESTS[test]} ({MASKING[test]})", xlabel="mask contrast", ylabel="threshold contrast")
        _log_axes(axes)
    return finish_figure(axes, 3)


@styled
def plot_matching(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw the contrasts that match a grating of 5 cycles per degree, over people's, for up to 12 encoders.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/spatial.zarr")
    >>> report.plot_matching(cube).axes[0].get_ylabel()
    'matching contrast'
    """
    cube = SCHEMA.restore(cube)
    matching = analysis.conditions_of(cube, "matching")
    rows = cube.encoder.values[:MOST_MATCHING_PANELS]
    panel_count = len(rows) if _tests_in(cube, ["matching"]) else 0  # `new_panels` refuses 0, with a message
    for axes, label in zip(new_panels(panel_count, 3, 2, fig), rows, strict=True):
        for level in np.unique(matching.level):
            line = matching.sel(encoder=label).isel(condition=matching.level.values == level)
            axes.plot(line.x, line.human, color="black", linestyle="--", linewidth=0.7, label="people (measured)")
            axes.plot(line.x, line.contrast, markersize=2.5, **model_style(label))
        axes.set_title(text(label, labels, 32), fontsize="small")
        axes.set(xlabel=_FREQUENCY, ylabel="matching contrast", ylim=(0.0008, 1.3))
        _log_axes(axes)
    return finish_figure(axes, 2)


def _label_score_panel(axes: Axes, test: str, *, is_narrow: bool) -> None:
    if is_narrow:
        title = TESTS[test].replace(" ", "\n").replace("–", "–\n")
        axes.set_title(title, fontsize="x-small")
        axes.set_xlabel("error" if test == "matching" else "ρ")
    else:
        axes.set_title(TESTS[test], fontsize="medium")
        axes.set_xlabel("error (lower is better)" if test == "matching" else "ρ")
    axes.locator_params("x", nbins=2 if is_narrow else 5, steps=[1, 2, 5, 10])


@styled
def plot_spatial_scores(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw each test's scores with 95% intervals, beside raw pixels.

    A cube with `spatial.normalise=false` also gets the 45 published models.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/spatial.zarr")
    >>> report.plot_spatial_scores(cube).axes[0].get_xlabel()
    'ρ'
    """
    cube = SCHEMA.restore(cube)
    with_published = not cube.attrs["protocol"]["normalise"]
    names = [text(label, labels, 36) for label in cube.encoder.values]
    if with_published:
        names.append("45 published models")
    most_columns = 3 if len(names) < 16 else len(TESTS)
    columns = min(most_columns, cube.test.size)
    rows = math.ceil(cube.test.size / columns)
    figure = new_figure(PAGE, 0.4 + rows * (0.65 + 0.125 * len(names)), fig)
    for place, axes in enumerate(figure.subplots(rows, columns, sharey=True, squeeze=False).flat):
        if place >= cube.test.size:
            axes.set_visible(False)
            continue
        test = cube.test[place].item()
        model_rows(axes, cube.encoder.values, estimates(cube, test).ends)
        pixel_score = float(cube.pixel_score.isel(test=place))
        axes.axvline(pixel_score, color=GREY, linestyle="-.", linewidth=0.8, label="raw pixels")
        if with_published:
            published = analysis.published()[test]
            last_row = np.full(len(published), cube.encoder.size)
            axes.plot(published, last_row, "|", color="black", markeredgewidth=0.4, markersize=6)
        _label_score_panel(axes, test, is_narrow=columns == len(TESTS))
        name_rows(axes, names)
    return finish_figure(axes, 2)


@styled
def plot_patterns(cube: xr.Dataset, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw an example of each spatial test, far above threshold.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/spatial.zarr")
    >>> report.plot_patterns(cube).axes[0].get_title().split()[-1]
    'Gabor'
    """
    tests = SCHEMA.restore(cube).test.values
    panels = new_figure(PAGE, 1.15, fig).subplots(1, len(TESTS))
    for axes in panels:
        axes.set_axis_off()
    for axes, test in zip(panels, tests, strict=False):
        place = _EXAMPLE_CONDITION.get(test, _USUAL_EXAMPLE_CONDITION)
        condition = conditions((test,))[place]
        axes.imshow(example(condition, 0.7 * condition.most_contrast, PUBLISHED_SIZE))
        axes.set_title(TESTS[test].replace(" ", "\n"), fontsize="small")
    return finish_figure(panels[-1], 1)
