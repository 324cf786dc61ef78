"""The scores of stage=human: STRESS and Spearman's ρ on each set of judged pairs. The units are colour centres."""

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
    return [name for name in names if name == "own"] + [name for name in names if name != "own"][:1]


def _chance_stress(cube: xr.Dataset, dataset: str) -> float:
    """Give that of one distance for all pairs. A set whose pairs were all judged alike has no such level."""
    judged = cube.judged.values[cube.centre.sel(dataset=dataset).values >= 0]
    return float(stress(np.ones(len(judged)), judged)) if len(np.unique(judged)) > 1 else np.nan


def scores(cube: xr.Dataset) -> list[Score]:
    cube = with_scores(cube)
    main = main_sets(cube)
    declared = []
    for dataset in dict.fromkeys([*main, *cube.dataset.values]):
        title = "your pairs" if dataset == "own" else DATASETS.get(dataset, dataset)
        one = cube.sel(dataset=dataset)
        for key, jackknife in jackknives(cube, dataset).items():
            is_stress = key == "stress"
            score = Score(
                f"STRESS on {title}" if is_stress else f"Spearman’s ρ on {title}",
                "lower" if is_stress else "higher",
                _STRESS_BOUNDS if is_stress else CORRELATION,
                by_unit=jackknife.as_units()[: cube.encoder.size],
                ends=[one[f"{key}{end}"].values for end in ("", "_low", "_high")],
                chance=_chance_stress(cube, dataset) if is_stress else 0,
                yardsticks={"CIEDE2000": float(one[f"formula_{key}"][0])},
                main=is_stress and dataset in main,
            )
            declared.append(score)
    return declared
