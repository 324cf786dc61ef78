"""The settings of every stage on VLMs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from encoder_probe.errors import ProbeError
from encoder_probe.model_spec import UNTRAINED, ModelSpec
from encoder_probe.models.vlm.options import BASELINE_NAMES, AskOptions, parse_vlm
from encoder_probe.models.weights import checkpoint_paths
from encoder_probe.settings import as_list, whole
from encoder_probe.stage_settings.common import StageSettings, labelled


def _vlms(value: object) -> list[ModelSpec]:
    names: list[object] = []
    for name in as_list(value):
        if name == "baselines":
            names += [f"baseline:{baseline}" for baseline in BASELINE_NAMES]
        else:
            names.append(name)
    return list(dict.fromkeys(map(parse_vlm, names)))


def _check_weights(models: Sequence[ModelSpec], weights: Sequence[str]) -> None:
    weighted = [model for model in models if not model.is_baseline]
    if not weighted or any(model.backend != "hf" for model in weighted):
        raise ProbeError("weights is for a local model: name it as vlm=hf:ID_OR_FOLDER, and others separately.")
    if any(map(UNTRAINED.fullmatch, weights)):
        raise ProbeError("weights=untrained is for encoders. For chance, use vlm=baseline:random.")


Vlms = Annotated[tuple[ModelSpec, ...], BeforeValidator(_vlms)]


class VlmSettings(AskOptions, StageSettings):
    needs_model: ClassVar[bool] = True

    vlm: Annotated[Vlms | None, "hf:ID_OR_FOLDER, openai:MODEL or baseline:NAME, or a list"] = None
    limit: Annotated[int | None, whole(1, 10**9), "ask at most this many questions, spread evenly"] = None

    def named(self) -> tuple[ModelSpec, ...]:
        """Give each local model a row for each of `weights`."""
        models = self.vlm or ()
        all_weights = self.weights or ("",)
        if any(all_weights):
            _check_weights(models, all_weights)
        variants = []
        for model, weights in product(models, all_weights):
            variant = replace(model, weights="" if model.is_baseline else weights)
            if variant not in variants:
                variants.append(variant)
        rows = []
        for variant in labelled(variants, self.label):
            rows += [row for row in checkpoint_paths.expand(variant) if not row.is_optional]
        return tuple(rows)

    def selection(self) -> dict[str, Any]:
        """Give the settings that choose among a study's questions, by their keys. One that is not set is None."""
        return {"limit": self.limit}
