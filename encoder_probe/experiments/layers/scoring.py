"""The scores of stage=layers: the mean IoU over a model's layers, and at each."""

import numpy as np
import xarray as xr

from encoder_probe.experiments.thresholds.cube import by_unit, solver_error
from encoder_probe.scores.score import SHARE, Score


def scores(cube: xr.Dataset) -> list[Score]:
    """Declare a score for each layer's name, which the rows that lack that layer do not have."""
    by_layer = by_unit(cube)  # row × layer × unit
    names = cube.layer_name.values
    error = solver_error(cube)
    levels = {"ceiling": float(cube.ceiling.mean())}

    def over(name: str, is_chosen: np.ndarray, *, main: bool) -> Score:
        weights = (is_chosen & np.isfinite(by_layer).all(axis=2))[..., None]
        with np.errstate(invalid="ignore"):
            means = np.where(weights, by_layer, 0).sum(axis=1) / weights.sum(axis=1)
        chance = float(cube.chance.mean())
        return Score(name, "higher", SHARE, by_unit=means, error=error, chance=chance, yardsticks=levels, main=main)

    in_order = dict.fromkeys(name for name in names.ravel() if isinstance(name, str) and name)
    of_layers = [over(f"mean IoU at {name}", names == name, main=False) for name in in_order]
    return [over("mean IoU over the layers", np.ones(names.shape, dtype=bool), main=True), *of_layers]
