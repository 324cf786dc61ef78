"""`stage=finetune`: ask the base model the held-out questions, train, and ask the adapter the same."""

from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.finetune.config import FinetuneSettings
from encoder_probe.experiments.plates.asking import PlateQuestionExperiment
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.hf_folders import training_notes
from encoder_probe.models.vlm import hf_files
from encoder_probe.models.vlm.asker import Asker
from encoder_probe.stage.monitor import Monitor
from encoder_probe.stimuli.question import Question
from encoder_probe.store.ownership import holds_something
from encoder_probe.store.replies import replies_file
from encoder_probe.store.study import Study, slug

TUNED = " + LoRA"  # follows the base model's label in the cube
CHECKPOINT = ".checkpoint.pt"


def adapter_folder(study: Study, label: str) -> Path:
    return study.out / "adapters" / slug(label)


class FinetuneExperiment(PlateQuestionExperiment):
    settings: FinetuneSettings

    def check(self) -> None:
        Study(self.study.out, "plates").check(self.settings.plates.plate_set)
        super().check()
        for model in self.models:
            if model.backend != "hf" or hf_files.adapter_folders(model):
                raise ProbeError(f"Only an hf: base model can be fine-tuned, not {model.label}.")
            # An adapter of another seed's split has been trained on the plates that this one holds out.
            trained = training_notes(adapter_folder(self.study, model.label))
            if any(trained.get(key, value) != value for key, value in self.settings.finetune):
                raise ProbeError(
                    f"{self.study.out} has an adapter for {model.label} from another recipe. Choose another out."
                )

    def write_questions(self, folder: Path) -> None:
        Study(self.study.out, "plates").pin(self.settings.plates.plate_set)  # the two stages share one set of plates
        super().write_questions(folder)

    def select(self, questions: list[Question]) -> list[Question]:
        training, held_out = self.settings.finetune.divide(questions)
        if not training or not held_out:
            raise ProbeError("There are too few plates to split. Raise plates.size, in another out.")
        return super().select(held_out)

    def _training(self) -> list[Question]:
        return self.drawn(self.settings.finetune.divide(self.read_questions())[0])

    def prepare(self) -> None:
        super().prepare()
        self._training()  # drawn now, and not in a job that holds a GPU

    def is_complete(self, label: str, ids: list[str], selection: dict[str, Any]) -> bool:
        return super().is_complete(label, ids, selection) and super().is_complete(label + TUNED, ids, selection)

    def run(self, model: ModelSpec, monitor: Monitor) -> None:
        super().run(model, monitor)
        adapter = adapter_folder(self.study, model.label)
        if not holds_something(adapter):
            self._train(model, adapter, monitor)
        tuned = ModelSpec(model.source + TUNED, "hf", str(adapter), given_label=model.label + TUNED)
        path = replies_file(self.study, tuned.label)
        as_the_base = self.asker(model).options  # in the same arithmetic
        Asker(tuned, as_the_base, path, hashes=self.study.hashes).ask(self.questions(), monitor.progress)

    def _train(self, model: ModelSpec, adapter: Path, monitor: Monitor) -> None:
        from encoder_probe.training.trainer import Trainer

        asker, recipe = self.asker(model), self.settings.finetune
        chat = asker.load(needs_images=True)
        asker.check_identity(**chat.identity)
        trainer = Trainer(chat, self._training(), recipe)
        monitor.note(f"training for {trainer.steps} steps")
        checkpoint = self.study.file(model.label, CHECKPOINT)
        trainer.train(checkpoint, monitor)
        notes: dict[str, object] = {"processor": self.settings.processor, "plates_seed": self.settings.plates.seed}
        notes |= {"base_weights": str(Path(model.weights).expanduser().absolute())} if model.weights else {}
        trainer.save_adapter(adapter, model.name, notes)
        checkpoint.unlink(missing_ok=True)

    def rows_of(self, label: str) -> list[str]:
        return [label, label + TUNED]

    def own_files(self) -> list[str]:
        return [*super().own_files(), "adapters"]

    def files(self, label: str) -> list[Path]:
        return super().files(label) + list(filter(holds_something, [adapter_folder(self.study, label)]))

    def describe_row(self, label: str) -> str:
        return super().describe_row(label) + " and its adapter" * holds_something(adapter_folder(self.study, label))

    def describe_model(self, label: str) -> dict[str, Any]:
        base = label.removesuffix(TUNED) if label.endswith(TUNED) else ""
        return {"tuned_from": base, "adapter": base and f"adapters/{slug(base)}"}
