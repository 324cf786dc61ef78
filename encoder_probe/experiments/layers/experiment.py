"""`stage=layers`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from encoder_probe import checks
from encoder_probe.console import print_frame
from encoder_probe.experiments.thresholds.experiment import ThresholdStage
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.result import Arrays, Result
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement
    from encoder_probe.models.encoders.base import Encoder

MAX_LAYERS = 255


def layer_table(cube: "xr.Dataset") -> "pd.DataFrame":
    columns = ["layer_name", "depth", "miou", "miou_in_gamut"]
    table = cube[columns].to_dataframe(["encoder", "layer"]).reset_index()
    return table.loc[table.depth.notna(), ["encoder", *columns]]


class LayerStage(ThresholdStage):
    name = "layers"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        own = settings["layers"]
        self._count = checks.integer("layers.count", own["count"], 1, MAX_LAYERS)
        self._names = (
            None if own["names"] is None else sorted(set(map(str, checks.as_list("layers.names", own["names"]))))
        )
        checks.integer("The number of layers.names", len(self._names or ()), 0, MAX_LAYERS)
        self.own_settings["layers"] = " ".join(self._names) if self._names else f"{self._count} blocks"

    def start(self, label: str, encoder: "Encoder") -> "Measurement":
        from encoder_probe.experiments.layers.measure import LayerMeasurement

        stimuli = build_stimuli(self.protocol)
        return LayerMeasurement(label, encoder, self.options, stimuli, self._names, self._count, **self.own_settings)

    @classmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset":
        from encoder_probe.experiments.thresholds.cube import CELL, cell_coordinates, stimulus_variables, with_means
        from encoder_probe.store.cubes import encoder_cube

        stimuli = build_stimuli(Protocol.from_mapping(study.settings() or {}))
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

    @classmethod
    def arrays_in(cls, row: "xr.Dataset") -> Arrays:
        row = row.isel(layer=row.depth.notnull().values)
        scores = row.iou.values.reshape(row.sizes["layer"], -1)
        return {"iou": scores, "depth": row.depth.values, "layer_name": row.layer_name.values.astype(str)}

    @classmethod
    def print_summary(cls, cube: "xr.Dataset") -> None:
        print_frame(layer_table(cube).assign(chance=float(cube.chance.mean()), ceiling=float(cube.ceiling.mean())))
