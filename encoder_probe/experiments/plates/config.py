"""The settings of `stage=plates`, and those that `stage=finetune` shares with it."""

import os
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.vlm_base.config import VlmSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.options import (
    OPENAI_KEY,
    OPENAI_URL,
    AskOptions,
    GenerationOptions,
    KeyVariable,
    ServerOptions,
    parse_vlm,
)
from encoder_probe.settings import Many, Seed, Settings, UserPath, choice, whole
from encoder_probe.stimuli.plates.vocabulary import COUNTS, DEFAULT_SIZE

MAX_REPEATS = 10
_LOCAL_JUDGE_TOKENS = 6


class PlateOptions(Settings):
    seed: Seed = 0
    size: Annotated[int, whole(1, 100_000), "a smaller set keeps the proportions"] = DEFAULT_SIZE
    categories: Annotated[
        Many[Annotated[str, choice(COUNTS)]] | None, f"a list of {', '.join(COUNTS)}; null is all"
    ] = None
    tasks: Annotated[
        Many[Annotated[str, choice(("cvte", "cvth"))]] | None, "CVTE (category given), CVTH (no hint); null is both"
    ] = None
    repeats: Annotated[int, whole(1, MAX_REPEATS), "the paper averages 3"] = 1
    sheet: Annotated[UserPath | None, "write a rating sheet to this CSV"] = None
    ratings: Annotated[Many[UserPath] | None, "take in these filled sheets, one for each rater"] = None
    benchmarks: Annotated[UserPath | None, "a table of other benchmarks' scores, to correlate with"] = None

    @property
    def plate_set(self) -> dict[str, int]:
        return {"seed": self.seed, "size": self.size}


class JudgeOptions(ServerOptions):
    key_env: Annotated[KeyVariable, "the variable with the key for judge.base_url, which otherwise gets none"] = None
    model: Annotated[
        ModelSpec | None,
        BeforeValidator(lambda text: parse_vlm(text, "judge.model") if text else None),
        "an LLM judge beside the deterministic one: hf:ID_OR_FOLDER or openai:MODEL",
    ] = None


class _JudgeGeneration(GenerationOptions):
    insists_on_temperature = False


class PlateQuestionSettings(VlmSettings):
    plates: PlateOptions = Field(default_factory=PlateOptions)

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.generation.mode not in ("auto", "text"):
            raise ProbeError(
                f"The plates are named in free text, so generation.mode={self.generation.mode} is not for them."
            )
        return self

    def selection(self) -> dict[str, Any]:
        chosen = self.plates.model_dump(include={"categories", "tasks", "repeats"}, exclude_defaults=True)
        return super().selection() | {f"plates.{key}": value for key, value in chosen.items()}


class PlatesSettings(PlateQuestionSettings):
    experiment = "encoder_probe.experiments.plates.experiment:PlatesExperiment"

    judge: JudgeOptions = Field(default_factory=JudgeOptions)

    def why_no_effect(self, key: str) -> str:
        is_for_a_judge = key.startswith("judge.") and key != "judge.model"
        return f"{key} needs judge.model." if is_for_a_judge and not self.judge.model else ""

    def shared(self) -> dict[str, Any]:
        return self.plates.plate_set

    @model_validator(mode="after")
    def _check_judges_key(self) -> Self:
        if not self.judge.base_url and self.judge.key_env not in (None, self.api.key_env):
            raise ProbeError("judge.key_env needs judge.base_url, the server that this key is for.")
        return self

    def selection(self) -> dict[str, Any]:
        if not (judge := self.judge.model):
            return super().selection()
        url = self.judging(judge).affecting(judge).get("api.base_url")
        return super().selection() | {"judge.model": judge.label, "judge.base_url": url}

    def _judges_key(self) -> str | None:
        """Name the variable whose key was given for the judge's server, if one was."""
        url = self.judge.base_url
        if self.judge.key_env or url in (None, self.api.base_url):
            return self.judge.key_env or self.api.key_env
        is_for_openai = self.api.key_env != OPENAI_KEY and not os.environ.get("OPENAI_BASE_URL")
        return OPENAI_KEY if url == OPENAI_URL and is_for_openai else None

    def judging(self, judge: ModelSpec) -> AskOptions:
        """The judge has its own prices, and may have its own server. It shares the rest."""
        own = self.judge.model_dump(exclude={"model"}) | {"key_env": self._judges_key()}
        own |= {"base_url": self.judge.base_url or self.api.base_url, "extra_body": {}, "detail": "auto"}
        generation = _JudgeGeneration(temperature=0, max_tokens=_LOCAL_JUDGE_TOKENS if judge.backend == "hf" else None)
        api = self.api.model_copy(update=own)
        return self.model_copy(update={"api": api, "generation": generation, "processor": {}, "precision": "auto"})
