"""The settings of `stage=confusions`."""

from typing import Annotated, Any

from pydantic import Field

from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.settings import Settings, whole


class ConfusionOptions(Settings):
    steps: Annotated[int, whole(2, 33)] = Field(17, description="of the lattice, along each sRGB channel")
    neighbours: Annotated[int, whole(1, 100)] = 8


class ConfusionSettings(EncoderSettings):
    confusions: ConfusionOptions = Field(default_factory=ConfusionOptions)

    def shared(self) -> dict[str, Any]:
        return self.confusions.to_json()
