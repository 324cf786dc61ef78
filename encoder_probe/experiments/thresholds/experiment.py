"""`stage=thresholds`, the default."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from encoder_probe import checks
from encoder_probe.experiments.encoder_base.experiment import EncoderStage
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.result import Arrays, Result
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement
    from encoder_probe.models.encoders.base import Encoder


class ThresholdStage(EncoderStage):
    name = "thresholds"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.protocol = Protocol.from_mapping(settings["protocol"])
        self.solver = checks.one_of("solver", settings["solver"], ("adaptive", "exact"))
        super().__init__(settings)
        self.own_settings["solver"] = self.solver
        build_stimuli(self.protocol)  # refuses a cell with no sample inside

    def shared_settings(self) -> dict[str, Any]:
        return self.protocol.to_json()

    def start(self, label: str, encoder: "Encoder") -> "Measurement":
        from encoder_probe.experiments.thresholds.measure import ThresholdMeasurement

        return ThresholdMeasurement(label, encoder, build_stimuli(self.protocol), self.solver, self.options)

    @classmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset":
        from encoder_probe.experiments.thresholds.cube import build_cube

        return build_cube(build_stimuli(Protocol.from_mapping(study.settings() or {})), results)

    @classmethod
    def arrays_in(cls, row: "xr.Dataset") -> Arrays:
        by_sample = {name: row[name].values.reshape(-1, row.sizes["sample"]) for name in ("distance", "measured")}
        return by_sample | {name: row[name].values.ravel() for name in ("centred", "chord_error") if name in row}

    @classmethod
    def print_summary(cls, cube: "xr.Dataset") -> None:
        from encoder_probe.experiments.thresholds.summary import print_ranking

        print_ranking(cube)
