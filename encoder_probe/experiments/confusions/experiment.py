"""`stage=confusions`."""

import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from encoder_probe import checks
from encoder_probe.console import print_frame
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.encoder_base.experiment import EncoderStage
from encoder_probe.store.result import Arrays, Result
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement
    from encoder_probe.models.encoders.base import Encoder


class ConfusionStage(EncoderStage):
    name = "confusions"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        own = settings["confusions"]
        self._steps = checks.integer("confusions.steps", own["steps"], 2, 33)
        self._neighbours = checks.integer("confusions.neighbours", own["neighbours"], 1, min(100, self._steps**3 - 1))
        if importlib.util.find_spec("faiss") is None:
            raise ProbeError("stage=confusions needs faiss: pip install '.[confusions]', or faiss-gpu.")

    def shared_settings(self) -> dict[str, Any]:
        return {"steps": self._steps, "neighbours": self._neighbours}

    def start(self, label: str, encoder: "Encoder") -> "Measurement":
        from encoder_probe.experiments.confusions.measure import LatticeMeasurement

        return LatticeMeasurement(label, encoder, self.options, self._steps, self._neighbours)

    @classmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset":
        from encoder_probe.experiments.confusions.cube import build_cube

        return build_cube(results, study.settings() or {})

    @classmethod
    def arrays_in(cls, row: "xr.Dataset") -> Arrays:
        return {name: row[name].values for name in ("neighbour", "length")}

    @classmethod
    def print_summary(cls, cube: "xr.Dataset") -> None:
        from encoder_probe.experiments.confusions.cube import summary_table

        print_frame(summary_table(cube))
