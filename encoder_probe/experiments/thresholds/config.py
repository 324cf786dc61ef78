"""The settings of `stage=thresholds`."""

from typing import Annotated, Any

from pydantic import Field

from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.settings import choice
from encoder_probe.stimuli.protocol import Protocol


class ThresholdSettings(EncoderSettings):
    solver: Annotated[str, choice(("auto", "adaptive", "exact")), "or adaptive, exact"] = "auto"
    protocol: Protocol = Field(default_factory=Protocol)

    def per_row(self) -> dict[str, Any]:
        return {"solver": self.solver}

    def check(self) -> None:
        from encoder_probe.stimuli.cells import build_stimuli

        super().check()
        build_stimuli(self.protocol)  # refuses a cell with no sample inside
