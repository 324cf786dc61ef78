"""The report's section on colour words."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from encoder_probe.color.spaces import lab_to_srgb
from encoder_probe.errors import ProbeError
from encoder_probe.experiments import naming
from encoder_probe.experiments.naming import analysis
from encoder_probe.experiments.naming.section import (
    answers_remark,
    color_to_word,
    scores_table,
    symptom_warnings,
)
from encoder_probe.experiments.words import SCHEMA
from encoder_probe.plotting import PAGE, Labels, name_rows, new_axes, styled, text
from encoder_probe.scores.controls import is_trained
from encoder_probe.scores.stats import skewed_interval
from encoder_probe.sections.section import Format, Section, Table
from encoder_probe.store.cubes import open_cube
from encoder_probe.wording import count

_NAMES_SHOWN = 24
_ERRORS = {
    "error": Format("Mean ΔE00", 1),
    "median": Format("Median ΔE00", 1),
    "chance": Format("Chance (mean ΔE00)", 1),
    **{f"{end}_template": Format(digits=1) for end in ("best", "worst")},
}


def word_to_color(cube: xr.Dataset) -> pd.DataFrame:
    """Give each encoder's mean error over the names, with its 95% interval. A baseline has none."""
    rows = []
    for own in cube.get("name_error", ()):
        if np.isfinite(errors := own.values).all():
            low, high = skewed_interval(errors.mean(axis=0)).clip(0)
            row = {"encoder": own.encoder.item(), "error": errors.mean(), "low": low, "high": high}
            row |= {"median": np.median(errors), "chance": float(cube.name_chance.mean())}
            rows.append(row | {"best_template": errors.mean(axis=1).min(), "worst_template": errors.mean(axis=1).max()})
    return pd.DataFrame(rows)


@styled
def plot_word_colors(cube: xr.Dataset, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw people's colour for up to 24 names, over each encoder's best colour under the first template.

    The terms come first, and then other names at even steps.

    Examples
    --------
    >>> import xarray
    >>> from encoder_probe import report
    >>> cube = xarray.open_zarr("outputs/study/words.zarr")
    >>> report.plot_word_colors(cube).axes[0].get_yticklabels()[0].get_text()
    'people'
    """
    cube = SCHEMA.restore(cube)
    if "best_lab" not in cube or not (has_names := cube.name_error.notnull().all(("template", "name")).values).any():
        raise ProbeError("This needs a text tower, and colours with names or shares.")
    is_term = np.isin(cube["name"].values, cube.term.values)
    others = np.flatnonzero(~is_term)
    spread = others[:: max(len(others) // max(_NAMES_SHOWN - is_term.sum(), 1), 1)]
    own = cube.isel(encoder=has_names, template=0, name=[*np.flatnonzero(is_term), *spread][:_NAMES_SHOWN])
    swatches = lab_to_srgb(np.vstack([own.name_lab.values[None], own.best_lab.values])).clip(0, 1)
    axes = new_axes(PAGE, 1.1 + 0.2 * len(swatches), ax)
    axes.pcolormesh(*(np.arange(size + 1) - 0.5 for size in swatches.shape[1::-1]), swatches, edgecolors="white")
    axes.set_xticks(range(swatches.shape[1]), [text(each, labels, 18) for each in own["name"].values], rotation=90)
    name_rows(axes, ["people", *(text(each, labels) for each in own.encoder.values)])
    axes.set_frame_on(False)
    return cast(Figure, axes.figure)


def beside_vlms(out: Path, cube: xr.Dataset) -> dict[str, Table]:
    """Score the study's VLMs and text towers together, if they had the same colours and terms."""
    if not (path := naming.STAGE.store(out).cube).exists():
        return {}
    other = open_cube(path)
    if any(other.attrs["protocol"].get(key) != cube.attrs["protocol"].get(key) for key in ("colors", "terms")):
        return {}
    return {"words_and_naming": scores_table(analysis.namings([cube, other]))}


def remarks(cube: xr.Dataset) -> str:
    return answers_remark(cube)


def section(cube: xr.Dataset) -> Section:
    trained = cube.encoder.values[is_trained(cube)].tolist()
    own = color_to_word(cube)
    if len(errors := word_to_color(cube)):
        own.tables["word_to_color"] = Table(errors, _ERRORS)
        own.figures["word_colors"] = plot_word_colors(cube)
    return replace(
        own,
        scope=f"{own.scope}, {count(cube.template.size, 'template')}",
        warnings=[*(symptom_warnings(cube.sel(encoder=trained)) if trained else ()), *own.warnings],
        colors=lambda _: cube.srgb.values,
    )
