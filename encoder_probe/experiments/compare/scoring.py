"""The score of stage=compare: the colour weight. Its units are the images."""

import numpy as np
import xarray as xr

from encoder_probe.scores.score import POSITIVE, Score
from encoder_probe.scores.stats import Jackknife


@np.errstate(invalid="ignore", divide="ignore")  # a constant encoder has no length between images
def scores(cube: xr.Dataset) -> list[Score]:
    to_grey = cube.grey_length.values
    to_others = cube.between_length.values
    images = to_grey.shape[1]
    # The jackknife needs both means with each image left out in turn.
    grey_without = (to_grey.sum(axis=1, keepdims=True) - to_grey) / (images - 1)
    # Subtract an image's lengths twice, since they are also in the other images' means.
    between_without = (to_others.sum(axis=1, keepdims=True) - 2 * to_others) / (images - 2)
    weight = Jackknife(to_grey.mean(axis=1) / to_others.mean(axis=1), grey_without / between_without)
    return [Score("colour weight", "higher", POSITIVE, by_unit=weight.as_units())]
