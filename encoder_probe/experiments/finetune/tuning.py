"""Splits the plates, trains a row's adapter on one part, and asks it the other."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.finetune import TUNED, FinetuneSettings
from encoder_probe.experiments.plates import questions
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.vlm import hf_files
from encoder_probe.models.vlm.asker import Asker
from encoder_probe.models.weights.hf_folders import training_notes
from encoder_probe.monitor import Monitor
from encoder_probe.stages.vlm import VlmJob
from encoder_probe.stimuli.question import Question
from encoder_probe.store.files import holds_something
from encoder_probe.store.replies import Wanted, replies_file, replies_of
from encoder_probe.store.study import Store, slug

_CHECKPOINT = ".checkpoint.pt"


def _adapter_folder(store: Store, label: str) -> Path:
    return store.out / "adapters" / slug(label)


def check(store: Store, settings: FinetuneSettings) -> None:
    Store(store.out, "plates").check(settings.plates.plate_set)
    for model in settings.named():
        if model.backend != "hf" or hf_files.adapter_folders(model):
            raise ProbeError(f"Only an hf: base model can be fine-tuned, not {model.label}.")
        # An adapter of another seed's split has been trained on the plates that this one holds out.
        recipe = training_notes(_adapter_folder(store, model.label))
        if any(recipe.get(key, value) != value for key, value in settings.finetune):
            raise ProbeError(f"{store.out} has an adapter for {model.label} from another recipe. Choose another out.")


def write(folder: Path, settings: FinetuneSettings) -> None:
    Store(settings.out, "plates").pin(settings.plates.plate_set)  # the two stages share one set of plates
    questions.write(folder, settings)


def held_out(all_questions: list[Question], settings: FinetuneSettings) -> list[Question]:
    training, rest = settings.finetune.divide(all_questions)
    if not training or not rest:
        raise ProbeError("There are too few plates to split. Raise plates.size, in another out.")
    return questions.select(rest, settings)


def _training_questions(job: VlmJob[FinetuneSettings]) -> Sequence[Question]:
    """Give the questions to train on, with their plates drawn."""
    training, _ = job.settings.finetune.divide(questions.read(job.store.questions))
    return questions.draw(job.store, training)


def draw_training_plates(job: VlmJob[FinetuneSettings]) -> None:
    _training_questions(job)


def is_left(store: Store, label: str, wanted: Wanted) -> bool:
    """Tell whether the tuned model has questions left to answer."""
    replies = replies_of(store, label + TUNED)
    return any(question_id not in replies for question_id in wanted.ids or ())


def _train(job: VlmJob[FinetuneSettings], adapter: Path, monitor: Monitor) -> None:
    from encoder_probe.training.trainer import Trainer

    chat = job.asker.load(needs_images=True)
    job.asker.check_identity(**chat.identity)
    trainer = Trainer(chat, _training_questions(job), job.settings.finetune)
    monitor.note(f"training for {trainer.steps} steps")
    checkpoint = job.store.file(job.model.label, _CHECKPOINT)
    trainer.train(checkpoint, monitor)
    notes: dict[str, object] = {"processor": job.settings.processor, "plates_seed": job.settings.plates.seed}
    if job.model.weights:
        notes["base_weights"] = str(Path(job.model.weights).expanduser().absolute())
    trainer.save_adapter(adapter, job.model.name, notes)
    checkpoint.unlink(missing_ok=True)


def train_and_ask(job: VlmJob[FinetuneSettings], asked: Sequence[Question], monitor: Monitor) -> None:
    adapter = _adapter_folder(job.store, job.model.label)
    if not holds_something(adapter):
        _train(job, adapter, monitor)
    base_options = job.asker.options  # so that the tuned model runs in the same arithmetic
    job.release_asker()  # and with it the model that was trained, before the adapter is loaded
    tuned = ModelSpec(job.model.source + TUNED, "hf", str(adapter), given_label=job.model.label + TUNED)
    asker = Asker(tuned, base_options, replies_file(job.store, tuned.label), hashes=job.store.hashes)
    asker.ask(asked, monitor.progress)


def describe_row(store: Store, label: str) -> dict[str, Any]:
    base = label.removesuffix(TUNED)
    if base == label:
        return {"tuned_from": "", "adapter": ""}
    return {"tuned_from": base, "adapter": f"adapters/{slug(base)}"}
