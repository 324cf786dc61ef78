"""Decides what happens to a row. Nothing here reads or writes a file."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from encoder_probe.errors import ModelChanged, ProbeError
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import OWN_MODULE_READOUT, OWN_MODULE_SIZE, PLAIN
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.store import fingerprint
from encoder_probe.store.results import Provenance, RedoMark, Result

_WAYS_OUT = "Add redo=true to measure it again, or choose another out."
_SAME_MODEL = "already measured, and the same model"
_SAME_WEIGHTS = "already measured, with the same weights. If its code has changed since, add redo=true."
_STARTING_AGAIN = "starting again: another model, device, library or arithmetic may have made its checkpoint"


class Step(Enum):
    SKIP = "the row is done"
    VERIFY = "the row is finished, and its model must be loaded to see that it has not changed"
    RESUME = "part of the row is saved"
    START = "nothing that is saved can be used"
    REFUSE = "the row was made with other settings, or of another model"


@dataclass(frozen=True)
class Plan:
    step: Step
    why: str = ""  # for the user
    error: type[ProbeError] = ProbeError  # for REFUSE

    def checked(self) -> "Plan":
        """Raise a refusal, and return any other plan."""
        if self.step is Step.REFUSE:
            raise self.error(self.why)
        return self

    @property
    def is_finished(self) -> bool:
        return self.step in (Step.SKIP, Step.VERIFY)


class Match(Enum):
    """How a loaded model compares with the one that made a stored result."""

    SAME = "the same model"
    SAME_WEIGHTS = "the same weights, and what is stored cannot tell whether the code is the same"
    CHANGED = "other weights or code"


@dataclass(frozen=True)
class StoredRow:
    """What a study has of an encoder."""

    result: Result | None = None
    checkpoint: Result | None = None
    mark: RedoMark | None = None
    is_pinned: bool = False  # whether the name is sure to mean the model that `result` is of


def request_text(model: ModelSpec, settings: EncoderSettings) -> str:
    """Spell out what is asked of a row, for its redo mark."""
    named = (model.label, model.source, model.weights, model.readout, model.metric, model.input_size)
    return repr((named, settings.per_row(), settings.precision))


def _has_precision(stored: Provenance, precision: str) -> bool:
    """Tell whether a stored row satisfies this setting. `auto` takes any that is fp32 or guarded to be near it."""
    if precision == "auto" and stored.precision not in PLAIN:
        return True
    return precision in (stored.precision, stored.precision_setting)


def _conflict(stored: Provenance, model: ModelSpec, settings: EncoderSettings) -> str:
    """Describe the first setting in which a stored row differs from the request, if any does."""
    stored_model = stored.spec(model.label)  # may be another one, under a label that the user gave
    for field, key in (("source", "encoder"), ("weights", "weights"), ("readout", "readout"), ("metric", "metric")):
        before = getattr(stored_model, field)
        now = getattr(model, field)
        if before != now:
            return f"{key}={before or 'default'}, not {now or 'default'}"
    if model.is_baseline:
        return ""

    stored_settings = stored.to_json() | settings.stored_per_row(stored)
    wanted = {key: value for key, value in settings.per_row().items() if value != "auto"}
    default_size = OWN_MODULE_SIZE if stored.readout == OWN_MODULE_READOUT else stored.input_size
    wanted["input_size"] = registry.input_size(model) or default_size
    if not _has_precision(stored, settings.precision):
        wanted["precision"] = settings.precision
    for key, value in wanted.items():
        if stored_settings[key] != value:
            return f"{key}={stored_settings[key]}, not {value}"
    return ""


def compare_models(stored: Provenance, loaded: Provenance, model: ModelSpec) -> Match:
    if stored.weights_sha256 != loaded.weights_sha256 or stored.has_other_source(loaded):
        return Match.CHANGED
    if stored.fingerprint:
        on_one_device = loaded.device == stored.device
        is_same = fingerprint.same(loaded.fingerprint, stored.fingerprint, on_one_device=on_one_device)
        if is_same is None:  # the devices may explain the difference
            return Match.SAME_WEIGHTS
        return Match.SAME if is_same else Match.CHANGED
    return Match.SAME_WEIGHTS if model.backend in registry.USERS_OWN else Match.SAME


def _made_with(provenance: Provenance) -> tuple[str, str, bool]:
    """Give what must stay the same for a checkpoint to be resumed.

    Our own version and the GPU's name are left out, so that a later release or another node can go on.
    """
    kind_of_device = provenance.device.partition(" ")[0]
    libraries = provenance.versions.partition(", ")[2]
    return kind_of_device, libraries, provenance.precision in PLAIN


def _refuse_another_model(stored: Provenance, loaded: Provenance, model: ModelSpec, out: Path) -> Plan:
    """Refuse a model that is not the stored one. `ModelChanged` also marks the row as outdated."""
    if stored.input_size != loaded.input_size:
        sizes = f"input_size={stored.input_size}, not {loaded.input_size}"
        return Plan(Step.REFUSE, f"{out} has it with {sizes}. {_WAYS_OUT}")
    if model.module is not None:
        return Plan(Step.REFUSE, f"{out} has another model as {model.label}. Give a new label, or redo=True.")
    return Plan(Step.REFUSE, f"Its weights or code have changed since {out} measured it. {_WAYS_OUT}", ModelChanged)


def _redo_mark(row: StoredRow, model: ModelSpec, settings: EncoderSettings) -> RedoMark | None:
    """Give the row's redo mark, unless a redo with other settings left it."""
    if row.mark is None:
        return None
    is_for_this_request = row.mark.asked in ("", request_text(model, settings))
    return row.mark if settings.redo or is_for_this_request else None


def _plan_from_store(row: StoredRow, model: ModelSpec, settings: EncoderSettings, mark: RedoMark | None) -> Plan:
    finished = None if mark else row.result
    work = finished or row.checkpoint
    if work is None:
        return Plan(Step.START)
    if conflict := _conflict(work.provenance, model, settings):
        if settings.redo:
            return Plan(Step.START)
        return Plan(Step.REFUSE, f"{settings.out} has {model.label} with {conflict}. {_WAYS_OUT}")
    if settings.redo and settings.array_task is not None and not mark:
        return Plan(Step.START)  # an array task has had no earlier step that would mark its row
    if finished:
        return Plan(Step.SKIP if row.is_pinned else Step.VERIFY)
    return Plan(Step.RESUME)


def plan(row: StoredRow, model: ModelSpec, settings: EncoderSettings) -> Plan:
    """Decide from what is stored, without loading the model."""
    return _plan_from_store(row, model, settings, _redo_mark(row, model, settings))


def confirm(row: StoredRow, model: ModelSpec, settings: EncoderSettings, loaded: Provenance) -> Plan:
    """Hold the stored row against the model, now that it is loaded. The step is never VERIFY."""
    mark = _redo_mark(row, model, settings)
    planned = _plan_from_store(row, model, settings, mark)
    if planned.step is Step.REFUSE:
        return planned

    work = None
    match = None
    if planned.step is not Step.START:
        work = row.result if planned.is_finished else row.checkpoint
    if work:
        match = compare_models(work.provenance, loaded, model)

    if settings.redo:
        if not mark and match is not Match.SAME:  # otherwise this redo has begun the row, or finished it
            return Plan(Step.START)
    elif work and match is Match.CHANGED:
        return _refuse_another_model(work.provenance, loaded, model, settings.out)
    elif mark and row.result:  # only the stored model, or the one that the redo began on, may go on with it
        has_begun = mark.loaded is not None and mark.loaded.may_be_same_model(loaded)
        if not has_begun and compare_models(row.result.provenance, loaded, model) is Match.CHANGED:
            return _refuse_another_model(row.result.provenance, loaded, model, settings.out)

    if planned.is_finished:
        return Plan(Step.SKIP, _SAME_MODEL if match is Match.SAME else _SAME_WEIGHTS)
    if work is None:
        return Plan(Step.START)
    if match is Match.SAME and work.arrays and _made_with(work.provenance) == _made_with(loaded):
        return Plan(Step.RESUME, "resuming")
    return Plan(Step.START, _STARTING_AGAIN)
