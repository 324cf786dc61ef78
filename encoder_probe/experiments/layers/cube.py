"""The cube of scores by layer."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.experiments.thresholds.cube import CELL, cell_coordinates, stimulus_variables, with_means
from encoder_probe.stimuli.cells import Stimuli
from encoder_probe.store.cubes import encoder_cube
from encoder_probe.store.result import Result


def build_cube(stimuli: Stimuli, results: Mapping[str, Result]) -> xr.Dataset:
    shared = stimulus_variables(stimuli)
    shape = (len(results), max(len(result.arrays["depth"]) for result in results.values()))
    scores, depths = np.full(shape + shared["chance"][1].shape, np.nan), np.full(shape, np.nan)
    names = np.full(shape, "", dtype=object)
    for row, result in enumerate(results.values()):
        own = np.s_[row, : len(result.arrays["depth"])]
        scores[own] = result.arrays["iou"].reshape(scores[own].shape)
        depths[own], names[own] = result.arrays["depth"], result.arrays["layer_name"].tolist()
    by_layer = ("encoder", "layer")
    variables = {"iou": ((*by_layer, *CELL), scores), "depth": (by_layer, depths), "layer_name": (by_layer, names)}
    variables |= {name: shared[name] for name in ("chance", "ceiling", "reference_in_gamut")}
    return with_means(encoder_cube(variables, cell_coordinates(stimuli), results, stimuli.protocol.to_json()))


def layer_table(cube: xr.Dataset) -> pd.DataFrame:
    columns = ["layer_name", "depth", "miou", "miou_in_gamut"]
    table = cube[columns].to_dataframe(["encoder", "layer"]).reset_index()
    return table.loc[table.depth.notna(), ["encoder", *columns]]
