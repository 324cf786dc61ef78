"""The settings of every experiment on encoders."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.encoder_base.model_list import KEYS, read_model_list
from encoder_probe.model_spec import PIXELS, ModelSpec
from encoder_probe.models import checkpoint_paths
from encoder_probe.models.options import EncoderOptions
from encoder_probe.settings import as_list
from encoder_probe.stage.config import StageSettings, labelled
from encoder_probe.stimuli.scene_settings import SceneSettings


def _encoders(value: object) -> list[ModelSpec]:
    from encoder_probe.models.encoders import registry

    return registry.expand(as_list(value))


class EncoderSettings(EncoderOptions, StageSettings):
    experiment = "encoder_probe.experiments.encoder_base.experiment:EncoderExperiment"
    shared_files: ClassVar[tuple[str, ...]] = ()  # in `out`, that its cube is built from

    encoder: Annotated[
        Annotated[tuple[ModelSpec, ...], BeforeValidator(_encoders)] | None,
        "BACKEND:NAME or a list; `roster` and `baselines` stand for those groups",
    ] = None
    models: Annotated[
        Annotated[Any, AfterValidator(read_model_list)] | None, "a YAML list of encoders with settings of their own"
    ] = None
    series: Annotated[str | None, "the training run that these checkpoints belong to, which names their curve"] = None
    protocol: SceneSettings = Field(default_factory=SceneSettings)

    def named(self, key: str = "encoder") -> tuple[ModelSpec, ...]:
        """Each with its variants, and one for each checkpoint."""
        if key != "encoder":
            return super().named(key)
        found: dict[str, ModelSpec] = {}
        for model in (each for given in self.as_given() for each in checkpoint_paths.expand(given)):
            if (first := found.setdefault(model.label, model)) != model and not model.is_optional:
                raise ProbeError(f"Two models would have the label {model.label}. Give each a label of its own.")
            found[model.label] = model if first.is_optional and not model.is_optional else first
        return tuple(found.values())

    def as_given(self) -> list[ModelSpec]:
        """With their patterns of checkpoints as they were written. An entry's settings come before the command's."""
        models = [variant for model in self.encoder or () for variant in self.variants_of(model)]
        models = [replace(model, series=self.series or "") if model.checkpoint else model for model in models]
        for where, entry in self.models or ():
            try:
                models += EncoderSettings.parse(
                    self.model_dump(include=set(KEYS) - {"encoder", "label"}) | entry
                ).as_given()
            except ProbeError as error:
                raise ProbeError(f"{where}: {error}") from None
        return list(labelled(models, self.label))

    def why_no_effect(self, key: str) -> str:
        if key == "series" and not any(model.checkpoint for model in self.as_given()):
            return "series names a run of checkpoints, so it needs weights=PATH."
        name = key.removeprefix("protocol.")
        return self.protocol.why_unused(name) if name in self.protocol.unused() else ""

    def shared(self) -> dict[str, Any]:
        return self.protocol.in_effect().to_json()

    def per_row(self) -> dict[str, Any]:
        """Those that may differ between a study's encoders. The measurement puts them into its provenance."""
        return {}

    def check(self) -> None:
        """Refuses a run that its settings alone do not rule out, before anything is written."""
        for weights in self.weights or ():  # refuses a wrong one even where only baselines are named
            list(checkpoint_paths.expand(ModelSpec("", "", "", weights)))
        if any(model.source == PIXELS for model in self.as_given()):
            raise ProbeError(f"{PIXELS} is for stage=spatial. For colours, use baseline:srgb.")
        if self.protocol.scene != "flat":
            from encoder_probe.stimuli.scenes import Scene

            Scene(self.protocol).examples()  # refuses one that cannot be drawn


class EmbedSettings(EncoderSettings):
    passed_over = ("out", "redo", "report", "checkpoint_seconds", "precision", "metric", "series")

    stage: str = "embed"
