"""The cube of neighbours, and how far they agree with the nearest colours by ΔE00."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, lattice, srgb_to_lab
from encoder_probe.experiments.confusions import SCHEMA
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import hashed_layers
from encoder_probe.store.results import Result, facts_of
from encoder_probe.store.study import Store


@lru_cache(maxsize=1)
def formula_radius(steps: int, count: int) -> Floats:
    """Give, for each lattice colour, the ΔE00 of its `count`-th nearest other."""
    lab = srgb_to_lab(lattice(steps))
    radius = np.empty(len(lab))
    for row, color in enumerate(lab):
        # The nearest colours in CIELAB give an upper bound. ΔE00 is at least |ΔL*| / 1.75, which rules out most others.
        squared_distance = ((lab - color) ** 2).sum(axis=1)
        near = np.argpartition(squared_distance, count)[: count + 1]
        upper_bound = ciede2000(color, lab[near]).max()
        is_candidate = np.abs(lab[:, 0] - color[0]) <= 1.75 * upper_bound
        delta_e = ciede2000(color, lab[is_candidate])
        radius[row] = np.partition(delta_e, count)[count]
    return radius


def stimulus_arrays(shared: Mapping[str, Any]) -> list[ArrayLike]:
    return [lattice(shared["steps"]), *hashed_layers(SceneSettings.parse(shared))]


def agreement_by_color(delta_e: NDArray[Any], settings: Mapping[str, Any]) -> NDArray[np.float64]:
    """Give the share of each colour's neighbours (… × colour × rank) that are also its nearest by ΔE00."""
    radius = formula_radius(settings["steps"], settings["neighbours"])[:, None] * (1 + 1e-9)
    return (delta_e <= radius.astype(delta_e.dtype)).mean(axis=-1)


def _main_axis(steps: Floats) -> Floats:
    """Give the row × 3 main direction of row × colour × 3 CIELAB steps, with its largest component positive."""
    axis = np.linalg.eigh(steps.transpose(0, 2, 1) @ steps).eigenvectors[:, :, -1]
    largest = np.abs(axis).argmax(axis=1, keepdims=True)
    axis *= np.sign(np.take_along_axis(axis, largest, axis=1))
    return axis


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    settings = store.settings()
    srgb = lattice(settings["steps"])
    lab = srgb_to_lab(srgb)
    neighbour = np.stack([result.arrays["neighbour"] for result in results.values()])
    length = np.stack([result.arrays["length"] for result in results.values()])
    delta_e = np.stack([ciede2000(lab[:, None], lab[of_row]) for of_row in neighbour])
    steps_to_nearest = lab[neighbour[:, :, 0]] - lab
    values = {
        "neighbour": neighbour,
        "length": length,
        "delta_e": delta_e.astype(np.float32),
        "agreement": agreement_by_color(delta_e, settings).mean(axis=1),
        "confusion_axis": _main_axis(steps_to_nearest),
        "chance": settings["neighbours"] / (len(lab) - 1),
        "srgb": srgb,
        "lab": lab,
    }
    return SCHEMA.cube(values, facts_of(results), settings)
