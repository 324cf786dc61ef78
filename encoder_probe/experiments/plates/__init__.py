"""`stage=plates`: figures hidden in coloured dots, with an LLM judge, people's ratings and other benchmarks."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.imports import deferred
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm.options import (
    OPENAI_KEY,
    OPENAI_URL,
    AskOptions,
    GenerationOptions,
    KeyVariable,
    ServerOptions,
    parse_vlm,
    usual_key,
)
from encoder_probe.settings import Many, Seed, Settings, UserPath, choice, whole
from encoder_probe.stage_settings.vlm import VlmSettings
from encoder_probe.stages.questions import BY_QUESTION, QUESTION_VARIABLES, FollowUp, QuestionSet
from encoder_probe.stages.vlm import VlmStage, vlm_layout
from encoder_probe.stimuli.plates.vocabulary import COUNTS, DEFAULT_SIZE
from encoder_probe.store.schema import Schema, Variable, coordinate

if TYPE_CHECKING:
    from encoder_probe.experiments.plates import extras, llm_judge, questions, scoring, section
else:
    extras, llm_judge, questions = deferred(__name__, "extras", "llm_judge", "questions")
    scoring, section = deferred(__name__, "scoring", "section")

MAX_REPEATS = 10
ERRORS = ("wrong_category", "unidentifiable", "complete", "partial", "stock")  # the kinds that the judge tells apart
# Names within `out`.
PLATES_FOLDER = "plates-questions"
BENCHMARKS_FILE = "plates-benchmarks.json"
_LOCAL_JUDGE_TOKENS = 6

PLATE_VARIABLES = {
    "correct": Variable(BY_QUESTION, "whether the deterministic judge finds the reply right"),
    "valid": Variable(BY_QUESTION, "whether the reply names anything"),
    "meteor": Variable(BY_QUESTION, "METEOR against the model answer"),
    **{
        f"error_{name}": Variable(BY_QUESTION, f"whether the kind of error is: {name.replace('_', ' ')}")
        for name in ERRORS
    },
    "category": coordinate("question", "kind of figure"),
    "task": coordinate("question", "CVTE names the category, and CVTH does not"),
    "repeat": coordinate("question", "number of the repetition"),
    "axis": coordinate("question", "hue, confusion line or control"),
    "palette": coordinate("question", "colours of the plate"),
    "contrast": coordinate("question", "difference between figure and ground", "ΔE00"),
    "correct_llm": Variable(BY_QUESTION, "whether the LLM judge finds the reply right"),
    "correct_human": Variable(BY_QUESTION, "whether most raters find the reply right"),
    "raters": Variable(BY_QUESTION, "raters of the reply"),
    "raters_saying_correct": Variable(BY_QUESTION, "raters who find the reply right"),
    "rater_agreement": Variable(BY_QUESTION, "share of the pairs of raters who agree"),
    "judge": coordinate("model", "name of the LLM judge"),
    **QUESTION_VARIABLES,
}
SCHEMA = Schema("plates", **PLATE_VARIABLES)

# `stage=finetune` uses these too.
BASELINES = {"random": questions.guess, "always_a": lambda _: "A", "oracle": questions.oracle}
PLATES: QuestionSet[Any] = QuestionSet(
    write=questions.write,
    matches=questions.matches,
    read=questions.read,
    select=questions.select,
    describe=questions.describe,
    grade=questions.grade,
    draw=questions.draw,
    hash_of=questions.hash_of,
    attributes=questions.attributes,
)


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
    needs_model = False  # without one, a command only makes the plates and takes in the user's files

    judge: JudgeOptions = Field(default_factory=JudgeOptions)

    def why_no_effect(self, key: str) -> str:
        is_for_a_judge = key.startswith("judge.") and key != "judge.model"
        return f"{key} needs judge.model." if is_for_a_judge and not self.judge.model else ""

    def shared(self) -> dict[str, Any]:
        return self.plates.plate_set

    def uses_gpu(self, model: ModelSpec) -> bool:
        if super().uses_gpu(model):
            return True
        return self.judge.model is not None and super().uses_gpu(self.judge.model)

    @model_validator(mode="after")
    def _check_judges_key(self) -> Self:
        if not self.judge.base_url and self.judge.key_env not in (None, "auto", self.api.key_env):
            raise ProbeError("judge.key_env needs judge.base_url, the server that this key is for.")
        return self

    def selection(self) -> dict[str, Any]:
        judge = self.judge.model
        if not judge:
            return super().selection()
        url = self.judging(judge).affecting(judge).get("api.base_url")
        return super().selection() | {"judge.model": judge.label, "judge.base_url": url}

    def _judges_key(self) -> str | None:
        """Name the variable whose key was given for the judge's server, if one was."""
        url = self.judge.base_url
        if self.judge.key_env == "auto":
            return usual_key(url or self.api.base_url)
        if self.judge.key_env or url in (None, self.api.base_url):
            return self.judge.key_env or self.api.key_env
        is_key_for_another_server = self.api.key_env == OPENAI_KEY or os.environ.get("OPENAI_BASE_URL")
        if url == OPENAI_URL and not is_key_for_another_server:
            return OPENAI_KEY
        return None

    def judging(self, judge: ModelSpec) -> AskOptions:
        """Give the judge's options. The judge has its own prices, and may have its own server. It shares the rest."""
        server = self.judge.model_dump(exclude={"model"})
        server["key_env"] = self._judges_key()
        server["base_url"] = self.judge.base_url or self.api.base_url
        api = self.api.model_copy(update=server | {"extra_body": {}, "detail": "auto"})
        max_tokens = _LOCAL_JUDGE_TOKENS if judge.backend == "hf" else None
        generation = _JudgeGeneration(temperature=0, max_tokens=max_tokens)
        return self.model_copy(update={"api": api, "generation": generation, "processor": {}, "precision": "auto"})


STAGE = VlmStage(
    "plates",
    PlatesSettings,
    SCHEMA,
    vlm_layout(
        "plates",
        "judgements",
        questions=PLATES_FOLDER,
        shared=("plates-ratings", BENCHMARKS_FILE),
        is_drawn_on_demand=True,
        merge_shared=extras.merge_shared,
    ),
    replace(
        PLATES,
        grade=extras.grade,
        trained_on=extras.trained_on,
        follow_up=FollowUp(llm_judge.is_left, llm_judge.run),
        describe_row=llm_judge.describe_row,
        lost_variables=extras.lost_variables,
    ),
    baselines=BASELINES,
    title="Colour vision plates",
    purpose="can a VLM read colour vision plates?",
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
    check_more=extras.check,
    take_in=extras.take_in,
    conclude=extras.write_sheet,
)
