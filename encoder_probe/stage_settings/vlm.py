"""The settings of every stage on VLMs."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import UNTRAINED, ModelSpec
from encoder_probe.models.vlm.options import BASELINE_NAMES, AskOptions, parse_vlm
from encoder_probe.models.weights import checkpoint_paths
from encoder_probe.settings import as_list, whole
from encoder_probe.stage_settings.common import StageSettings, labelled


def _vlms(value: object) -> list[ModelSpec]:
    group = [f"baseline:{name}" for name in BASELINE_NAMES]
    texts = (text for item in as_list(value) for text in (group if item == "baselines" else [item]))
    return list(dict.fromkeys(map(parse_vlm, texts)))


Vlms = Annotated[tuple[ModelSpec, ...], BeforeValidator(_vlms)]


class VlmSettings(AskOptions, StageSettings):
    needs_model: ClassVar[bool] = True

    vlm: Annotated[Vlms | None, "hf:ID_OR_FOLDER, openai:MODEL or baseline:NAME, or a list"] = None
    limit: Annotated[int | None, whole(1, 10**9), "ask at most this many questions, spread evenly"] = None

    def named(self) -> tuple[ModelSpec, ...]:
        """Give each local model a row for each of `weights`."""
        models = self.vlm or ()
        weights = self.weights or ("",)
        if any(weights):
            takers = [model for model in models if not model.is_baseline] or models
            if not takers or any(model.backend != "hf" for model in takers):
                raise ProbeError("weights is for a local model: name it as vlm=hf:ID_OR_FOLDER, and others separately.")
            if any(map(UNTRAINED.fullmatch, weights)):
                raise ProbeError("weights=untrained is for encoders. For chance, use vlm=baseline:random.")
        variants = [replace(model, weights="" if model.is_baseline else each) for model in models for each in weights]
        given = labelled(list(dict.fromkeys(variants)), self.label)
        return tuple(each for model in given for each in checkpoint_paths.expand(model) if not each.is_optional)

    def selection(self) -> dict[str, Any]:
        """Give the settings that choose among a study's questions, by their keys. None is unset."""
        return {"limit": self.limit}
