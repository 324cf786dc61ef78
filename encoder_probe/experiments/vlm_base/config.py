"""The settings of every experiment on VLMs."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.options import BASELINE_NAMES, AskOptions, parse_vlm
from encoder_probe.settings import as_list, whole
from encoder_probe.stage.config import StageSettings


def _vlms(value: object) -> list[ModelSpec]:
    group = [f"baseline:{name}" for name in BASELINE_NAMES]
    return list(
        dict.fromkeys(parse_vlm(text) for item in as_list(value) for text in (group if item == "baselines" else [item]))
    )


Vlms = Annotated[tuple[ModelSpec, ...], BeforeValidator(_vlms)]


class VlmSettings(AskOptions, StageSettings):
    vlm: Annotated[Vlms | None, "hf:ID_OR_FOLDER, openai:MODEL or baseline:NAME, or a list"] = None
    limit: Annotated[int | None, whole(1, 10**9), "ask at most this many questions, spread evenly"] = None

    def selection(self) -> dict[str, Any]:
        """Those that choose among a study's questions, by their keys. None is unset."""
        return {"limit": self.limit}
