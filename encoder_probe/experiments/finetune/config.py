"""The settings of `stage=finetune`."""

from typing import Any

from pydantic import Field

from encoder_probe.experiments.plates.config import PlateQuestionSettings
from encoder_probe.training.recipe import Recipe


class FinetuneSettings(PlateQuestionSettings):
    experiment = "encoder_probe.experiments.finetune.experiment:FinetuneExperiment"
    passed_over = ("plates.sheet", "plates.ratings", "plates.benchmarks", "api.")

    finetune: Recipe = Field(default_factory=Recipe)

    def shared(self) -> dict[str, Any]:
        plates = {f"plates.{key}": value for key, value in self.plates.plate_set.items()}
        return plates | {f"finetune.{key}": value for key, value in self.finetune}
