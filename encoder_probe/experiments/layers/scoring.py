"""The scores of stage=layers: the mean IoU over a model's layers, and at each."""

import numpy as np
import xarray as xr

from encoder_probe.experiments.thresholds.cube import by_unit, solver_error
from encoder_probe.scores.score import SHARE, Score


def scores(cube: xr.Dataset) -> list[Score]:
    """Declare the mean over the layers, and a score for each layer's name. A row without that layer has NaN."""
    by_layer = by_unit(cube)  # row × layer × unit
    names = cube.layer_name.values  # row × layer; padded where a row has fewer layers
    error = solver_error(cube)
    chance = float(cube.chance.mean())
    yardsticks = {"ceiling": float(cube.ceiling.mean())}

    def mean_over(is_chosen: np.ndarray, name: str, *, main: bool) -> Score:
        is_counted = (is_chosen & np.isfinite(by_layer).all(axis=2))[..., None]
        with np.errstate(invalid="ignore"):
            means = np.where(is_counted, by_layer, 0).sum(axis=1) / is_counted.sum(axis=1)
        return Score(name, "higher", SHARE, by_unit=means, error=error, chance=chance, yardsticks=yardsticks, main=main)

    every_layer = np.ones(names.shape, dtype=bool)
    declared = [mean_over(every_layer, "mean IoU over the layers", main=True)]
    for name in dict.fromkeys(names.ravel()):
        if isinstance(name, str) and name:
            declared.append(mean_over(names == name, f"mean IoU at {name}", main=False))
    return declared
