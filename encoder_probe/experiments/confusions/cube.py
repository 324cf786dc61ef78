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
    reach = np.empty(len(lab))
    for row, color in enumerate(lab):
        # Those nearest in CIELAB bound the reach, and ΔE00 is at least |ΔL*| / 1.75, so few others need a look.
        near = np.argpartition(((lab - color) ** 2).sum(axis=1), count)[: count + 1]
        possible = np.abs(lab[:, 0] - color[0]) <= 1.75 * ciede2000(color, lab[near]).max()
        reach[row] = np.partition(ciede2000(color, lab[possible]), count)[count]
    return reach


def stimulus_arrays(shared: Mapping[str, Any]) -> list[ArrayLike]:
    return [lattice(shared["steps"]), *hashed_layers(SceneSettings.parse(shared))]


def agreement_by_color(delta_e: NDArray[Any], settings: Mapping[str, Any]) -> NDArray[np.float64]:
    """Give the share of each colour's neighbours (… × colour × rank) that are also its nearest by ΔE00."""
    reach = formula_radius(settings["steps"], settings["neighbours"])[:, None] * (1 + 1e-9)
    return (delta_e <= reach.astype(delta_e.dtype)).mean(axis=-1)


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    settings = store.settings()
    srgb = lattice(settings["steps"])
    lab = srgb_to_lab(srgb)
    neighbour, length = (
        np.stack([result.arrays[name] for result in results.values()]) for name in ("neighbour", "length")
    )
    delta_e = np.stack([ciede2000(lab[:, None], lab[each]) for each in neighbour])
    steps = lab[neighbour[:, :, 0]] - lab
    axis = np.linalg.eigh(steps.transpose(0, 2, 1) @ steps).eigenvectors[:, :, -1]
    axis *= np.sign(np.take_along_axis(axis, np.abs(axis).argmax(axis=1, keepdims=True), axis=1))
    values = {
        "neighbour": neighbour,
        "length": length,
        "delta_e": delta_e.astype(np.float32),
        "agreement": agreement_by_color(delta_e, settings).mean(axis=1),
        "confusion_axis": axis,
        "chance": settings["neighbours"] / (len(lab) - 1),
        "srgb": srgb,
        "lab": lab,
    }
    return SCHEMA.cube(values, facts_of(results), settings)
