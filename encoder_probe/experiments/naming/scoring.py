"""The score of stage=naming, which stage=words has too."""

import numpy as np
import xarray as xr

from encoder_probe.experiments.naming import analysis
from encoder_probe.scores.score import SHARE, Rows, Score, Test
from encoder_probe.scores.stats import stacked_tests


def scores(cube: xr.Dataset) -> list[Score]:
    if not (answered := {each.label: each for each in analysis.namings(cube)}):
        return []
    labels = cube["encoder" if "encoder" in cube.dims else "model"].values
    ends = np.transpose([answered[label].accuracy() if label in answered else [np.nan] * 3 for label in labels])

    def compare(first: Rows, second: Rows) -> Test:
        pairs = zip(labels[first], labels[second], strict=True)
        return stacked_tests(analysis.accuracy_test(answered[one], answered[other]) for one, other in pairs)

    rows = list(answered.values())
    levels = {each.label: each.accuracy()[0] for each in analysis.with_prototypes(rows)[len(rows) :]}
    chance = 1 / cube.term.size
    return [Score("naming accuracy", "higher", SHARE, ends=ends, compare=compare, chance=chance, yardsticks=levels)]
