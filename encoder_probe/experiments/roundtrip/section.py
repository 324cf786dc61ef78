"""The report's section on round trips."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.experiments.roundtrip import BLUR, analysis, figures
from encoder_probe.experiments.roundtrip.correction import save_correction
from encoder_probe.scores.design import contenders
from encoder_probe.sections.section import Format, Section, Table
from encoder_probe.wording import count, some_of

_FORMATS = {
    "size": Format("Size (px)", 0),
    "trip": Format("Trips", 0),
    "median": Format("Median ΔE00"),
    "worst": Format("Worst ΔE00"),
    "worst_color": Format("Worst colour"),
    "delta_e": Format("Mean ΔE00"),
    "lightness": Format("ΔL*"),
    "chroma": Format("ΔC*"),
    "hue": Format("Δh (°)"),
    "a": Format("Δa*"),
    "b": Format("Δb*"),
    "before": Format("ΔE00 before"),
    "after": Format("ΔE00 after"),
}
# The words for a fall and for a rise, and the symbol.
_SHIFT_WORDS = {"lightness": ("darker", "lighter", "L*"), "chroma": ("duller", "more vivid", "C*")}
_NOTICEABLE = 0.1  # in CIELAB units, or degrees of hue
_MOST_REMARKS = 2
_LEAST_IN_A_REGION = 5  # colours
_OUTCOMES = {"harms": "harms", "does not help": "does not help", "not shown to help": "is not shown to help"}
_MOST_FILES = 6  # of tables, which take nearly a megabyte each


def _shifts_in_words(region: Any) -> str:
    phrases = []
    for name, (fall, rise, symbol) in _SHIFT_WORDS.items():
        shift = region[name]
        if abs(shift) >= _NOTICEABLE:
            direction = rise if shift > 0 else fall
            phrases.append(f"{direction} by {abs(shift):.1f} {symbol}")
    if abs(region.hue) >= _NOTICEABLE:
        phrases.append(f"turned by {region.hue:+.1f}° of hue".replace("-", "−"))
    return some_of(phrases) or "moved in no one direction"


def _drift_in_words(label: str, overview: pd.DataFrame, regions: pd.DataFrame) -> str:
    trips = overview[overview.encoder == label]
    first, last = trips.iloc[0], trips.iloc[-1]
    if last.worst < analysis.NO_DRIFT:
        return f"{label} moves no colour, at {first['size']:.0f} px."
    remark = (
        f"At {first['size']:.0f} px, {label} moves its worst colour ({first.worst_color or 'none'}) "
        f"by ΔE00 {first.worst:.2f} in one trip."
    )
    regions = regions[(regions.encoder == label) & (regions.colours >= _LEAST_IN_A_REGION)]
    if len(regions) > 1:
        worst = regions.iloc[0]
        remark += (
            f" Of the regions with {_LEAST_IN_A_REGION} colours or more, that near {worst.region} drifts most, "
            f"and comes back {_shifts_in_words(worst)}."
        )
    return remark


def remarks(cube: xr.Dataset) -> str:
    cube = contenders(cube)
    mean_drift = cube.delta_e.isel(trip=0).mean("color").to_series()
    worst_first = mean_drift.nlargest(_MOST_REMARKS).index
    overview = analysis.overview(cube)
    regions = analysis.by_region(cube)
    return " ".join(_drift_in_words(label, overview, regions) for label in worst_first)


def _table_warnings(corrections: pd.DataFrame) -> Iterator[str]:
    for label, rows in corrections.groupby("encoder", sort=False):
        failed = rows[~rows.verdict.isin(["helps", "no drift"])]
        in_fitted_scene = rows.verdict.iloc[0]
        if failed.empty or in_fitted_scene == "no drift":
            continue
        outcomes = some_of([f"{_OUTCOMES[row.verdict]} on {row.tested_on}" for row in failed.itertuples()])
        if in_fitted_scene == "helps":
            yield (
                f"The table of {label} helps in the scene that it was fitted to, but {outcomes}. "
                "The drift may depend on context, which no table can follow."
            )
        else:
            yield f"The table of {label} {outcomes}. A higher roundtrip.steps may help."


def _cube_file(row: xr.Dataset) -> bytes:
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.cube")
        save_correction(row, path)
        return path.read_bytes()


def section(cube: xr.Dataset) -> Section:
    models = contenders(cube).encoder.values.tolist()
    frames = {"overview": analysis.overview(cube), "regions": analysis.by_region(cube)}
    sizes = np.unique(cube.input_size.sel(encoder=models)).tolist()
    warnings = [f"A drift belongs to its image size ({some_of(sizes)} px)."]
    file_labels = {}
    if "correction" in cube:
        corrections = analysis.corrections(cube)
        frames["corrections"] = corrections
        warnings += _table_warnings(corrections[corrections.encoder.isin(models)])
        file_labels = {f"{number}_{label[-60:]}.cube": label for number, label in enumerate(models[:_MOST_FILES], 1)}
    if "picture" in cube.dims:
        frames["pictures"] = analysis.on_pictures(cube)
    drawn = {
        "swatches": figures.plot_drift_swatches(cube),
        "arrows": figures.plot_drift_arrows(cube),
        "trips": figures.plot_drift(cube),
    }
    if "picture_example" in cube:
        drawn["pictures"] = figures.draw_pictures(cube)
    return Section(
        figures=drawn,
        tables={key: Table(frame, _FORMATS, digits=2) for key, frame in frames.items()},
        files={name: _cube_file(cube.sel(encoder=[label])) for name, label in file_labels.items()},
        facts={"table_labels": file_labels, "has_more_tables": len(models) > len(file_labels), "blur": round(1 / BLUR)},
        scope=f"{count(cube.color.size, 'colour')}, {count(cube.trip.size, 'trip')}",
        about="Drift is the mean colour difference between what was sent and what came back.",
        warnings=warnings,
        colors=lambda _: cube.srgb.values[np.random.default_rng(0).permutation(cube.color.size)],
    )
