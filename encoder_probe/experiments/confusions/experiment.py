"""`stage=confusions`."""

import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.confusions.config import ConfusionSettings
from encoder_probe.experiments.confusions.neighbours import lattice
from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.model_spec import ModelSpec
from encoder_probe.stage.experiment import Section
from encoder_probe.store.result import Result, array_hash
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement
    from encoder_probe.models.encoders.base import Encoder


class ConfusionExperiment(EncoderExperiment[ConfusionSettings]):
    title = "Confusions"

    def __init__(self, study: Study, settings: ConfusionSettings) -> None:
        super().__init__(study, settings)
        if settings.confusions.neighbours >= (colors := settings.confusions.steps**3):
            raise ProbeError(f"confusions.neighbours must be below {colors}, the number of colours on the lattice.")
        if importlib.util.find_spec("faiss") is None:
            raise ProbeError("stage=confusions needs faiss: pip install '.[confusions]', or faiss-gpu.")

    def start(self, model: ModelSpec, encoder: "Encoder") -> "Measurement":
        from encoder_probe.experiments.confusions.measure import LatticeMeasurement

        return LatticeMeasurement(model, encoder, self.settings, **self.shared)

    @classmethod
    def stimuli_hash(cls, study: Study) -> str:
        return array_hash(lattice(study.settings()["steps"]))

    @classmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset":
        from encoder_probe.experiments.confusions.cube import build_cube

        return build_cube(results, study.settings())

    @classmethod
    def summary(cls, cube: "xr.Dataset") -> "pd.DataFrame":
        from encoder_probe.experiments.confusions.cube import summary_table

        return summary_table(cube)

    @classmethod
    def section(cls, study: Study, cube: "xr.Dataset") -> Section:
        from encoder_probe.experiments.confusions.section import section

        return section(cube)
