"""The report's section on colour words."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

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
    for name_error in cube.get("name_error", ()):
        errors = name_error.values  # template × name
        if not np.isfinite(errors).all():
            continue
        low, high = skewed_interval(errors.mean(axis=0)).clip(0)
        by_template = errors.mean(axis=1)
        rows.append(
            {
                "encoder": name_error.encoder.item(),
                "error": errors.mean(),
                "low": low,
                "high": high,
                "median": np.median(errors),
                "chance": float(cube.name_chance.mean()),
                "best_template": by_template.min(),
                "worst_template": by_template.max(),
            }
        )
    return pd.DataFrame(rows)


def _encoders_with_names(cube: xr.Dataset) -> NDArray[np.bool_]:
    """Tell which encoders have a best colour for every name, and refuse a cube that has none."""
    if "best_lab" in cube:
        has_names = cube.name_error.notnull().all(("template", "name")).values
        if has_names.any():
            return has_names
    raise ProbeError("This needs a text tower, and colours with names or shares.")


def _shown_names(cube: xr.Dataset) -> list[int]:
    """Give the places of the names to draw: the terms, and then other names at even steps."""
    is_term = np.isin(cube["name"].values, cube.term.values)
    others = np.flatnonzero(~is_term)
    room = max(_NAMES_SHOWN - is_term.sum(), 1)
    step = max(len(others) // room, 1)
    return [*np.flatnonzero(is_term), *others[::step]][:_NAMES_SHOWN]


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
    has_names = _encoders_with_names(cube)
    shown = cube.isel(encoder=has_names, template=0, name=_shown_names(cube))
    lab = np.vstack([shown.name_lab.values[None], shown.best_lab.values])
    swatches = lab_to_srgb(lab).clip(0, 1)
    rows, columns, _ = swatches.shape
    axes = new_axes(PAGE, 1.1 + 0.2 * rows, ax)
    axes.pcolormesh(np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5, swatches, edgecolors="white")
    axes.set_xticks(range(columns), [text(name, labels, 18) for name in shown["name"].values], rotation=90)
    encoders = [text(encoder, labels) for encoder in shown.encoder.values]
    name_rows(axes, ["people", *encoders])
    axes.set_frame_on(False)
    return cast(Figure, axes.figure)


def beside_vlms(out: Path, cube: xr.Dataset) -> dict[str, Table]:
    """Score the study's VLMs and text towers together, if they had the same colours and terms."""
    path = naming.STAGE.store(out).cube
    if not path.exists():
        return {}
    vlms = open_cube(path)
    if any(vlms.attrs["protocol"].get(key) != cube.attrs["protocol"].get(key) for key in ("colors", "terms")):
        return {}
    return {"words_and_naming": scores_table(analysis.namings([cube, vlms]))}


def remarks(cube: xr.Dataset) -> str:
    return answers_remark(cube)


def section(cube: xr.Dataset) -> Section:
    section = color_to_word(cube)
    errors = word_to_color(cube)
    if len(errors):
        section.tables["word_to_color"] = Table(errors, _ERRORS)
        section.figures["word_colors"] = plot_word_colors(cube)
    trained = cube.encoder.values[is_trained(cube)].tolist()
    symptoms = symptom_warnings(cube.sel(encoder=trained)) if trained else []
    return replace(
        section,
        scope=f"{section.scope}, {count(cube.template.size, 'template')}",
        warnings=[*symptoms, *section.warnings],
        colors=lambda _: cube.srgb.values,
    )
