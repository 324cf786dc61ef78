"""The scores of stage=robustness: the mean IoU in each variant."""

import xarray as xr

from encoder_probe.experiments.robustness.cube import restored, with_short_names
from encoder_probe.experiments.thresholds.averages import as_threshold_cube
from encoder_probe.experiments.thresholds.scoring import iou_score
from encoder_probe.scores.score import Score

_MAIN_VARIANTS = 3


def score_name(variant: str) -> str:
    return f"mean IoU ({variant})"


def scores(stored: xr.Dataset) -> list[Score]:
    cube = with_short_names(restored(stored))
    declared = []
    for place, variant in enumerate(cube.variant.values):
        main = place < _MAIN_VARIANTS
        one = cube.sel(variant=variant)
        if main:
            one = as_threshold_cube(one)  # which brings its stimuli
        declared.append(iou_score(score_name(variant), one, main=main))
    return declared
