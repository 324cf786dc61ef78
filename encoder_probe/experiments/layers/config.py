"""The settings of `stage=layers`."""

from typing import Annotated, Any

from pydantic import Field

from encoder_probe.experiments.thresholds.config import ThresholdSettings
from encoder_probe.settings import Many, Settings, whole

MAX_LAYERS = 255


class LayerOptions(Settings):
    names: Annotated[
        Annotated[Many[str], Field(max_length=MAX_LAYERS)] | None, "a list; null is evenly spaced blocks"
    ] = None
    count: Annotated[int, whole(1, MAX_LAYERS), "of those blocks"] = 6


class LayerSettings(ThresholdSettings):
    layers: LayerOptions = Field(default_factory=LayerOptions)

    def why_no_effect(self, key: str) -> str:
        if key == "layers.count" and self.layers.names:
            return "layers.count cannot go with layers.names, which give the layers."
        return super().why_no_effect(key)

    def per_row(self) -> dict[str, Any]:
        names = " ".join(sorted(set(self.layers.names or ())))
        return super().per_row() | {"layers": names or f"{self.layers.count} blocks"}
