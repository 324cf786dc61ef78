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


def _ends(cube: xr.Dataset, name: str) -> Floats:
    return np.array([cube[f"{name}{end}"].values for end in ("", "_low", "_high")], float)


@dataclass(frozen=True)
class Curves:
    """Every row's accuracy against the level, on the same views."""

    levels: Floats  # level, in ΔE00
    accuracy: Floats  # row × level
    without: Floats  # row × level × the view that is left out
    ends: Floats  # 3 × row: the threshold, which is infinite if it is not reached, and its interval

    def _between(self, first: Rows, second: Rows) -> Rows:
        """Find the level between two thresholds, or that of the one that is reached."""
        logs = np.log([self.ends[0, first], self.ends[0, second]])
        middle = np.where(np.isfinite(logs).all(axis=0), logs.mean(axis=0), logs.min(axis=0))
        return np.abs(np.log(self.levels) - middle.clip(max=np.log(self.levels[-1]))[:, None]).argmin(axis=1)

    def _scaled(self, end: Floats, outwards: int, larger: Rows) -> Floats:
        """Widen one end of a difference. What the views add to both thresholds scales it, and keeps its sign."""
        threshold, low, high = self.ends[:, larger]
        return end * np.where(end * outwards > 0, high, low) / threshold

    @np.errstate(invalid="ignore", divide="ignore")
    def compare(self, first: Rows, second: Rows) -> Test:
        """Test two rows' accuracies at the level between their thresholds: if those are equal, so are these.

        The margin of that test becomes one in ΔE00 through the curves' slope.
        """
        difference = self.ends[0, first] - self.ends[0, second]
        place = self._between(first, second)
        lead = self.accuracy[second, place] - self.accuracy[first, place]
        test = Jackknife(lead, self.without[second, place] - self.without[first, place]).test()
        agrees = lead * difference > 0
        slopes = np.gradient(self.accuracy, self.levels, axis=1)
        slope = np.where(agrees, lead / difference, (slopes[first, place] + slopes[second, place]) / 2)
        margin = (test["high"] - lead) / slope.clip(_LEAST_SLOPE)
        margin = np.where(agrees, margin, np.maximum(margin, np.abs(difference)))
        larger = np.where(difference > 0, first, second)
        low = self._scaled(difference - margin, -1, larger)
        high = self._scaled(difference + margin, 1, larger)
        p = np.where(agrees, test["p"], 1)
        return {"difference": difference, "low": low, "high": high, "p": np.where(np.isnan(difference), np.nan, p)}


def _of_one_way(cube: xr.Dataset, across: str, *, main: bool) -> list[Score]:
    """Declare the scores of one variation and decision. With a palette, the search is the main one."""
    declared = []
    if "top1" in cube:
        name = f"palette search accuracy {across}"
        chance = 1 / cube.sizes["retrieved"]
        declared.append(Score(name, "higher", SHARE, ends=_ends(cube, "top1"), chance=chance, main=main))
        main = False
    ends = _ends(cube, "overall_threshold")
    ends[0] = np.nan_to_num(ends[0], nan=np.inf)
    curves = Curves(cube.delta_e.values, cube.overall_accuracy.values, cube.overall_accuracy_without.values, ends)
    declared.append(Score(f"ΔE00 threshold {across}", "lower", POSITIVE, ends=ends, compare=curves.compare, main=main))
    if np.isinf(ends[0]).any():  # so that those rows can still be compared
        by_view = Jackknife(curves.accuracy[:, -1], curves.without[:, -1]).as_units()
        name = f"accuracy at the edge of sRGB {across}"
        declared.append(Score(name, "higher", SHARE, by_unit=by_view, chance=CHANCE, main=False))
    return declared


def scores(cube: xr.Dataset) -> list[Score]:
    variations = sorted(cube.variation.values, key=lambda name: name != "pictures")  # the user's own first
    declared = []
    for decision, variation in product(cube.decision.values, variations):
        across = f"across {_WHAT_VARIES.get(variation, variation)}"
        across += " with a linear readout" if decision == "linear" else ""
        one = cube.sel(variation=variation, decision=decision)
        declared += _of_one_way(one, across, main=decision == cube.decision.values[0])
    return declared
