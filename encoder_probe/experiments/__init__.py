"""The experiments by name. Each package's __init__.py has its schema and its STAGE."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError, one_of
from encoder_probe.experiments import (
    battery,
    colorbench,
    compare,
    confusions,
    discrimination,
    finetune,
    human,
    layers,
    naming,
    plates,
    psychometric,
    robustness,
    roundtrip,
    search,
    spatial,
    thresholds,
    words,
)
from encoder_probe.imports import import_named, is_own_code
from encoder_probe.stage_settings.common import StageSettings
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stages.vlm import VlmStage
from encoder_probe.store.study import Store, own_stages_in

Stage = EncoderStage[Any] | VlmStage[Any]

_BUILT_IN: tuple[Stage, ...] = (
    thresholds.STAGE,
    discrimination.STAGE,
    robustness.STAGE,
    human.STAGE,
    layers.STAGE,
    confusions.STAGE,
    spatial.STAGE,
    roundtrip.STAGE,
    words.STAGE,
    compare.STAGE,
    search.STAGE,
    colorbench.STAGE,
    plates.STAGE,
    finetune.STAGE,
    psychometric.STAGE,
    naming.STAGE,
)
STAGES = {stage.name: stage for stage in _BUILT_IN}
_RESERVED = (*STAGES, "change", "hashes", "pictures", "plans", "overview", "methods")  # in `parts`, or on the page
_HANDED_OVER: dict[str, EncoderStage[Any]] = {}  # stages that were handed over in Python and cannot be imported


def _checked(stage: object, source: str) -> EncoderStage[Any]:
    if not isinstance(stage, EncoderStage):
        raise ProbeError(f"stage={source} must name an EncoderStage, not a {type(stage).__name__}.")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", stage.name) or stage.name in _RESERVED:
        raise ProbeError(f"stage={source} needs a name of its own, in lower-case letters, digits and underscores.")
    if not (isinstance(stage.settings, type) and issubclass(stage.settings, EncoderSettings)):
        raise ProbeError(f"The settings of stage={source} must be a subclass of EncoderSettings.")
    if lacking := [key for key, field in stage.settings.dotted_fields().items() if field.is_required()]:
        raise ProbeError(f"The setting {lacking[0]} of stage={source} needs a default.")
    return replace(stage, source=source)


def source_of(stage: EncoderStage[Any]) -> str:
    """Name a stage that was handed over in Python, as `find_stage` takes it."""
    module = sys.modules.get(getattr(stage.measure, "__module__", ""))
    if module:
        for name, value in vars(module).items():
            if value is stage:
                return f"python:{module.__name__}:{name}"
    source = f"python:__main__:{stage.name}"
    _HANDED_OVER[source] = _checked(stage, source)
    return source


def find_stage(name: str) -> Stage:
    """Find a stage by its name, or the user's own as `python:MODULE:STAGE`."""
    if not is_own_code(name):
        return STAGES[one_of("stage", name, STAGES)]
    if name in _HANDED_OVER:
        return _HANDED_OVER[name]
    stage = import_named(name.removeprefix("python:"), "stage")
    return _checked(stage, name)


def stages_in(out: Path, *, needs_all: bool = False) -> list[Stage]:
    """List the stages that a study has. One whose code is not at hand is left out, unless all are needed."""
    stages = [stage for stage in STAGES.values() if Store(out, stage.name).exists()]
    for name, source in own_stages_in(out).items():
        try:
            stage = find_stage(source)
            if stage.name != name:
                raise ProbeError(f"{source} is now named {stage.name}.")
            stages.append(stage)
        except ProbeError as error:
            if needs_all:
                raise ProbeError(f"{out} has the stage {name}, whose code this command needs. {error}") from error
            notice(f"The stage {name} is left out. {error}")
    return stages


def _why_unused(key: str, settings: StageSettings) -> str:
    if key in settings.used_keys():
        return settings.why_no_effect(key)
    if settings.stage == battery.NAME:
        return f"The card is a fixed battery, so that all cards can be compared. It takes no {key}."
    stages = [name for name, stage in STAGES.items() if key in stage.settings.used_keys()]
    if not stages:  # only `sources` belongs to no experiment
        stages = ["merge"]
    name = key.rpartition(".")[2]
    forms = (name, f"{name}s", name.removesuffix("s"), name.removesuffix("es"))
    alike = [used for used in settings.used_keys() if used.rpartition(".")[2] in forms]
    hint = f" Did you mean {alike[0]}?" if alike else ""
    return f"The {settings.stage} stage does not use {key}, which is for stage={', '.join(stages)}.{hint}"


def refuse_unused(typed: Iterable[str], variants: Sequence[StageSettings]) -> None:
    """Raise for a dotted key that the user typed, and that none of a command's variants uses."""
    for key in typed:
        reasons = [_why_unused(key, settings) for settings in variants]
        if all(reasons):
            raise ProbeError(reasons[0])
