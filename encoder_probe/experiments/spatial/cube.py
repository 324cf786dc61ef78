"""The cube of the spatial tests. docs/reference/cubes.md describes its variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from encoder_probe.experiments.spatial import SCHEMA
from encoder_probe.experiments.spatial.scoring import estimates
from encoder_probe.model_spec import PIXELS
from encoder_probe.stimuli.spatial.conditions import FACTORS, PIXELS_PER_DEGREE, PUBLISHED_SIZE, conditions, example
from encoder_probe.store.results import Result, facts_of
from encoder_probe.store.schema import column
from encoder_probe.store.study import Store


def stimulus_arrays(shared: Mapping[str, Any]) -> list[ArrayLike]:
    shown = conditions(tuple(shared["tests"]))
    last_of_test = {condition.test: condition for condition in shown}
    crops = []
    for condition in last_of_test.values():
        image = example(condition, condition.human, PUBLISHED_SIZE)
        crops.append(image[100:124:4, 100:124:4].round(3))
    return [[(condition.x, condition.human) for condition in shown], *crops]


def _add_scores(cube: xr.Dataset, tests: Sequence[str], results: Mapping[str, Result]) -> None:
    """Add each row's scores with their intervals, and those of raw pixels, which are NaN if no row has them."""
    scores = np.stack([estimates(cube, test).ends for test in tests], axis=-1)  # 3 × row × test
    names = [result.provenance.encoder_name for result in results.values()]
    for by_row, end in zip(scores, ("", "_low", "_high"), strict=True):
        of_pixels = by_row[names.index(PIXELS)] if PIXELS in names else np.full(len(tests), np.nan)
        cube[f"score{end}"] = ("encoder", "test"), by_row
        cube[f"pixel_score{end}"] = "test", of_pixels


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    settings = store.settings()
    shown = conditions(tuple(settings["tests"]))
    stacked = {}
    for name in ("distance", "contrast", "height", "width"):
        stacked[name] = np.stack([result.arrays[name] for result in results.values()])
    values = {
        **stacked,
        "field_degrees": stacked["width"] / PIXELS_PER_DEGREE,
        "human": column([condition.human for condition in shown]),
        "test": column(settings["tests"]),
        "factor": FACTORS,
        "condition_test": column([condition.test for condition in shown]),
        "x": column([condition.x for condition in shown]).astype(float),
        "level": column([condition.level for condition in shown]),
    }
    cube = SCHEMA.cube(values, facts_of(results), settings).assign_attrs(pixels_per_degree=PIXELS_PER_DEGREE)
    _add_scores(cube, settings["tests"], results)
    return cube
