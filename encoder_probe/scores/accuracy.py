"""The share of right answers as a score. Two models are compared on the questions that both answered."""

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.scores.score import SHARE, Rows, Score, Test
from encoder_probe.scores.stats import accuracy_interval, change_test, stacked_tests


def accuracy_score(name: str, cube: xr.Dataset, *, chance: float = np.nan, main: bool = True) -> Score:
    """Score a selection of a cube's questions. Those of one `group` count as one."""
    correct = cube.correct.transpose("model", "question").values.astype(float)
    groups = pd.Series(cube["group"].values)
    is_answered = ~np.isnan(correct)
    ends = np.full((3, len(correct)), np.nan)
    for row in np.flatnonzero(is_answered.any(axis=1)):
        answers = pd.Series(correct[row, is_answered[row]])
        ends[:, row] = answers.mean(), *accuracy_interval(answers, groups[is_answered[row]])

    def compare(first: Rows, second: Rows) -> Test:
        tests = []
        for changes in correct[first] - correct[second]:
            both_answered = ~np.isnan(changes)
            tests.append(change_test(changes[both_answered], groups[both_answered]))
        return stacked_tests(tests)

    return Score(name, "higher", SHARE, ends=ends, compare=compare, chance=chance, main=main)
