"""The score of stage=naming, which stage=words has too."""

import numpy as np
import xarray as xr

from encoder_probe.experiments.naming import analysis
from encoder_probe.scores.score import SHARE, Rows, Score, Test
from encoder_probe.scores.stats import stacked_tests


def scores(cube: xr.Dataset) -> list[Score]:
    rows = analysis.namings(cube)
    if not rows:
        return []
    by_label = {row.label: row for row in rows}
    labels = cube["encoder" if "encoder" in cube.dims else "model"].values
    ends = np.transpose([by_label[label].accuracy() if label in by_label else [np.nan] * 3 for label in labels])

    def compare(first: Rows, second: Rows) -> Test:
        pairs = zip(labels[first], labels[second], strict=True)
        return stacked_tests(analysis.accuracy_test(by_label[one], by_label[other]) for one, other in pairs)

    baselines = analysis.with_prototypes(rows)[len(rows) :]
    levels = {baseline.label: baseline.accuracy()[0] for baseline in baselines}
    chance = 1 / cube.term.size
    return [Score("naming accuracy", "higher", SHARE, ends=ends, compare=compare, chance=chance, yardsticks=levels)]
