"""The cube of scores by layer. docs/reference/cubes.md describes its variables."""

from collections.abc import Mapping

import xarray as xr

from encoder_probe.experiments.layers import SCHEMA
from encoder_probe.experiments.thresholds.cube import cell_coordinates, stimulus_variables, with_means
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.results import Result, facts_of
from encoder_probe.store.schema import stacked
from encoder_probe.store.study import Store


def build_cube(store: Store, results: Mapping[str, Result]) -> xr.Dataset:
    protocol = Protocol.parse(store.settings())
    stimuli = stimulus_variables(build_stimuli(protocol))
    rows = [result.arrays for result in results.values()]
    values = {
        "depth": stacked([row["depth"] for row in rows]),
        "layer_name": stacked([row["layer_name"] for row in rows]),
        "iou": stacked([row["iou"].reshape(-1, *protocol.shape) for row in rows]),
        "chance": stimuli["chance"],
        "ceiling": stimuli["ceiling"],
        "reference_in_gamut": stimuli["reference_in_gamut"],
        **cell_coordinates(protocol),
    }
    return with_means(SCHEMA.cube(values, facts_of(results), protocol.to_json()))
