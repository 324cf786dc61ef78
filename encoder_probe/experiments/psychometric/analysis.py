"""Tables of the thresholds."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from encoder_probe.stimuli.discs import UV_UNIT

METHODS = {"spoken": "", "mirror": "mirror_"}  # and the prefix of their variables
# Young adults on the Cambridge Colour Test (Paramei 2012), in UV_UNITs. That is another task than ours.
PEOPLE = {"protan": 42, "deutan": 42, "tritan": 55}
_NAMES = ("threshold", "threshold_low", "threshold_high", "reached", "at_limit")
_BIAS = 0.01


def thresholds(cube: xr.Dataset, prefixes: dict[str, str] = METHODS, kind: str = "") -> pd.DataFrame:
    """Make a row for each model, method and track. `kind` is "line_" for the confusion lines."""
    tables = []
    for method, prefix in prefixes.items():
        if (first := f"{prefix}{kind}reached") in cube:
            names = {prefix + kind + name: name for name in (*_NAMES, "accuracy", "shuffled")}
            names = {key: name for key, name in names.items() if key in cube} | {f"{kind}max_level": "max_level"}
            table = cube[list(names)].reset_coords(drop=True).to_dataframe(list(cube[first].dims)).rename(columns=names)
            table = table.dropna(subset="reached").astype({"reached": bool, "at_limit": bool}).reset_index()
            table.insert(1, "method", method)
            tables.append(table)
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    if kind:
        table[[*_NAMES[:3], "max_level"]] /= UV_UNIT
        return table.assign(people=table.line.map(PEOPLE))
    return table[(table.chroma > 0) | (table.hue == table.hue.iloc[0])]  # grey is measured once


def overview(cube: xr.Dataset) -> pd.DataFrame:
    """Take the median over a model's tracks, where one that is not reached counts as beyond all the others."""

    def median(values: pd.Series) -> float:
        middle = float(values.fillna(np.inf).median())
        return middle if np.isfinite(middle) else np.nan

    groups = thresholds(cube).groupby(["model", "method"], sort=False)
    bounds = {name: (name, median) for name in _NAMES[:3]}
    counts = {
        "tracks": ("reached", "size"),
        "tracks_reached": ("reached", "sum"),
        "tracks_at_limit": ("at_limit", "sum"),
    }
    return groups.agg(**bounds, **counts).reset_index()


def reply_habits(cube: xr.Dataset) -> pd.DataFrame:
    """Test for a bias to one side.

    Half of the discs are on the left, so an unbiased model says left half of the time.
    """
    rows = []
    for row in (cube.sel(model=label) for label in cube.model.values):
        valid = int(row.asked - row.invalid - row.truncated - row.filtered - row.reasoning_only)
        test = stats.binomtest(round(valid * float(row.says_left)), valid) if valid else None
        low, high = test.proportion_ci() if test else (np.nan, np.nan)
        habits = (float(row.says_left), low, high, bool(test and test.pvalue < _BIAS), float(row.cost))
        rows.append((row.model.item(), int(row.asked), int(row.invalid), *habits))
    return pd.DataFrame(rows, columns=["model", "asked", "invalid", "says_left", "low", "high", "biased", "cost"])
