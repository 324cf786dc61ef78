"""`stage=layers`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from encoder_probe.experiments.layers.config import LayerSettings
from encoder_probe.experiments.thresholds.experiment import ThresholdExperiment
from encoder_probe.model_spec import ModelSpec
from encoder_probe.stage.experiment import Section
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.result import Arrays, Result
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement
    from encoder_probe.models.encoders.base import Encoder


class LayerExperiment(ThresholdExperiment):
    title = "Layers"
    settings: LayerSettings

    def start(self, model: ModelSpec, encoder: "Encoder") -> "Measurement":
        from encoder_probe.experiments.layers.measure import LayerMeasurement

        return LayerMeasurement(model, encoder, build_stimuli(self.settings.protocol), self.settings)

    @classmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset":
        from encoder_probe.experiments.layers.cube import build_cube

        return build_cube(build_stimuli(Protocol.parse(study.settings())), results)

    @classmethod
    def arrays_in(cls, row: "xr.Dataset") -> Arrays:
        row = row.isel(layer=row.depth.notnull().values)
        scores = row.iou.values.reshape(row.sizes["layer"], -1)
        return {"iou": scores, "depth": row.depth.values, "layer_name": row.layer_name.values.astype(str)}

    @classmethod
    def summary(cls, cube: "xr.Dataset") -> "pd.DataFrame":
        from encoder_probe.experiments.layers.cube import layer_table

        return layer_table(cube).assign(chance=float(cube.chance.mean()), ceiling=float(cube.ceiling.mean()))

    @classmethod
    def section(cls, study: Study, cube: "xr.Dataset") -> Section:
        from encoder_probe.experiments.layers.section import section

        return section(cube)
