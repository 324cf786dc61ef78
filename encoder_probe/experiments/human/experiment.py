"""`stage=human`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.experiments.human.config import HumanSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.stage.experiment import Section
from encoder_probe.stimuli.pairs import all_pairs, shown_pairs
from encoder_probe.store.atomic import read_json, write_json
from encoder_probe.store.result import Result, array_hash
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement
    from encoder_probe.models.encoders.base import Encoder


def _own_pairs_file(study: Study) -> Path:
    return study.out / "human-own-pairs.json"


class HumanExperiment(EncoderExperiment[HumanSettings]):
    title = "Human judgements"

    def __init__(self, study: Study, settings: HumanSettings) -> None:
        super().__init__(study, settings)
        self._own = settings.human.read_pairs()  # now, since the file may change while the tasks wait

    def start(self, model: ModelSpec, encoder: "Encoder") -> "Measurement":
        from encoder_probe.experiments.human.measure import HumanMeasurement

        if self._own:
            write_json(_own_pairs_file(self.study), self._own)
        return HumanMeasurement(model, encoder, self.settings, shown_pairs(all_pairs(self._own)).srgb)

    @classmethod
    def stimuli_hash(cls, study: Study) -> str:
        """Of the published pairs. The shared settings have the hash of the user's own."""
        shown = shown_pairs(all_pairs(None))
        return array_hash(shown.srgb, shown.judged)

    @classmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset":
        from encoder_probe.experiments.human.cube import build_cube

        settings, own = study.settings(), read_json(_own_pairs_file(study))
        if settings["own_pairs"] and own is None:
            raise ProbeError(
                f"{_own_pairs_file(study)} is gone. Run stage=human again with the same human.pairs and redo=true."
            )
        return build_cube(all_pairs(own), results, settings)

    @classmethod
    def summary(cls, cube: "xr.Dataset") -> "pd.DataFrame":
        from encoder_probe.experiments.human.cube import score_table

        return score_table(cube, "stress").rename(columns={"observer": "STRESS (lower is better)"})

    @classmethod
    def section(cls, study: Study, cube: "xr.Dataset") -> Section:
        from encoder_probe.experiments.human.section import section

        return section(cube)
