"""Tables of the thresholds."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from encoder_probe.stimuli.discs import UV_UNIT

METHODS = {"spoken": "", "mirror": "mirror_"}  # and the prefix of their variables
# Young adults on the Cambridge Colour Test (Paramei 2012), in UV_UNITs. That is another task than ours.
PEOPLE = {"protan": 42, "deutan": 42, "tritan": 55}
THRESHOLD_AND_ENDS = ["threshold", "threshold_low", "threshold_high"]
_COLUMNS = (*THRESHOLD_AND_ENDS, "reached", "at_limit", "accuracy", "shuffled")
_BIAS_P = 0.01


def _by_track(cube: xr.Dataset, prefix: str, kind: str) -> pd.DataFrame:
    """Make a row for each model and track that one method has measured."""
    start = prefix + kind
    columns = {start + name: name for name in _COLUMNS if start + name in cube}
    columns[f"{kind}max_level"] = "max_level"
    dims = list(cube[f"{start}reached"].dims)
    table = cube[list(columns)].reset_coords(drop=True).to_dataframe(dims).rename(columns=columns)
    return table.dropna(subset="reached").astype({"reached": bool, "at_limit": bool}).reset_index()


def thresholds(cube: xr.Dataset, prefixes: dict[str, str] = METHODS, kind: str = "") -> pd.DataFrame:
    """Make a row for each model, method and track. `kind` is "line_" for the confusion lines."""
    tables = []
    for method, prefix in prefixes.items():
        if f"{prefix}{kind}reached" in cube:
            table = _by_track(cube, prefix, kind)
            table.insert(1, "method", method)
            tables.append(table)
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    if kind:
        table[[*THRESHOLD_AND_ENDS, "max_level"]] /= UV_UNIT
        return table.assign(people=table.line.map(PEOPLE))
    return table[(table.chroma > 0) | (table.hue == table.hue.iloc[0])]  # grey is measured once


def overview(cube: xr.Dataset) -> pd.DataFrame:
    """Take the median over a model's tracks, where one that is not reached counts as beyond all the others."""

    def median(values: pd.Series) -> float:
        middle = float(values.fillna(np.inf).median())
        return middle if np.isfinite(middle) else np.nan

    groups = thresholds(cube).groupby(["model", "method"], sort=False)
    bounds = {name: (name, median) for name in THRESHOLD_AND_ENDS}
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
    for label in cube.model.values:
        row = cube.sel(model=label)
        valid = int(row.asked - row.invalid - row.truncated - row.filtered - row.reasoning_only)
        says_left = float(row.says_left)
        low = high = np.nan
        is_biased = False
        if valid:
            test = stats.binomtest(round(valid * says_left), valid)
            low, high = test.proportion_ci()
            is_biased = bool(test.pvalue < _BIAS_P)
        counts = (int(row.asked), int(row.invalid))
        rows.append((row.model.item(), *counts, says_left, low, high, is_biased, float(row.cost)))
    return pd.DataFrame(rows, columns=["model", "asked", "invalid", "says_left", "low", "high", "biased", "cost"])
