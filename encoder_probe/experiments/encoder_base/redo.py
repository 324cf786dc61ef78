"""`redo=true`. A marked encoder counts as not done, while its old result stays in the cube until the new is whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from encoder_probe.console import say
from encoder_probe.experiments.encoder_base.config import EncoderSettings
from encoder_probe.experiments.encoder_base.provenance import is_same_model
from encoder_probe.hashing import sha256
from encoder_probe.model_spec import ModelSpec
from encoder_probe.store.atomic import read_json, write_json
from encoder_probe.store.records import Record
from encoder_probe.store.result import CHECKPOINT, REDO
from encoder_probe.store.study import Study


def _asked(model: ModelSpec, settings: EncoderSettings) -> str:
    named = (model.label, model.source, model.weights, model.readout, model.metric, model.input_size)
    return repr((named, settings.per_row(), settings.precision))


def _marker(study: Study, model: ModelSpec) -> dict[str, Any]:
    return read_json(study.file(model.label, REDO)) or {}


def is_pending(study: Study, model: ModelSpec, settings: EncoderSettings) -> bool:
    """Tell whether the row's result is to be replaced. Without `redo`, only by what the redo asked for."""
    asked = _asked(model, settings)
    return study.file(model.label, REDO).exists() and (
        settings.redo or _marker(study, model).get("asked", asked) == asked
    )


def has_loaded(study: Study, model: ModelSpec, provenance: Mapping[str, Any]) -> bool:
    """Tell whether the redo had begun on this very model, whose name may since have come to mean another."""
    loaded = _marker(study, model).get("loaded")
    return loaded is not None and is_same_model(loaded, provenance)


def mark(study: Study, model: ModelSpec, settings: EncoderSettings, **notes: object) -> None:
    """Mark the row. Where it is marked already, its checkpoint is of the redo, and stays."""
    if not study.file(model.label, REDO).exists():
        study.file(model.label, CHECKPOINT).unlink(missing_ok=True)
    write_json(study.file(model.label, REDO), _marker(study, model) | {"asked": _asked(model, settings)} | notes)


def note_loaded(study: Study, model: ModelSpec, settings: EncoderSettings, provenance: Mapping[str, Any]) -> None:
    identity = {key: provenance[key] for key in ("weights_sha256", "fingerprint", "readout", "metric")}
    mark(study, model, settings, loaded=identity)


def clear(study: Study, model: ModelSpec) -> None:
    for suffix in (REDO, CHECKPOINT):
        study.file(model.label, suffix).unlink(missing_ok=True)


def mark_all(rows: Sequence[tuple[Study, ModelSpec]], settings: EncoderSettings) -> None:
    """Mark the rows, unless this very redo was interrupted: then the encoders that it has finished stay so."""
    command = sha256(repr(sorted(_asked(model, settings) for _, model in rows)))
    # An encoder that fails every time must not keep the others from being measured again.
    markers = [_marker(study, model) for study, model in rows if Record(study, model.label).state != "failed"]
    if any(marker.get("command") == command for marker in markers):
        say("Going on with the redo that was interrupted.", error=True)
        return
    for study, model in rows:
        mark(study, model, settings)
    for study, model in rows:  # only now, so that a redo is never half begun
        mark(study, model, settings, command=command)
