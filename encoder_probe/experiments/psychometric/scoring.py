"""The scores of stage=psychometric. Each model has staircases of its own, so tests cannot be paired."""

import numpy as np
import xarray as xr

from encoder_probe.experiments.psychometric import analysis
from encoder_probe.scores.score import POSITIVE, Score

_NAMES = {"spoken": "median ΔE00 threshold", "mirror": "median ΔE00 threshold of the log-odds"}


def scores(cube: xr.Dataset) -> list[Score]:
    if analysis.thresholds(cube).empty:
        return []
    declared = []
    for method, rows in analysis.overview(cube).groupby("method", sort=False):
        ends = rows.set_index("model")[analysis.THRESHOLD_AND_ENDS]
        # A threshold that was not reached ranks last, and has no interval.
        ends = ends.fillna({"threshold": np.inf, "threshold_high": np.inf})
        ends.loc[np.isinf(ends.threshold), ["threshold_low", "threshold_high"]] = np.nan
        by_row = ends.reindex(cube.model.values).to_numpy().T
        declared.append(Score(_NAMES[str(method)], "lower", POSITIVE, ends=by_row, main=method == "spoken"))
    return declared
