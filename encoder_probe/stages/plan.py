"""Decides what happens to a row. Nothing here reads or writes a file."""

from collections.abc import Sequence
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
_WEIGHTS_ONLY = "already measured, with the same weights. If its code has changed since, add redo=true."
_AGAIN = "starting again: another model, device, library or arithmetic may have made its checkpoint"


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


def joint_plan(plans: Sequence[Plan]) -> Plan:
    """Sum up the plans of a row's variants."""
    steps = {each.step for each in plans}
    if Step.REFUSE in steps:
        return next(each for each in plans if each.step is Step.REFUSE)
    if len(steps) == 1:
        return plans[0]
    return Plan(Step.VERIFY if steps == {Step.SKIP, Step.VERIFY} else Step.RESUME)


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


def _serves(stored: Provenance, precision: str) -> bool:
    """Tell whether a stored row does for this setting. `auto` takes any that is fp32 or guarded to be near it."""
    is_guarded = precision == "auto" and stored.precision not in PLAIN
    return is_guarded or precision in (stored.precision, stored.precision_setting)


def _conflict(stored: Provenance, model: ModelSpec, settings: EncoderSettings) -> str:
    """Word the first setting in which a stored row is not what is asked for."""
    then = stored.spec(model.label)
    for key, name in (("source", "encoder"), ("weights", "weights"), ("readout", "readout"), ("metric", "metric")):
        if getattr(then, key) != getattr(model, key):  # under a label that the user gave
            return f"{name}={getattr(then, key) or 'default'}, not {getattr(model, key) or 'default'}"
    if model.is_baseline:
        return ""
    before = stored.to_json() | settings.stored_per_row(stored)
    wanted = {key: value for key, value in settings.per_row().items() if value != "auto"}
    default_size = OWN_MODULE_SIZE if stored.readout == OWN_MODULE_READOUT else stored.input_size
    wanted["input_size"] = registry.input_size(model) or default_size
    if not _serves(stored, settings.precision):
        wanted["precision"] = settings.precision
    return next((f"{key}={before[key]}, not {now}" for key, now in wanted.items() if before[key] != now), "")


def is_same_model(stored: Provenance, loaded: Provenance, model: ModelSpec) -> bool | None:
    """Return None where the weights are the same, and nothing that is stored tells whether the user's code is."""
    if stored.weights_sha256 != loaded.weights_sha256 or stored.has_other_source(loaded):
        return False
    if stored.fingerprint:
        return fingerprint.same(loaded.fingerprint, stored.fingerprint, on_one_device=loaded.device == stored.device)
    return None if model.backend in registry.USERS_OWN else True


def _made_with(provenance: Provenance) -> tuple[str, str, bool]:
    """Leave out our own version and the GPU's name: a later release, or another node, goes on from a checkpoint."""
    kind_of_device = provenance.device.partition(" ")[0]
    libraries = provenance.versions.partition(", ")[2]
    return kind_of_device, libraries, provenance.precision in PLAIN


def _another_model(stored: Provenance, loaded: Provenance, model: ModelSpec, out: Path) -> Plan:
    """Refuse a model that is not the stored one. `ModelChanged` also marks the row as outdated."""
    if stored.input_size != loaded.input_size:
        sizes = f"input_size={stored.input_size}, not {loaded.input_size}"
        return Plan(Step.REFUSE, f"{out} has it with {sizes}. {_WAYS_OUT}")
    if model.module is not None:
        return Plan(Step.REFUSE, f"{out} has another model as {model.label}. Give a new label, or redo=True.")
    return Plan(Step.REFUSE, f"Its weights or code have changed since {out} measured it. {_WAYS_OUT}", ModelChanged)


def plan(row: StoredRow, model: ModelSpec, settings: EncoderSettings, loaded: Provenance | None = None) -> Plan:
    """Decide from what is stored, and once more when the model is `loaded`. Then the step is never VERIFY."""
    mark = row.mark
    is_marked = mark is not None and (settings.redo or mark.asked in ("", request_text(model, settings)))
    finished = None if is_marked else row.result
    work = finished or row.checkpoint
    if work is None:
        conflict = ""
    elif (conflict := _conflict(work.provenance, model, settings)) and not settings.redo:
        return Plan(Step.REFUSE, f"{settings.out} has {model.label} with {conflict}. {_WAYS_OUT}")
    # An array task has had no earlier step that would mark its row.
    if conflict or (settings.redo and settings.array_task is not None and not is_marked):
        return Plan(Step.START)

    if loaded is None:
        if finished:
            return Plan(Step.SKIP if row.is_pinned else Step.VERIFY)
        return Plan(Step.RESUME if work else Step.START)

    is_same = work is not None and is_same_model(work.provenance, loaded, model)
    if settings.redo:
        if not (is_marked or is_same):  # or else this redo has done the row, or begun it
            return Plan(Step.START)
    elif work and is_same is False:
        return _another_model(work.provenance, loaded, model, settings.out)
    elif is_marked and mark and row.result:  # only the stored model, or the one that the redo began on, may go on
        has_begun = mark.loaded is not None and mark.loaded.may_be_same_model(loaded)
        if not has_begun and is_same_model(row.result.provenance, loaded, model) is False:
            return _another_model(row.result.provenance, loaded, model, settings.out)

    if finished:
        return Plan(Step.SKIP, "already measured, and the same model" if is_same else _WEIGHTS_ONLY)
    if work is None:
        return Plan(Step.START)
    if is_same and work.arrays and _made_with(work.provenance) == _made_with(loaded):
        return Plan(Step.RESUME, "resuming")
    return Plan(Step.START, _AGAIN)
