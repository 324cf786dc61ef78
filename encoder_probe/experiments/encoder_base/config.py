"""The settings of every experiment on encoders."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.options import EncoderOptions
from encoder_probe.settings import as_list
from encoder_probe.stage.config import StageSettings
from encoder_probe.stimuli.scene_settings import SceneSettings


def _encoders(value: object) -> list[ModelSpec]:
    from encoder_probe.models.encoders import registry

    return registry.expand(as_list(value))


class EncoderSettings(EncoderOptions, StageSettings):
    experiment = "encoder_probe.experiments.encoder_base.experiment:EncoderExperiment"

    encoder: Annotated[
        Annotated[tuple[ModelSpec, ...], BeforeValidator(_encoders)] | None,
        "BACKEND:NAME or a list; `roster` and `baselines` stand for those groups",
    ] = None
    protocol: SceneSettings = Field(default_factory=SceneSettings)

    def models(self, key: str = "encoder") -> tuple[ModelSpec, ...]:
        return tuple(map(self.variant_of, self.encoder or ())) if key == "encoder" else super().models(key)

    def shared(self) -> dict[str, Any]:
        return self.protocol.in_effect().to_json()

    def per_row(self) -> dict[str, Any]:
        """Those that may differ between a study's encoders. The measurement puts them into its provenance."""
        return {}

    def check(self) -> None:
        """Refuses a run that its settings alone do not rule out, before anything is written."""
        self.protocol.check()
        if self.protocol.scene != "flat":
            from encoder_probe.stimuli.scenes import Scene

            Scene(self.protocol).examples()  # refuses one that cannot be drawn
