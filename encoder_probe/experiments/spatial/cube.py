"""The cube of the spatial tests. docs/cubes.md describes its variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.spatial import SCHEMA
from encoder_probe.model_spec import PIXELS
from encoder_probe.stats import Jackknife, skewed_interval
from encoder_probe.stimuli.spatial.conditions import FACTORS, PIXELS_PER_DEGREE, PUBLISHED_SIZE, conditions, example
from encoder_probe.store.results import Result, facts_of
from encoder_probe.store.schema import column
from encoder_probe.store.study import Store


def stimulus_arrays(shared: Mapping[str, Any]) -> list[ArrayLike]:
    shown = conditions(tuple(shared["tests"]))
    last = {each.test: each for each in shown}.values()
    images = [example(each, each.human, PUBLISHED_SIZE)[100:124:4, 100:124:4].round(3) for each in last]
    return [[(each.x, each.human) for each in shown], *images]


def alignment_jackknife(distance: Floats) -> Jackknife:
    """Rank-correlate each row of row × condition × factor distances with the factor, over the conditions."""
    condition, factor = np.indices(distance.shape[1:]).reshape(2, -1)
    return Jackknife.of("spearman", distance.reshape(len(distance), -1), factor.astype(float), condition)


def _alignment(distance: Floats) -> tuple[float, float, float]:
    """Give Spearman's ρ over condition × factor, and its interval from a jackknife over the conditions."""
    distance = distance[np.isfinite(distance).all(axis=1)]
    if not distance.size:
        return np.nan, np.nan, np.nan
    found = alignment_jackknife(distance[None])
    return found.score[0], *(end[0] for end in found.interval("spearman"))


def _matching_error(contrast: Floats, human: Floats, frequency: Floats) -> tuple[float, float, float]:
    """Give the mean over frequencies of each one's RMS error in log10 contrast, and its interval."""
    errors = np.array([np.log10(contrast / human)[frequency == each] for each in np.unique(frequency)])
    by_frequency = np.sqrt(np.square(errors).mean(axis=1))
    low, high = skewed_interval(by_frequency)
    return float(by_frequency.mean()), max(float(low), 0), float(high)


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

    def score(row: int, name: str) -> tuple[float, float, float]:
        own = test == name
        if name == "matching":
            return _matching_error(stacked["contrast"][row, own], human[own], x[own])
        return _alignment(stacked["distance"][row, own])

    scores = np.array([[score(row, name) for name in settings["tests"]] for row in range(len(results))])
    pixels = [row for row, each in enumerate(results.values()) if each.provenance.encoder_name == PIXELS]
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
    for place, end in enumerate(("", "_low", "_high")):
        values[f"score{end}"] = scores[..., place]
        values[f"pixel_score{end}"] = scores[pixels[0], :, place] if pixels else scores[0, :, 0] * np.nan
    return SCHEMA.cube(values, facts_of(results), settings).assign_attrs(pixels_per_degree=PIXELS_PER_DEGREE)
