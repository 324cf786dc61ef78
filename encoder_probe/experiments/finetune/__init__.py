"""`stage=finetune`: ask the base model the held-out plates, train an adapter, and ask it the same."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import Field

from encoder_probe.experiments.plates import BASELINES, PLATE_VARIABLES, PLATES, PLATES_FOLDER, PlateQuestionSettings
from encoder_probe.imports import deferred
from encoder_probe.stages.questions import FollowUp
from encoder_probe.stages.vlm import VlmStage, vlm_layout
from encoder_probe.store.schema import Schema, coordinate
from encoder_probe.training.recipe import Recipe

if TYPE_CHECKING:
    from encoder_probe.experiments.finetune import section, tuning
    from encoder_probe.experiments.plates import questions, scoring
else:
    section, tuning = deferred(__name__, "section", "tuning")
    questions, scoring = deferred("encoder_probe.experiments.plates", "questions", "scoring")

TUNED = " + LoRA"  # follows the base model's label in the cube


class FinetuneSettings(PlateQuestionSettings):
    unused_settings = ("plates.sheet", "plates.ratings", "plates.benchmarks", "api.")

    finetune: Recipe = Field(default_factory=Recipe)

    def shared(self) -> dict[str, Any]:
        plates = {f"plates.{key}": value for key, value in self.plates.plate_set.items()}
        return plates | {f"finetune.{key}": value for key, value in self.finetune}


SCHEMA = Schema(
    "finetune",
    **PLATE_VARIABLES,
    tuned_from=coordinate("model", "base model of a fine-tuned row"),
    adapter=coordinate("model", "folder of its adapter"),
)

STAGE = VlmStage(
    "finetune",
    FinetuneSettings,
    SCHEMA,
    vlm_layout(
        "finetune",
        folders=("adapters",),
        questions=PLATES_FOLDER,
        companion=TUNED,
        is_drawn_on_demand=True,
        merge_shared=questions.check_same_plates,
    ),
    replace(
        PLATES,
        write=tuning.write,
        select=tuning.held_out,
        follow_up=FollowUp(tuning.is_left, tuning.train_and_ask, tuning.draw_training_plates),
        describe_row=tuning.describe_row,
    ),
    baselines=BASELINES,
    title="Fine-tuning",
    purpose="does LoRA teach a VLM to read them?",
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
    check_more=tuning.check,
)
