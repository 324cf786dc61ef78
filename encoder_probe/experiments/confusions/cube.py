"""The cube of neighbours."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import srgb_to_lab
from encoder_probe.experiments.confusions.neighbours import human_radius, lattice
from encoder_probe.store.cubes import encoder_cube
from encoder_probe.store.result import Result
from encoder_probe.store.study import Study


def stimulus_arrays(shared: Mapping[str, Any]) -> list[ArrayLike]:
    return [lattice(shared["steps"])]


def build_cube(study: Study, results: Mapping[str, Result]) -> xr.Dataset:
    settings = study.settings()
    srgb, reach = lattice(settings["steps"]), human_radius(settings["steps"], settings["neighbours"])
    lab = srgb_to_lab(srgb)
    neighbour, length = (
        np.stack([result.arrays[name] for result in results.values()]) for name in ("neighbour", "length")
    )
    delta_e = np.stack([ciede2000(lab[:, None], lab[each]) for each in neighbour])
    steps = lab[neighbour[:, :, 0]] - lab
    axis = np.linalg.eigh(steps.transpose(0, 2, 1) @ steps).eigenvectors[:, :, -1]
    axis *= np.sign(np.take_along_axis(axis, np.abs(axis).argmax(axis=1, keepdims=True), axis=1))
    by_neighbour = ("encoder", "color", "rank")
    variables = {
        "neighbour": (by_neighbour, neighbour),
        "length": (by_neighbour, length),
        "delta_e": (by_neighbour, delta_e.astype(np.float32)),
        "agreement": ("encoder", (delta_e <= reach[:, None] * (1 + 1e-9)).mean(axis=(1, 2))),
        "confusion_axis": (("encoder", "channel"), axis),
        "chance": ((), settings["neighbours"] / (len(lab) - 1)),
        "srgb": (("color", "channel"), srgb),
        "lab": (("color", "channel"), lab),
    }
    return encoder_cube(variables, {}, results, settings)
