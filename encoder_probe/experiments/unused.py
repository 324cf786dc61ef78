"""Refuses a setting that the user typed and that the run would pass over."""

from collections.abc import Iterable, Sequence

from encoder_probe.errors import ProbeError
from encoder_probe.experiments import EXPERIMENTS, settings_class
from encoder_probe.stage.config import StageSettings


def _why_unused(key: str, settings: StageSettings) -> str:
    if key in settings.used_keys():
        return settings.why_no_effect(key)
    users = [stage for stage in EXPERIMENTS if key in settings_class(stage).used_keys()] or ["merge"]
    name = key.rpartition(".")[2]
    forms = (name, f"{name}s", name.removesuffix("s"), name.removesuffix("es"))
    alike = [own for own in settings.used_keys() if own.rpartition(".")[2] in forms]
    hint = f" Did you mean {alike[0]}?" if alike else ""
    return f"The {settings.stage} stage does not use {key}, which is for stage={', '.join(users)}.{hint}"


def refuse_unused(typed: Iterable[str], variants: Sequence[StageSettings]) -> None:
    """Raise for a dotted key that none of a command's variants uses."""
    for key in typed:
        reasons = [_why_unused(key, settings) for settings in variants]
        if all(reasons):
            raise ProbeError(reasons[0])
