"""The cube of the spatial tests. docs/reference/cubes.md describes its variables."""

from collections.abc import Mapping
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
    last = {each.test: each for each in shown}.values()
    images = [example(each, each.human, PUBLISHED_SIZE)[100:124:4, 100:124:4].round(3) for each in last]
    return [[(each.x, each.human) for each in shown], *images]


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    settings = store.settings()
    shown = conditions(tuple(settings["tests"]))
    test, x, level, human = (
        column([getattr(each, name) for each in shown]) for name in ("test", "x", "level", "human")
    )
    stacked = {
        name: np.stack([each.arrays[name] for each in results.values()])
        for name in ("distance", "contrast", "height", "width")
    }
    values = {
        **stacked,
        "field_degrees": stacked["width"] / PIXELS_PER_DEGREE,
        "human": human,
        "test": column(settings["tests"]),
        "factor": FACTORS,
        "condition_test": test,
        "x": x.astype(float),
        "level": level,
    }
    cube = SCHEMA.cube(values, facts_of(results), settings).assign_attrs(pixels_per_degree=PIXELS_PER_DEGREE)
    scores = np.stack([estimates(cube, name)[0] for name in settings["tests"]], axis=-1)  # 3 × row × test
    pixels = [row for row, each in enumerate(results.values()) if each.provenance.encoder_name == PIXELS]
    for by_row, end in zip(scores, ("", "_low", "_high"), strict=True):
        cube[f"score{end}"] = ("encoder", "test"), by_row
        cube[f"pixel_score{end}"] = "test", by_row[pixels[0]] if pixels else by_row[0] * np.nan
    return cube
