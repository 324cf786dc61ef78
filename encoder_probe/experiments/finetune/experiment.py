"""`stage=finetune`: ask the base model the held-out questions, train, and ask the adapter the same."""

import importlib.util
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.plates.experiment import PlateAskingStage
from encoder_probe.models.vlm import ask, hf_model
from encoder_probe.models.vlm.replies import read_replies, replies_file
from encoder_probe.runner.task import Monitor
from encoder_probe.stimuli.question import Question
from encoder_probe.store.study import Study, slug
from encoder_probe.training.recipe import Recipe

if TYPE_CHECKING:
    import xarray as xr

TUNED = " + LoRA"  # follows the base model's label in the cube
CHECKPOINT = ".checkpoint.pt"


def adapter_folder(study: Study, label: str) -> Path:
    return study.out / "adapters" / slug(label)


class FinetuneStage(PlateAskingStage):
    name = "finetune"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.recipe = Recipe.checked(settings["finetune"])
        for label in self.labels:
            if not label.startswith("hf:") or (Path(label[3:]) / "adapter_config.json").exists():
                raise ProbeError(f"Only an hf: base model can be fine-tuned, not {label}.")
        if importlib.util.find_spec("peft") is None:
            raise ProbeError("stage=finetune needs an extra: pip install '.[finetune]'")
        Study(self.study.out, "plates").check(self.plate_set)

    def shared_settings(self) -> dict[str, Any]:
        plates = {f"plates.{key}": value for key, value in self.plate_set.items()}
        return plates | {f"finetune.{key}": value for key, value in asdict(self.recipe).items()}

    def write_questions(self, folder: Path) -> None:
        Study(self.study.out, "plates").pin(self.plate_set)  # the two stages share one set of plates
        super().write_questions(folder)

    def select(self, questions: list[Question]) -> list[Question]:
        training, held_out = self.recipe.divide(questions)
        if not training or not held_out:
            raise ProbeError("There are too few plates to split. Raise plates.size, in another out.")
        return super().select(held_out)

    def is_done(self, label: str) -> bool:
        tuned = read_replies(replies_file(self.study, label + TUNED))
        return super().is_done(label) and all(question.id in tuned for question in self._questions())

    def run(self, label: str, monitor: Monitor) -> None:
        super().run(label, monitor)
        adapter = adapter_folder(self.study, label)
        if not adapter.exists():
            self._train(label, adapter, monitor)
        path = replies_file(self.study, label + TUNED)
        ask.ask_missing(f"hf:{adapter}", self._questions(), path, self.options, {}, monitor, saved_as=label + TUNED)

    def _train(self, label: str, adapter: Path, monitor: Monitor) -> None:
        from encoder_probe.training.trainer import Trainer

        chat, checkpoint = hf_model.load(label[3:], self.options), self.study.file(label, CHECKPOINT)
        before = read_replies(replies_file(self.study, label))
        ask.check_unchanged(label, before, "identity", {"revision": chat.revision, "precision": chat.precision})
        trainer = Trainer(chat, self.recipe.divide(self.read_questions(self.study))[0], self.recipe)
        monitor.note(f"training for {trainer.steps} steps")
        trainer.train(checkpoint, monitor)
        trainer.save_adapter(adapter, label[3:], self.options.processor)
        checkpoint.unlink(missing_ok=True)

    @classmethod
    def has_result(cls, study: Study, label: str) -> bool:
        before, after = (read_replies(replies_file(study, name)) for name in (label, label + TUNED))
        return super().has_result(study, label) and before.keys() <= after.keys()

    @classmethod
    def annotate(cls, study: Study, cube: "xr.Dataset") -> "xr.Dataset":
        from encoder_probe.store.cubes import column

        bases = [model.removesuffix(TUNED) if model.endswith(TUNED) else "" for model in cube.model.values]
        adapters = [base and adapter_folder(study, base).relative_to(study.out).as_posix() for base in bases]
        return (
            super()
            .annotate(study, cube)
            .assign_coords(tuned_from=("model", column(bases)), adapter=("model", column(adapters)))
        )

    @classmethod
    def print_summary(cls, cube: "xr.Dataset") -> None:
        super().print_summary(cube)
        for adapter in filter(None, cube.adapter.values):
            say(f"Adapter, within out: {adapter}")
