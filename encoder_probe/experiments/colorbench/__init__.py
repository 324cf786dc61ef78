"""`stage=colorbench`: twelve families of questions on plain colours."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.imports import deferred
from encoder_probe.settings import Many, Seed, Settings, UserPath, choice, whole
from encoder_probe.stage_settings.vlm import VlmSettings
from encoder_probe.stages.questions import BY_QUESTION, QUESTION_VARIABLES, QuestionSet
from encoder_probe.stages.vlm import VlmStage, vlm_layout
from encoder_probe.stimuli.colorbench.families import BLOCK, CHOICES, FAMILIES
from encoder_probe.store.schema import Schema, Variable, coordinate

if TYPE_CHECKING:
    from encoder_probe.experiments.colorbench import questions, scoring, section
else:
    questions, scoring, section = deferred(__name__, "questions", "scoring", "section")

BANDS = (0.005, 0.01, 0.02, 0.05)  # of ΔEOK

_BY_READING = {
    "correct": ("whether the reply is right", "1"),
    "valid": ("whether the reply is well formed", "1"),
    "delta_e_ok": ("error of an estimate", "ΔEOK"),
}
SCHEMA = Schema(
    "colorbench",
    **{name: Variable(BY_QUESTION, about, units) for name, (about, units) in _BY_READING.items()},
    **{
        f"{name}_lenient": Variable(BY_QUESTION, f"{about}, read leniently", units)
        for name, (about, units) in _BY_READING.items()
    },
    score=Variable(BY_QUESTION, "100 (1 − ΔEOK / 0.2), or 100 for a right choice"),
    tight_score=Variable(BY_QUESTION, "100 (1 − ΔEOK / 0.05)"),
    exact=Variable(BY_QUESTION, "whether all three RGB channels are right"),
    out_of_srgb=Variable(BY_QUESTION, "whether an OKLCH estimate is outside sRGB"),
    probability=Variable(BY_QUESTION, "probability of the right option among the options"),
    **{
        f"within_{band}".replace(".", "_"): Variable(BY_QUESTION, f"whether an estimate is within ΔEOK {band}")
        for band in BANDS
    },
    **{
        f"error_{place}": Variable(BY_QUESTION, f"absolute error of component {place}, in its own scale")
        for place in (1, 2, 3)
    },
    family=coordinate("question", "family of the question"),
    chance=coordinate("question", "accuracy of a guess"),
    axis=coordinate("question", "dimension in which the options differ"),
    separation=coordinate("question", "step between the options, in OKLCH"),
    condition=coordinate("question", "size, outline or surround"),
    direction=coordinate("question", "what the question asks for"),
    **QUESTION_VARIABLES,
)


class ColorBenchOptions(Settings):
    seed: Annotated[Seed, "0 gives the published colours"] = 0
    size: Annotated[int, whole(1, 100 * BLOCK), f"a multiple of {BLOCK}"] = BLOCK
    families: Annotated[Many[Annotated[str, choice(FAMILIES)]] | None, "a list; null is all twelve"] = None
    manifest: Annotated[UserPath | None, "a folder in the original format, to ask exactly its questions"] = None

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.size % BLOCK:
            raise ProbeError(
                f"colorbench.size must be a multiple of {BLOCK} to stay balanced. To ask fewer, set limit."
            )
        if self.manifest and (self.seed, self.size) != (0, BLOCK):
            raise ProbeError("colorbench.manifest fixes the questions; leave out colorbench.seed and .size.")
        return self

    @property
    def manifest_file(self) -> Path | None:
        if self.manifest and self.manifest.is_dir():
            return self.manifest / "manifest.json"
        return self.manifest


class ColorBenchSettings(VlmSettings):
    # As in the published runs.
    usual_mode = "constrained"
    usual_detail = "high"

    colorbench: ColorBenchOptions = Field(default_factory=ColorBenchOptions)

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        numeric = set(self.colorbench.families or ()) - set(CHOICES)
        if numeric and self.generation.mode == "options":
            raise ProbeError(f"generation.mode=options is for choices, and {min(numeric)} asks for numbers.")
        return self

    @property
    def families(self) -> tuple[str, ...]:
        if self.colorbench.families:
            return self.colorbench.families
        return tuple(CHOICES) if self.generation.mode == "options" else FAMILIES

    def shared(self) -> dict[str, Any]:
        path = self.colorbench.manifest_file
        if not path:
            return self.colorbench.model_dump(exclude={"families"})
        from encoder_probe.stimuli.colorbench.manifest import fingerprint, read_entries

        entries = read_entries(path)
        if not set(self.families) & {entry["family"] for entry in entries}:
            raise ProbeError(f"{path} has no question in colorbench.families.")
        return {"seed": None, "size": len(entries), "manifest": fingerprint(entries)}

    def selection(self) -> dict[str, Any]:
        return super().selection() | {"colorbench.families": self.colorbench.families}


STAGE = VlmStage(
    "colorbench",
    ColorBenchSettings,
    SCHEMA,
    vlm_layout("colorbench", questions="colorbench-questions"),
    QuestionSet(
        write=questions.write,
        matches=questions.matches,
        read=questions.read,
        select=questions.select,
        describe=questions.describe,
        grade=questions.grade_answers,
    ),
    baselines={"random": questions.guess, "always_a": lambda _: '{"choice": "A"}', "oracle": questions.oracle},
    title="ColorBench",
    purpose="can a VLM compare and estimate plain colours?",
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
)
