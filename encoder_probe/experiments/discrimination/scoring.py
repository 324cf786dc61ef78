"""The scores of stage=discrimination: the search for a palette's colours, and the overall thresholds."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import xarray as xr

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.discrimination.oddity import CHANCE
from encoder_probe.scores.score import POSITIVE, SHARE, Rows, Score, Test
from encoder_probe.scores.stats import Jackknife

_WHAT_VARIES = {"place": "places", "shape": "shapes", "pictures": "your pictures"}
_LEAST_SLOPE = 1e-6  # of the accuracy against ΔE00


def ends_of(cube: xr.Dataset, name: str) -> Floats:
    """Give 3 × …: an estimate, and the ends of its interval."""
    return np.array([cube[f"{name}{end}"].values for end in ("", "_low", "_high")], float)


@dataclass(frozen=True)
class Curves:
    """Every row's accuracy against the level, on the same views."""

    levels: Floats  # level, in ΔE00
    accuracy: Floats  # row × level
    without: Floats  # row × level × the view that is left out
    ends: Floats  # 3 × row: the threshold, which is infinite if it is not reached, and its interval

    def _level_between(self, first: Rows, second: Rows) -> Rows:
        """Find the place of the level midway between two thresholds, or at the one that is reached."""
        logs = np.log([self.ends[0, first], self.ends[0, second]])
        both_reached = np.isfinite(logs).all(axis=0)
        middle = np.where(both_reached, logs.mean(axis=0), logs.min(axis=0))
        middle = middle.clip(max=np.log(self.levels[-1]))
        return np.abs(np.log(self.levels) - middle[:, None]).argmin(axis=1)

    def _widened(self, low: Floats, high: Floats, larger: Rows) -> tuple[Floats, Floats]:
        """Widen the interval of a difference by the relative error of the larger threshold.

        What the views add to both thresholds scales their difference, so each end keeps its sign.
        """
        threshold, least, most = self.ends[:, larger]
        wider_low = low * np.where(low < 0, most, least) / threshold
        wider_high = high * np.where(high > 0, most, least) / threshold
        return wider_low, wider_high

    @np.errstate(invalid="ignore", divide="ignore")
    def compare(self, first: Rows, second: Rows) -> Test:
        """Test two rows' thresholds, through their accuracies at the level between them.

        Equal thresholds give equal accuracies there. The curves' slope turns that test's margin into one in ΔE00.
        """
        difference = self.ends[0, first] - self.ends[0, second]
        place = self._level_between(first, second)
        lead = self.accuracy[second, place] - self.accuracy[first, place]
        test = Jackknife(lead, self.without[second, place] - self.without[first, place]).test()
        agrees = lead * difference > 0  # the row with the lower threshold is also the more accurate one

        slopes = np.gradient(self.accuracy, self.levels, axis=1)
        mean_slope = (slopes[first, place] + slopes[second, place]) / 2
        slope = np.where(agrees, lead / difference, mean_slope)
        margin = (test["high"] - lead) / slope.clip(_LEAST_SLOPE)
        margin = np.where(agrees, margin, np.maximum(margin, np.abs(difference)))
        larger = np.where(difference > 0, first, second)
        low, high = self._widened(difference - margin, difference + margin, larger)

        p = np.where(agrees, test["p"], 1)
        p = np.where(np.isnan(difference), np.nan, p)
        return {"difference": difference, "low": low, "high": high, "p": p}


def without_each_unit(cube: xr.Dataset) -> Floats:
    """Give one variation's row × level × unit accuracies. It may have fewer units than another, or none."""
    padded = cube.overall_accuracy_without
    unpadded = padded.dropna("view", how="all")
    return unpadded.values if unpadded.size else padded.values


def _search_score(cube: xr.Dataset, across: str, *, main: bool) -> Score:
    name = f"palette search accuracy {across}"
    ends = ends_of(cube, "top1")
    colors = cube.sizes["retrieved"]
    if "top1_by_object" not in cube:  # the earlier method searched among one object's colours
        return Score(name, "higher", SHARE, ends=ends, chance=1 / colors, main=main)
    by_object = cube.top1_by_object.dropna("object", how="all").values
    objects = by_object.shape[1]
    chance = (objects - 1) / (objects * colors - 1)
    return Score(name, "higher", SHARE, ends=ends, by_unit=by_object, chance=chance, main=main)


def _threshold_scores(cube: xr.Dataset, across: str, *, main: bool) -> list[Score]:
    ends = ends_of(cube, "overall_threshold")
    ends[0] = np.nan_to_num(ends[0], nan=np.inf)
    curves = Curves(cube.delta_e.values, cube.overall_accuracy.values, without_each_unit(cube), ends)
    declared = [Score(f"ΔE00 threshold {across}", "lower", POSITIVE, ends=ends, compare=curves.compare, main=main)]
    if np.isinf(ends[0]).any():  # so that those rows can still be compared
        by_unit = Jackknife(curves.accuracy[:, -1], curves.without[:, -1]).as_units()
        if not np.isfinite(by_unit).any():
            by_unit = curves.accuracy[:, -1:]
        name = f"accuracy at the edge of sRGB {across}"
        declared.append(Score(name, "higher", SHARE, by_unit=by_unit, chance=CHANCE, main=False))
    return declared


def scores(cube: xr.Dataset) -> list[Score]:
    """Declare the scores. Those of the first decision are main: the search if there is one, or else the threshold."""
    variations = sorted(cube.variation.values, key=lambda name: name != "pictures")  # the user's own first
    declared = []
    for decision, variation in product(cube.decision.values, variations):
        across = f"across {_WHAT_VARIES.get(variation, variation)}"
        if decision == "linear":
            across += " with a linear readout"
        selected = cube.sel(variation=variation, decision=decision)
        main = decision == cube.decision.values[0]
        has_search = "top1" in selected and bool(selected.top1.notnull().any())
        if has_search:
            declared.append(_search_score(selected, across, main=main))
        if "overall_threshold" in selected:
            declared += _threshold_scores(selected, across, main=main and not has_search)
    return declared
