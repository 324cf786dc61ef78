"""`redo=true`. A marked encoder counts as not done, while its old result stays in the cube until the new is whole."""

from collections.abc import Sequence

from encoder_probe.console import say
from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.model_spec import ModelSpec
from encoder_probe.store.records import Record
from encoder_probe.store.result import CHECKPOINT, REDO
from encoder_probe.store.study import Study


def mark(study: Study, model: ModelSpec) -> None:
    """Where it is marked already, its checkpoint is of the redo, and stays."""
    if not study.file(model.label, REDO).exists():
        study.file(model.label, CHECKPOINT).unlink(missing_ok=True)
        study.file(model.label, REDO).touch()


def mark_all(rows: Sequence[tuple[Study, ModelSpec]], settings: EncoderSettings) -> None:
    """Unless this very redo was interrupted: then the encoders that it has finished stay so."""
    labels = sorted(model.label for _, model in rows)
    command = repr((labels, settings.per_row(), settings.precision, settings.input_size))
    # An encoder that fails every time must not keep the others from being measured again.
    markers = [study.file(model.label, REDO) for study, model in rows if Record(study, model.label).state != "failed"]
    if any(marker.exists() and marker.read_bytes() == command.encode() for marker in markers):
        say("Going on with the redo that was interrupted.", error=True)
        return
    for study, model in rows:
        mark(study, model)
    for study, model in rows:  # only now, so that a redo is never half begun
        study.file(model.label, REDO).write_bytes(command.encode())
