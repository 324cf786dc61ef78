"""The report's section on round trips."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.roundtrip import BLUR, analysis, figures
from encoder_probe.experiments.roundtrip.correction import save_correction
from encoder_probe.stages.controls import paired_gain, trained_or_all
from encoder_probe.stages.section import Format, Section, Table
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
_WAYS = {"lightness": ("darker", "lighter", "L*"), "chroma": ("duller", "more vivid", "C*")}
_NOTICEABLE = 0.1  # in CIELAB units, or degrees of hue
_MOST_TOLD = 2
_MOST_FILES = 6  # of tables, which take nearly a megabyte each


def summary(cube: xr.Dataset) -> pd.DataFrame:
    return analysis.overview(cube).rename(columns={key: each.heading for key, each in _FORMATS.items()})


def curve_scores(cube: xr.Dataset) -> dict[str, Floats]:
    return {"mean ΔE00 in one trip": analysis.mean_with_interval(cube.delta_e.values[:, 0])}


def _gains(cube: xr.Dataset, *labels: str) -> Iterator[dict[str, Any]]:
    yield paired_gain(*cube.delta_e.sel(encoder=list(labels)).values[:, 0])


def _way(row: Any) -> str:
    ways = [
        f"{words[int(shift > 0)]} by {abs(shift):.1f} {words[2]}"
        for name, words in _WAYS.items()
        if abs(shift := row[name]) >= _NOTICEABLE
    ]
    ways += [f"turned by {row.hue:+.1f}° of hue".replace("-", "−")] if abs(row.hue) >= _NOTICEABLE else []
    return some_of(ways) or "moved in no one direction"


def _drift_in_words(label: str, overview: pd.DataFrame, regions: pd.DataFrame) -> str:
    own = overview[overview.encoder == label]
    first, last = own.iloc[0], own.iloc[-1]
    if last.worst < analysis.NO_DRIFT:
        return f"{label} moves no colour, at {first['size']:.0f} px."
    region = regions[regions.encoder == label].iloc[0]
    told = f"At {first['size']:.0f} px, {label} moves a typical colour by ΔE00 {first['median']:.2f} in one trip"
    told += f", and the worst ({first.worst_color or 'none'}) by {first.worst:.2f}"
    if len(own) > 1:
        told += f"; after {last.trip} trips, by {last['median']:.2f} and {last.worst:.2f}"
    return f"{told}. Colours near {region.region} drift most, and come back {_way(region)}."


def finding(cube: xr.Dataset) -> str:
    cube = trained_or_all(cube)
    worst_first = cube.delta_e.isel(trip=0).median("color").to_series().nlargest(_MOST_TOLD).index
    overview, regions = analysis.overview(cube), analysis.by_region(cube)
    told = [_drift_in_words(label, overview, regions) for label in worst_first]
    return " ".join(told + ["No other model's typical drift is larger."] * (cube.encoder.size > _MOST_TOLD))


def _table_warnings(corrections: pd.DataFrame) -> Iterator[str]:
    for label, rows in corrections.groupby("encoder", sort=False):
        failed = rows.tested_on[~rows.verdict.isin(["helps", "no drift"])].tolist()
        if failed and rows.verdict.iloc[0] == "helps":
            told = (
                f"The table of {label} helps in the scene that it was fitted to, but not surely on {some_of(failed)}."
            )
            yield f"{told} The drift may depend on context, which no table can follow."
        elif failed and rows.verdict.iloc[0] != "no drift":
            yield f"The table of {label} does not surely help even in its own scene. A higher roundtrip.steps may."


def _cube_file(row: xr.Dataset) -> bytes:
    with TemporaryDirectory() as folder:
        save_correction(row, path := Path(folder, "table.cube"))
        return path.read_bytes()


def section(cube: xr.Dataset) -> Section:
    models = trained_or_all(cube).encoder.values.tolist()
    overview, regions = analysis.overview(cube), analysis.by_region(cube)
    frames = {"overview": overview, "regions": regions}
    warnings = [
        f"A drift belongs to its image size ({some_of(np.unique(cube.input_size.sel(encoder=models)).tolist())} px)."
    ]
    files = {}
    if "correction" in cube:
        frames["corrections"] = analysis.corrections(cube)
        warnings += _table_warnings(frames["corrections"][frames["corrections"].encoder.isin(models)])
        files = {f"{place}_{each[-60:]}.cube": each for place, each in enumerate(models[:_MOST_FILES], 1)}
    if "picture" in cube.dims:
        frames["pictures"] = analysis.on_pictures(cube)
    return Section(
        figures={
            "swatches": figures.plot_drift_swatches(cube),
            "arrows": figures.plot_drift_arrows(cube),
            "trips": figures.plot_drift(cube),
        },
        tables={key: Table(frame, _FORMATS, digits=2) for key, frame in frames.items()},
        files={name: _cube_file(cube.sel(encoder=[label])) for name, label in files.items()},
        facts={"table_labels": files, "has_more_tables": len(models) > len(files), "blur": round(1 / BLUR)},
        scope=f"{count(cube.color.size, 'colour')}, {count(cube.trip.size, 'trip')}",
        finding=finding(cube),
        warnings=warnings,
        colors=lambda _: cube.srgb.values[np.random.default_rng(0).permutation(cube.color.size)],
        gain=partial(_gains, cube),
        gain_formats={
            "trained": Format("Trained: ΔE00", 2),
            "untrained": Format("Control: ΔE00", 2),
            "gain": Format("Change", 2),
        },
    )
