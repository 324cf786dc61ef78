"""Tables of the spatial tests."""

from importlib import resources

import numpy as np
import pandas as pd
import xarray as xr
import yaml
from scipy import stats

from encoder_probe.color.spaces import Floats
from encoder_probe.scores.controls import is_trained
from encoder_probe.scores.stats import MIN_UNITS, holm
from encoder_probe.stimuli.spatial.conditions import PIXELS_PER_DEGREE

COLOR_AXES = {"gabor_ach": "luminance", "gabor_rg": "red_green", "gabor_yv": "yellow_violet"}
PEOPLE = "people (castleCSF)"
FALL = 1.5  # a curve falls at one end if its peak is this many times as high


def published() -> pd.DataFrame:
    """Read the published scores, as model × test."""
    table = yaml.safe_load((resources.files(__package__) / "published.yaml").read_text(encoding="utf-8"))
    return pd.DataFrame.from_dict(table["scores"], "index", columns=table["tests"]).rename_axis("model")


def conditions_of(cube: xr.Dataset, test: str) -> xr.Dataset:
    return cube.isel(condition=cube.condition_test.values == test)


def tuning(frequency: Floats, threshold: Floats) -> str:
    """Name the kind of filter that a sensitivity curve is, after a running mean over three frequencies."""
    usable = (frequency < PIXELS_PER_DEGREE / 2) & ~np.isnan(threshold)
    if usable.sum() < 2 * MIN_UNITS:
        return "unknown"
    sensitivity = np.convolve(-np.log(threshold[usable].clip(max=1)), np.ones(3) / 3, "valid")
    falls_at_low = sensitivity.max() - sensitivity[0] > np.log(FALL)
    falls_at_high = sensitivity.max() - sensitivity[-1] > np.log(FALL)
    if falls_at_low and falls_at_high:
        return "band-pass"
    if falls_at_low:
        return "high-pass"
    if falls_at_high:
        return "low-pass"
    return "flat"


def tunings(cube: xr.Dataset) -> pd.DataFrame:
    """Tabulate the tunings, with people's first. `like_people` needs all three axes."""
    columns = {}
    for test, axis in COLOR_AXES.items():
        if test in cube.test:
            conditions = conditions_of(cube, test)
            curves = [conditions.human.values, *conditions.contrast.values]
            columns[axis] = [tuning(conditions.x.values, thresholds) for thresholds in curves]
    if not columns:
        return pd.DataFrame()
    table = pd.DataFrame(columns, pd.Index([PEOPLE, *cube.encoder.values], name="observer"))
    if len(columns) == len(COLOR_AXES):
        table["like_people"] = (table == table.iloc[0]).all(axis=1)
    return table.reset_index()


def agreement(cube: xr.Dataset, miou: pd.Series) -> pd.DataFrame:
    """Give Spearman's ρ between each test and the threshold score, over the trained encoders that have both.

    The matching error is negated, so a positive ρ always means that they agree.
    """
    trained = cube.score.isel(encoder=is_trained(cube)).to_pandas()
    rows = []
    for test, score in trained.items():
        higher_is_better = -score if test == "matching" else score
        both = pd.concat([higher_is_better, miou], axis=1).dropna()
        if len(both) >= MIN_UNITS and (both.nunique() > 1).all():
            first, second = both.rank().values.T
            correlation = stats.pearsonr(first, second, method=stats.PermutationMethod(999, random_state=0))
            rows.append((test, len(both), correlation.statistic, correlation.pvalue))
    table = pd.DataFrame(rows, columns=["test", "encoders", "spearman", "p_holm"])
    return table.assign(p_holm=holm(table.p_holm.to_numpy(float)))
