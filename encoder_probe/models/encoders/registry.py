"""Encoder names: their grammar, the roster, and the backend behind each."""

import importlib
from dataclasses import replace
from functools import cache
from importlib import resources
from types import ModuleType
from typing import TYPE_CHECKING, Any

import yaml

from encoder_probe import checks
from encoder_probe.color.baselines import BASELINES
from encoder_probe.errors import ProbeError, WeightsUnavailable, did_you_mean
from encoder_probe.models.options import EncoderOptions

if TYPE_CHECKING:
    from encoder_probe.models.encoders.base import Encoder

BACKENDS = ("timm", "open_clip", "hf", "diffusers", "baseline", "python")
BASELINE_SPECS = [f"baseline:{name}" for name in BASELINES]


@cache
def _catalogue() -> dict[str, dict[str, dict[str, Any]]]:
    return yaml.safe_load((resources.files("encoder_probe.conf") / "roster.yaml").read_text(encoding="utf-8"))


def roster() -> list[str]:
    return list(_catalogue()["roster"])


def _described() -> dict[str, dict[str, Any]]:
    return _catalogue()["roster"] | _catalogue()["others"]


def is_baseline(spec: str) -> bool:
    return spec.startswith("baseline:")


def facts(spec: str) -> dict[str, Any]:
    """Paradigm, architecture, training data and published score, as far as they are known."""
    blank = "baseline" if is_baseline(spec) else "unknown"
    known = _described().get(spec, {})
    labels = {key: known.get(key, blank) for key in ("paradigm", "architecture", "training_data")}
    return labels | {"published_miou": known.get("published_miou", float("nan"))}


def check_spec(spec: object) -> str:
    """Checks all that can be checked without importing a model library."""
    backend, _, name = str(spec).partition(":")
    if backend not in BACKENDS or not name:
        known = [*_described(), *BASELINE_SPECS]
        by_name = [item for item in known if str(spec).lower() in item.lower()][:3]
        hint = f" Did you mean {', '.join(by_name)}?" if by_name else did_you_mean(str(spec), known)
        raise ProbeError(f"Unknown encoder {spec!r}: write BACKEND:NAME, with one of {', '.join(BACKENDS)}.{hint}")
    if backend == "baseline" and name not in BASELINES:
        hint = did_you_mean(name, BASELINES)
        raise ProbeError(f"Unknown baseline {name!r}; there are {', '.join(BASELINES)}.{hint}")
    if backend == "python" and (name.count(":") != 1 or not all(name.split(":"))):
        raise ProbeError(f"{spec!r} should read python:MODULE:FACTORY.")
    return str(spec)


def expand(value: object) -> list[str]:
    """The specs that the `encoder` setting stands for: one, a list, `roster` or `baselines`."""
    groups = {"roster": roster(), "baselines": BASELINE_SPECS}
    specs = [spec for item in checks.as_list("encoder", value) for spec in groups.get(str(item), [item])]
    return list(dict.fromkeys(map(check_spec, specs)))


def input_size(spec: str, options: EncoderOptions) -> int | None:
    """The patch size asked for, where the model leaves it open."""
    if spec.startswith(("python:", "diffusers:")):
        return options.input_size or _described().get(spec, {}).get("input_size")
    if options.input_size and not is_baseline(spec):
        raise ProbeError(f"{spec} has its own input size; input_size is for python: and diffusers: encoders.")
    return None


def _backend(spec: str) -> tuple[ModuleType, str]:
    backend, _, name = check_spec(spec).partition(":")
    return importlib.import_module(f"encoder_probe.models.encoders.{backend}_backend"), name


def fetch(spec: str) -> None:
    backend, name = _backend(spec)
    backend.locate(name)


def load(spec: str, options: EncoderOptions) -> "Encoder":
    backend, name = _backend(spec)
    try:
        return backend.load(name, replace(options, input_size=input_size(spec, options)))
    except WeightsUnavailable as error:
        if spec in _described() or not spec.startswith(("hf:", "diffusers:")):
            raise
        raise WeightsUnavailable(f"{error}{did_you_mean(spec, _described())}") from error
