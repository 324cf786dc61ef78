"""The settings of `stage=thresholds`."""

from typing import Annotated, Any

from pydantic import Field

from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.settings import choice
from encoder_probe.stimuli.protocol import Protocol


class ThresholdSettings(EncoderSettings):
    solver: Annotated[str, choice(("adaptive", "exact"))] = Field("adaptive", description="or exact")
    protocol: Protocol = Field(default_factory=Protocol)

    def shared(self) -> dict[str, Any]:
        return self.protocol.to_json()

    def per_row(self) -> dict[str, Any]:
        return {"solver": self.solver}
