"""`stage=human`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoder_probe.console import print_frame
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.encoder_base.experiment import EncoderStage
from encoder_probe.store.atomic import read_json, write_json
from encoder_probe.store.result import Arrays, Result
from encoder_probe.store.study import Study

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from encoder_probe.experiments.encoder_base.measurement import Measurement
    from encoder_probe.models.encoders.base import Encoder


def _own_pairs_file(study: Study) -> Path:
    return study.out / "human-own-pairs.json"


def score_table(cube: "xr.Dataset", score: str) -> "pd.DataFrame":
    """Encoders and formulas by dataset, in the order of their STRESS on COMBVD."""
    import pandas as pd

    def both(name: str) -> pd.DataFrame:
        return pd.concat([cube[name].to_pandas(), cube[f"formula_{name}"].to_pandas().rename("formula: {}".format)])

    order = both("stress").combvd.sort_values().index
    return both(score).loc[order].dropna(axis="columns", how="all").rename_axis("observer").reset_index()


class HumanStage(EncoderStage):
    name = "human"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._own = None
        if settings["human"]["pairs"] is not None:
            from encoder_probe.stimuli.pairs import read_own_pairs

            self._own = read_own_pairs(Path(str(settings["human"]["pairs"])).expanduser())

    def shared_settings(self) -> dict[str, Any]:
        return {"own_pairs": self._own and hashlib.sha256(repr(self._own).encode()).hexdigest()[:16]}

    def start(self, label: str, encoder: "Encoder") -> "Measurement":
        from encoder_probe.experiments.human.cube import shown_pairs
        from encoder_probe.experiments.human.measure import HumanMeasurement
        from encoder_probe.stimuli.pairs import all_pairs

        if self._own:
            write_json(_own_pairs_file(self.study), self._own)
        return HumanMeasurement(label, encoder, self.options, shown_pairs(all_pairs(self._own)).srgb)

    @classmethod
    def build_cube(cls, study: Study, results: Mapping[str, Result]) -> "xr.Dataset":
        from encoder_probe.experiments.human.cube import build_cube
        from encoder_probe.stimuli.pairs import all_pairs

        settings, own = study.settings() or {}, read_json(_own_pairs_file(study))
        if settings["own_pairs"] and own is None:
            raise ProbeError(
                f"{_own_pairs_file(study)} is gone. Run stage=human again with the same human.pairs and redo=true."
            )
        return build_cube(all_pairs(own), results, settings)

    @classmethod
    def arrays_in(cls, row: "xr.Dataset") -> Arrays:
        return {"length": row.length.values}

    @classmethod
    def print_summary(cls, cube: "xr.Dataset") -> None:
        print_frame(score_table(cube, "stress").rename(columns={"observer": "STRESS (lower is better)"}))
