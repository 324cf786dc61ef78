"""The cube of neighbours, and what it says."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import srgb_to_lab
from encoder_probe.experiments.confusions.neighbours import human_radius, lattice
from encoder_probe.store.cubes import encoder_cube
from encoder_probe.store.result import Result


def build_cube(results: Mapping[str, Result], settings: dict[str, Any]) -> xr.Dataset:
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


def summary_table(cube: xr.Dataset) -> pd.DataFrame:
    nearest = cube.delta_e.values[:, :, 0].astype(float)
    columns = {
        "encoder": cube.encoder.values,
        "agreement": cube.agreement.values,
        "chance": float(cube.chance),
        "median_delta_e": np.median(nearest, axis=1),
        "worst_delta_e": nearest.max(axis=1),
        **{f"axis_{name}": values.round(3) for name, values in zip("Lab", cube.confusion_axis.values.T, strict=True)},
    }
    return pd.DataFrame(columns).sort_values("agreement", ascending=False, kind="stable")


def worst_pairs(cube: xr.Dataset, count: int) -> pd.DataFrame:
    """For each encoder, the colours furthest by ΔE00 from their nearest neighbour. No colour shows twice."""
    codes = [f"#{bytes(color).hex()}" for color in np.round(cube.srgb.values * 255).astype(np.uint8)]
    rows = []
    for label, partner, delta_e in zip(
        cube.encoder.values, cube.neighbour.values[..., 0], cube.delta_e.values[..., 0], strict=True
    ):
        used: set[int] = set()
        for color in np.argsort(-delta_e, kind="stable"):
            if len(used) < 2 * count and not used & {color, partner[color]}:
                used |= {color, partner[color]}
                rows.append((label, codes[color], codes[partner[color]], float(delta_e[color])))
    return pd.DataFrame(rows, columns=["encoder", "color", "nearest", "delta_e"])
