"""The settings of `stage=confusions`."""

from typing import Annotated, Any

from pydantic import Field

from encoder_probe.errors import ProbeError, require
from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.settings import Settings, whole


class ConfusionOptions(Settings):
    steps: Annotated[int, whole(2, 33), "of the lattice, along each sRGB channel"] = 17
    neighbours: Annotated[int, whole(1, 100)] = 8


class ConfusionSettings(EncoderSettings):
    confusions: ConfusionOptions = Field(default_factory=ConfusionOptions)

    def shared(self) -> dict[str, Any]:
        return self.confusions.to_json() | super().shared()

    def check(self) -> None:
        super().check()
        if self.protocol.pictures > 1:
            raise ProbeError("stage=confusions compares all colours with each other, so it takes one picture. Name it.")
        if self.confusions.neighbours >= (colors := self.confusions.steps**3):
            raise ProbeError(f"confusions.neighbours must be below {colors}, the number of colours on the lattice.")
        require("faiss", "confusions")
