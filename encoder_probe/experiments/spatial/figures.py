"""Figures of the spatial tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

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
DETECTION = dict.fromkeys(("gabor_ach", "gabor_rg", "gabor_yv", "noise_ach"), _FREQUENCY)
DETECTION |= {"luminance": "cd/m²", "area": "square degrees"}
MASKING = {"masking_coherent": "Foley 1994", "masking_incoherent": "Gegenfurtner & Kiper 1992"}
_NAMED_LINES, MOST_MATCHING_PANELS = 6, 12  # the seventh colour is black, which is people's


def _looks(cube: xr.Dataset, labels: Labels) -> list[dict[str, Any]]:
    """Give each row's look. Raw pixels are grey."""
    is_model = cube.paradigm.values != "baseline"
    of_models = iter(series_looks(cube.encoder.values[is_model], range(_NAMED_LINES), labels))
    return [
        {"markersize": 2.5, "linewidth": 0.8} | next(of_models)
        if own
        else {"color": GREY, "linestyle": "-.", "label": text(label, labels)}
        for label, own in zip(cube.encoder.values, is_model, strict=True)
    ]


def _log_axes(axes: Axes) -> None:
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1,) if np.ptp(np.log10(axis.get_view_interval())) > 2.2 else (1, 3)))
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
    tests = _tests_in(cube := SCHEMA.restore(cube), list(DETECTION))
    for axes, test in zip(new_panels(len(tests), 3, 2, fig, 0.5), tests, strict=True):
        own = analysis.conditions_of(cube, test)
        axes.plot(own.x, 1 / own.human, color="black", linewidth=2, label="people (predicted by castleCSF)")
        for contrast, look in zip(
            own.contrast.where(np.isfinite(own.contrast)).values, _looks(cube, labels), strict=True
        ):
            axes.plot(own.x, 1 / contrast, **look)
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
    tests = _tests_in(cube := SCHEMA.restore(cube), list(MASKING))
    for axes, test in zip(new_panels(len(tests), 2, 2.3, fig, 0.5), tests, strict=True):
        own = analysis.conditions_of(cube, test)
        axes.plot(own.x, own.human, color="black", marker="o", linewidth=2, label="people (measured)")
        for contrast, look in zip(
            own.contrast.where(np.isfinite(own.contrast)).values, _looks(cube, labels), strict=True
        ):
            axes.plot(own.x, contrast, **look)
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
    own = analysis.conditions_of(cube, "matching")
    rows = cube.encoder.values[:MOST_MATCHING_PANELS]
    for axes, label in zip(new_panels(len(rows) * len(_tests_in(cube, ["matching"])), 3, 2, fig), rows, strict=True):
        for level in np.unique(own.level):
            line = own.sel(encoder=label).isel(condition=own.level.values == level)
            axes.plot(line.x, line.human, color="black", linestyle="--", linewidth=0.7, label="people (measured)")
            axes.plot(line.x, line.contrast, markersize=2.5, **model_style(label))
        axes.set_title(text(label, labels, 32), fontsize="small")
        axes.set(xlabel=_FREQUENCY, ylabel="matching contrast", ylim=(0.0008, 1.3))
        _log_axes(axes)
    return finish_figure(axes, 2)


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
    columns = min(3 if len(names) < 16 else 9, cube.test.size)
    rows = -(-cube.test.size // columns)
    figure = new_figure(PAGE, 0.4 + rows * (0.65 + 0.125 * len(names)), fig)
    for place, axes in enumerate(figure.subplots(rows, columns, sharey=True, squeeze=False).flat):
        if place >= cube.test.size:
            axes.set_visible(False)
            continue
        own = cube.isel(test=place)
        at = np.arange(cube.encoder.size)
        test = own.test.item()
        model_rows(axes, cube.encoder.values, estimates(cube, test)[0])
        axes.axvline(float(own.pixel_score), color=GREY, linestyle="-.", linewidth=0.8, label="raw pixels")
        if with_published:
            theirs = analysis.published()[test]
            axes.plot(theirs, np.full(len(theirs), len(at)), "|", color="black", markeredgewidth=0.4, markersize=6)
        title = TESTS[test] if columns < 9 else TESTS[test].replace(" ", "\n").replace("–", "–\n")
        axes.set(xlabel="error (lower is better)"[: 5 if columns == 9 else None] if test == "matching" else "ρ")
        axes.set_title(title, fontsize="x-small" if columns == 9 else "medium")
        axes.locator_params("x", nbins=2 if columns == 9 else 5, steps=[1, 2, 5, 10])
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
    for axes, test in zip(
        new_figure(PAGE, 1.15, fig).subplots(1, len(TESTS)), [*tests, *[None] * len(TESTS)], strict=False
    ):
        axes.set_axis_off()
        if test:
            shown = conditions((test,))[
                -1 if test in MASKING else 15 if test == "luminance" else 3 if test == "matching" else 6
            ]
            axes.imshow(example(shown, 0.7 * shown.most_contrast, PUBLISHED_SIZE))
            axes.set_title(TESTS[test].replace(" ", "\n"), fontsize="small")
    return finish_figure(axes, 1)
