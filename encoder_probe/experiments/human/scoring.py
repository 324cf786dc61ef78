"""The scores of stage=human: STRESS and Spearman's ρ on each set of judged pairs. The units are colour centres."""

from typing import Any

import numpy as np
import xarray as xr

from encoder_probe.experiments.human import DATASETS
from encoder_probe.experiments.human.cube import jackknives, with_scores
from encoder_probe.scores.score import CORRELATION, Score
from encoder_probe.scores.stats import stress

_STRESS_BOUNDS = (0.0, 100.0)


def main_sets(cube: xr.Dataset) -> list[str]:
    """List the user's own pairs, and then the first published set."""
    names = cube.dataset.values.tolist()
    published = [name for name in names if name != "own"]
    return ["own", *published[:1]] if "own" in names else published[:1]


def _chance_stress(cube: xr.Dataset, dataset: str) -> float:
    """Give the STRESS of one distance for all pairs. It is NaN for a set whose pairs were all judged alike."""
    in_dataset = cube.centre.sel(dataset=dataset).values >= 0
    judged = cube.judged.values[in_dataset]
    if len(np.unique(judged)) < 2:
        return np.nan
    return float(stress(np.ones(len(judged)), judged))


def _scores_on(cube: xr.Dataset, dataset: str, *, main: bool) -> list[Score]:
    title = "your pairs" if dataset == "own" else DATASETS.get(dataset, dataset)
    on_dataset = cube.sel(dataset=dataset)
    jackknife_of = jackknives(cube, dataset)

    def estimates(name: str) -> dict[str, Any]:
        return {
            "by_unit": jackknife_of[name].as_units()[: cube.encoder.size],
            "ends": [on_dataset[f"{name}{end}"].values for end in ("", "_low", "_high")],
            "yardsticks": {"CIEDE2000": float(on_dataset[f"formula_{name}"][0])},
        }

    chance = _chance_stress(cube, dataset)
    return [
        Score(f"STRESS on {title}", "lower", _STRESS_BOUNDS, chance=chance, main=main, **estimates("stress")),
        Score(f"Spearman’s ρ on {title}", "higher", CORRELATION, chance=0, main=False, **estimates("spearman")),
    ]


def scores(cube: xr.Dataset) -> list[Score]:
    cube = with_scores(cube)
    main = main_sets(cube)
    declared = []
    for dataset in dict.fromkeys([*main, *cube.dataset.values]):  # the main sets first
        declared += _scores_on(cube, dataset, main=dataset in main)
    return declared
