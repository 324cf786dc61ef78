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
_WORTHWHILE_GAIN = 0.1  # as a share of the drift
_SHIFTS = ["lightness", "chroma", "hue"]


def first_and_last_trip(cube: xr.Dataset) -> list[int]:
    """Return their indices, or the one index if the cube has only one trip."""
    return sorted({0, cube.trip.size - 1})


def by_color(cube: xr.Dataset) -> pd.DataFrame:
    """Make a row for each model, trip and colour. `region` is the basic term whose prototype is nearest."""
    shifts = {"lightness": cube["shift"][..., 0], "chroma": cube.chroma_shift, "hue": cube.hue_shift}
    basic = NamedColors.of(None, None)
    nearest = nearest_prototype(cube.srgb.values, basic.prototypes)
    table = xr.Dataset({"size": cube.input_size, "delta_e": cube.delta_e, **shifts}).reset_coords(drop=True)
    table["region"] = ("color", np.array(basic.terms, dtype=object)[nearest])
    return table.to_dataframe(["encoder", "trip", "color"]).reset_index()


def overview(cube: xr.Dataset) -> pd.DataFrame:
    """Tabulate the median and the worst drift after the first and the last trip, and the mean signed shifts."""
    table = by_color(cube.isel(trip=first_and_last_trip(cube)))
    groups = table.groupby(["encoder", "size", "trip"], sort=False)
    drift = groups.delta_e.agg(median="median", worst="max")
    worst_colors = table.color[groups.delta_e.idxmax()]
    drift["worst_color"] = worst_colors.where(drift.worst.values >= NO_DRIFT, "").values
    return drift.join(groups[_SHIFTS].mean()).reset_index()


def by_region(cube: xr.Dataset) -> pd.DataFrame:
    """Tabulate the mean drift in the first trip for each region of colour space, with the worst first."""
    groups = by_color(cube.isel(trip=[0])).groupby(["encoder", "region"], sort=False)
    table = groups[["delta_e", *_SHIFTS]].mean().assign(colours=groups.size()).reset_index()
    by_encoder = table.groupby("encoder", sort=False)
    return pd.concat(regions.sort_values("delta_e", ascending=False) for _, regions in by_encoder)


def mean_with_interval(values: Floats) -> Floats:
    """Average row × unit drifts over the units. Return 3 × row: the mean, and the ends of its 95% interval."""
    return Runs.of(values[:, None]).interval(POSITIVE)


def on_pictures(cube: xr.Dataset) -> pd.DataFrame:
    """Tabulate the drift of the user's pictures after the first and the last trip."""
    cube = cube.isel(trip=first_and_last_trip(cube))
    index = pd.MultiIndex.from_product([cube.encoder.values, cube.trip.values], names=["encoder", "trip"])
    drift = cube.picture_delta_e.values.reshape(len(index), -1)
    shifts = cube.picture_shift.mean("picture").values.reshape(len(index), 3)
    columns = np.column_stack([*mean_with_interval(drift), drift.max(axis=1), shifts])
    return pd.DataFrame(columns, index, ["delta_e", "low", "high", "worst", "lightness", "a", "b"]).reset_index()


def _correction_tests(row: xr.Dataset) -> Iterator[tuple[str, Floats, Floats]]:
    """Yield the name of each set that the table was tested on, and its ΔE00 before and after the table."""
    for context in row.context.values:
        in_context = row.sel(context=context)
        yield f"held-out colours ({context})", in_context.held_out_delta_e.values, in_context.held_out_corrected.values
    if "picture_corrected" in row:
        yield PICTURES, row.picture_delta_e.values[0], row.picture_corrected.values


def _judge_correction(before: Floats, after: Floats) -> dict[str, float | str]:
    """Compare the ΔE00 before and after the table.

    The table helps if it takes off a tenth of the error or more, and the interval of that gain is above 0.
    """
    test = paired_t(before - after)
    gain, low, high = (float(test[name]) for name in ("difference", "low", "high"))
    has_drift = max(before.max(), after.max()) >= NO_DRIFT
    if not has_drift:
        verdict = "no drift"
    elif test["difference"] < _WORTHWHILE_GAIN * before.mean():
        verdict = "harms" if high < 0 else "does not help"
    else:
        verdict = "helps" if low > 0 else "not shown to help"
    return {"before": before.mean(), "after": after.mean(), "gain": gain, "low": low, "high": high, "verdict": verdict}


def corrections(cube: xr.Dataset) -> pd.DataFrame:
    """Tabulate the mean error before and after the table, with a verdict, for each model and test."""
    rows = []
    for label in cube.encoder.values:
        for tested_on, before, after in _correction_tests(cube.sel(encoder=label)):
            rows.append({"encoder": label, "tested_on": tested_on, **_judge_correction(before, after)})
    return pd.DataFrame(rows)
