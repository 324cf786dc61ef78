"""`stage=thresholds`, the default."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.experiments.thresholds.config import ThresholdSettings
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


class ThresholdExperiment(EncoderExperiment[ThresholdSettings]):
    title = "Colour thresholds"

    def __init__(self, study: Study, settings: ThresholdSettings) -> None:
        super().__init__(study, settings)
        build_stimuli(settings.protocol)  # refuses a cell with no sample inside

    def start(self, model: ModelSpec, encoder: "Encoder") -> "Measurement":
        from encoder_probe.experiments.thresholds.measure import ThresholdMeasurement

        return ThresholdMeasurement(model, encoder, build_stimuli(self.settings.protocol), self.settings)

    @classmethod
    def stimuli_hash(cls, study: Study) -> str:
        return build_stimuli(Protocol.parse(study.settings())).sha256

    @classmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset":
        from encoder_probe.experiments.thresholds.cube import build_cube

        return build_cube(build_stimuli(Protocol.parse(study.settings())), results)

    @classmethod
    def arrays_in(cls, row: "xr.Dataset") -> Arrays:
        by_sample = {name: row[name].values.reshape(-1, row.sizes["sample"]) for name in ("distance", "measured")}
        return by_sample | {name: row[name].values.ravel() for name in ("centred", "chord_error") if name in row}

    @classmethod
    def summary(cls, cube: "xr.Dataset") -> "pd.DataFrame":
        from encoder_probe.experiments.thresholds.summary import ranking

        return ranking(cube)

    @classmethod
    def section(cls, study: Study, cube: "xr.Dataset") -> Section:
        from encoder_probe.experiments.thresholds.section import section

        return section(cube)
