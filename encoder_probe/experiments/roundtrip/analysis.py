"""Tables of the drift, and of what the correcting table does to it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.spaces import Floats
from encoder_probe.scores.runs import Runs
from encoder_probe.scores.score import POSITIVE
from encoder_probe.scores.stats import paired_t
from encoder_probe.stimuli.color_names import NamedColors, nearest_prototype

NO_DRIFT = 0.02  # ΔE00
PICTURES = "your pictures"
_WORTHWHILE = 0.1  # of the drift
_SHIFTS = ["lightness", "chroma", "hue"]


def by_color(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each model, trip and colour. `region` is the basic term whose prototype is nearest."""
    shifts = {"lightness": cube["shift"][..., 0], "chroma": cube.chroma_shift, "hue": cube.hue_shift}
    basic = NamedColors.of(None, None)
    nearest = nearest_prototype(cube.srgb.values, basic.prototypes)
    table = xr.Dataset({"size": cube.input_size, "delta_e": cube.delta_e, **shifts}).reset_coords(drop=True)
    table["region"] = ("color", np.array(basic.terms, dtype=object)[nearest])
    return table.to_dataframe(["encoder", "trip", "color"]).reset_index()


def overview(cube: xr.Dataset) -> pd.DataFrame:
    """Give the typical and the worst drift after the first and the last trip, and the mean signed shifts."""
    table = by_color(cube.isel(trip=sorted({0, cube.trip.size - 1})))
    groups = table.groupby(["encoder", "size", "trip"], sort=False)
    found = groups.delta_e.agg(median="median", worst="max")
    found["worst_color"] = table.color[groups.delta_e.idxmax()].where(found.worst.values >= NO_DRIFT, "").values
    return found.join(groups[_SHIFTS].mean()).reset_index()


def by_region(cube: xr.Dataset) -> pd.DataFrame:
    """Give the mean drift in the first trip for each region of colour space, with the worst first."""
    groups = by_color(cube.isel(trip=[0])).groupby(["encoder", "region"], sort=False)
    table = groups[["delta_e", *_SHIFTS]].mean().assign(colours=groups.size()).reset_index()
    return pd.concat(each.sort_values("delta_e", ascending=False) for _, each in table.groupby("encoder", sort=False))


def mean_with_interval(values: Floats) -> Floats:
    """Give 3 × row: the mean of row × unit drifts, and its 95% interval."""
    return Runs.of(values[:, None]).interval(POSITIVE)


def on_pictures(cube: xr.Dataset) -> pd.DataFrame:
    own = cube.isel(trip=sorted({0, cube.trip.size - 1}))
    index = pd.MultiIndex.from_product([own.encoder.values, own.trip.values], names=["encoder", "trip"])
    drift = own.picture_delta_e.values.reshape(len(index), -1)
    shifts = own.picture_shift.mean("picture").values.reshape(len(index), 3)
    columns = np.column_stack([*mean_with_interval(drift), drift.max(axis=1), shifts])
    return pd.DataFrame(columns, index, ["delta_e", "low", "high", "worst", "lightness", "a", "b"]).reset_index()


def _tests(row: xr.Dataset) -> Iterator[tuple[str, Floats, Floats]]:
    for context in row.context.values:
        own = row.sel(context=context)
        yield f"held-out colours ({context})", own.held_out_delta_e.values, own.held_out_corrected.values
    if "picture_corrected" in row:
        yield PICTURES, row.picture_delta_e.values[0], row.picture_corrected.values


def corrections(cube: xr.Dataset) -> pd.DataFrame:
    """Give the mean error before and after the table. It helps if it surely takes off some, and a tenth or more."""
    rows = []
    for label in cube.encoder.values:
        for tested_on, before, after in _tests(cube.sel(encoder=label)):
            test = paired_t(before - after)
            verdict = "helps" if test["low"] > 0 else "not shown to help"
            if test["difference"] < _WORTHWHILE * before.mean():
                verdict = "harms" if test["high"] < 0 else "does not help"
            row = {"encoder": label, "tested_on": tested_on, "before": before.mean(), "after": after.mean()}
            row |= {"gain": float(test["difference"]), "low": float(test["low"]), "high": float(test["high"])}
            rows.append(row | {"verdict": verdict if max(before.max(), after.max()) >= NO_DRIFT else "no drift"})
    return pd.DataFrame(rows)
