"""The score of stage=thresholds. Its unit is the hue, since the chromas of one hue are alike, or else the reference."""

import xarray as xr

from encoder_probe.experiments.thresholds.cube import by_unit, color_space_iou, solver_error
from encoder_probe.scores.score import SHARE, Score

_CIELAB = "baseline:cielab"


def iou_score(name: str, cube: xr.Dataset, *, main: bool = True) -> Score:
    """Score a cube that has one IoU for each row and cell."""
    yardsticks = {"ceiling": float(cube.ceiling.mean())}
    if main and "srgb" in cube and _CIELAB not in cube.encoder:
        yardsticks["CIELAB distance"] = float(color_space_iou(cube, ["cielab"]).mean())
    chance = float(cube.chance.mean())
    return Score(
        name,
        "higher",
        SHARE,
        by_unit=by_unit(cube),
        error=solver_error(cube),
        chance=chance,
        yardsticks=yardsticks,
        main=main,
    )


def scores(cube: xr.Dataset) -> list[Score]:
    return [iou_score("mean IoU", cube)]
