"""Figures of colour naming. Each takes a cube of `words` or of `naming`, or a list of them."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats, lab_to_srgb, srgb_to_lab, to_polar
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.naming import analysis
from encoder_probe.experiments.naming.analysis import Naming
from encoder_probe.experiments.naming.truth import NO_TERM
from encoder_probe.plotting import (
    GREY,
    MARKERS,
    PAGE,
    Labels,
    finish_figure,
    model_rows,
    name_rows,
    new_axes,
    new_panels,
    styled,
    text,
)
from encoder_probe.stimuli.color_surveys import term_key, xkcd

Cubes = xr.Dataset | Sequence[xr.Dataset]

_MOST_MAPS = 11
_MOST_TERMS_LISTED = 24
_GREY_CHROMA = 10
_GREYS_AT = -45  # on the axis of hue; they spread to the right by their chroma


def _rows(cubes: Cubes) -> list[Naming]:
    rows = analysis.namings(cubes)
    if not rows:
        raise ProbeError("This needs a cube that has scored replies.")
    return rows


@styled
def plot_naming(cube: Cubes, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw each model's accuracy, balanced over the terms, with its 95% interval. A list of cubes shares the figure.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> report.plot_naming(probe("baseline:oklab", stage="words")).axes[0].get_xlabel()
    'balanced accuracy'
    """
    rows = analysis.with_prototypes(_rows(cube))
    axes = new_axes(PAGE, 0.9 + 0.16 * len(rows), ax)
    names = [f"baseline:{row.label}" if row.label == analysis.PROTOTYPES else row.label for row in rows]
    model_rows(axes, names, np.transpose([row.accuracy() for row in rows]))
    for place, row in enumerate(rows):
        by_template = row.by_template()
        if len(by_template) > 1:
            places = [place] * len(by_template)
            axes.plot(by_template, places, "k|", markersize=6, markeredgewidth=0.6, label="one template")
    axes.axvline(1 / len(rows[0].terms), color="black", linestyle=":", linewidth=0.8, label="chance")
    name_rows(axes, [text(row.label, labels, 48) for row in rows])
    axes.set(xlim=(-0.02, 1.02), xlabel="balanced accuracy")
    return finish_figure(axes, 3, ax)


def _draw_map(axes: Axes, row: Naming, named: NDArray[np.intp], inks: Floats, labels: Labels) -> None:
    lightness, chroma, hue = to_polar(srgb_to_lab(row.srgb)).T
    across = np.where(chroma < _GREY_CHROMA, _GREYS_AT + 3 * chroma, hue)
    size = np.clip(110 / np.sqrt(len(named)), 3, 6)
    for term in np.unique(named[named != NO_TERM]):
        name = text(row.terms[term], labels, 16) if len(row.terms) <= _MOST_TERMS_LISTED else ""
        look = {"color": inks[term], "markeredgecolor": GREY, "markeredgewidth": 0.2, "markersize": size}
        axes.plot(across[named == term], lightness[named == term], MARKERS[term % len(MARKERS)], label=name, **look)
    axes.axvline(_GREYS_AT / 6, color=GREY, linewidth=0.5)
    axes.set_xticks([_GREYS_AT + 15, 90, 180, 270, 360], ["greys", "90", "180", "270", "360"])
    axes.set(xlim=(_GREYS_AT - 8, 366), ylim=(-4, 104), xlabel="hue (°)", ylabel="L*")


def _inks(row: Naming) -> Floats:
    """Give each term an sRGB colour: the survey's for it, or its prototype's, or the mean of those that get it."""
    means = row.shares.T @ row.srgb / row.shares.sum(axis=0).clip(1e-9)[:, None]
    prototypes = lab_to_srgb(np.nan_to_num(row.prototypes))
    fallbacks = np.where(np.isfinite(row.prototypes), prototypes, means).clip(0, 1)
    survey = dict(zip(xkcd().names, xkcd().srgb, strict=True))
    return np.array([survey.get(term_key(term), fallback) for term, fallback in zip(row.terms, fallbacks, strict=True)])


@styled
def plot_naming_map(cube: Cubes, *, labels: Labels = None, fig: Figure | None = None) -> Figure:
    """Draw every colour by its hue and lightness, in the ink of the term that it is given: by people, then by models.

    Examples
    --------
    >>> from encoder_probe import probe, report
    >>> report.plot_naming_map(probe("baseline:oklab", stage="words")).axes[0].get_title()
    'people'
    """
    rows = _rows(cube)[:_MOST_MAPS]
    fullest = analysis.fullest(rows)
    maps = [("people", fullest, fullest.truth)] if fullest.is_known.any() else []
    maps += [(text(row.label, labels, 48), row, row.usual) for row in rows]
    for axes, (title, row, named) in zip(new_panels(len(maps), 2, 1.9, fig, 0.5), maps, strict=True):
        inks = _inks(fullest if row.terms == fullest.terms else row)  # the same terms get the same inks in every map
        _draw_map(axes, row, named, inks, labels)
        axes.set_title(title)
    return finish_figure(axes, 6)
