"""Encoder names: their grammar, the roster, and the backend behind each."""

import importlib
import re
from collections.abc import Iterable
from functools import cache
from importlib import resources
from types import ModuleType
from typing import TYPE_CHECKING, Any

import yaml

from encoder_probe.color.baselines import BASELINES
from encoder_probe.errors import ProbeError, WeightsUnavailable, did_you_mean, one_of
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.options import EncoderOptions

if TYPE_CHECKING:
    from encoder_probe.models.encoders.base import Encoder

# Each is the module NAME_backend, and its library's version goes into a result's provenance.
BACKENDS = {
    "timm": "timm",
    "open_clip": "open_clip_torch",
    "hf": "transformers",
    "diffusers": "diffusers",
    "baseline": None,
    "python": None,
}
OPEN_SIZES = {"python": 224, "diffusers": None}  # backends that take `input_size`, and its default
BASELINE_LABELS = [f"baseline:{name}" for name in BASELINES]


@cache
def _catalogue() -> dict[str, dict[str, dict[str, Any]]]:
    return yaml.safe_load((resources.files("encoder_probe.conf") / "roster.yaml").read_text(encoding="utf-8"))


def roster() -> list[str]:
    return list(_catalogue()["roster"])


def _described() -> dict[str, dict[str, Any]]:
    return _catalogue()["roster"] | _catalogue()["others"]


def facts(spec: ModelSpec) -> dict[str, Any]:
    """Paradigm, architecture, training data and published score, as far as they are known."""
    blank = "baseline" if spec.is_baseline else "unknown"
    known = _described().get(spec.label, {})
    labels = {key: known.get(key, blank) for key in ("paradigm", "architecture", "training_data")}
    return labels | {"published_miou": known.get("published_miou", float("nan"))}


def parse(text: object) -> ModelSpec:
    """Checks all that can be checked without importing a model library."""
    spec = ModelSpec.parse(text)
    if spec.backend not in BACKENDS or not spec.name:
        known = [*_described(), *BASELINE_LABELS]
        by_name = [item for item in known if spec.label.lower() in item.lower()][:3]
        hint = f" Did you mean {', '.join(by_name)}?" if by_name else did_you_mean(spec.label, known)
        raise ProbeError(f"Unknown encoder {text!r}: write BACKEND:NAME, with one of {', '.join(BACKENDS)}.{hint}")
    if spec.backend == "python" and not re.fullmatch("[^:]+:[^:]+", spec.name):
        raise ProbeError(f"{text!r} should read python:MODULE:FACTORY.")
    return ModelSpec.parse(f"baseline:{one_of('baseline', spec.name, BASELINES)}") if spec.is_baseline else spec


def expand(items: Iterable[object]) -> list[ModelSpec]:
    """Each item is an encoder's name, `roster` or `baselines`."""
    groups = {"roster": roster(), "baselines": BASELINE_LABELS}
    return list(dict.fromkeys(parse(text) for item in items for text in groups.get(str(item), [item])))


def input_size(spec: ModelSpec, options: EncoderOptions) -> int | None:
    """The image size asked for, where the model leaves it open."""
    if spec.backend in OPEN_SIZES:
        return options.input_size or _described().get(spec.label, {}).get("input_size", OPEN_SIZES[spec.backend])
    if options.input_size and not spec.is_baseline:
        raise ProbeError(f"{spec.label} has its own input size; input_size is for python: and diffusers: encoders.")
    return None


def _backend(spec: ModelSpec) -> ModuleType:
    return importlib.import_module(f"{__package__}.{spec.backend}_backend")


def fetch(spec: ModelSpec) -> None:
    _backend(spec).locate(spec.name)


def load(spec: ModelSpec, options: EncoderOptions) -> "Encoder":
    try:
        return _backend(spec).load(spec.name, options.model_copy(update={"input_size": input_size(spec, options)}))
    except WeightsUnavailable as error:
        if spec.label in _described() or spec.backend not in ("hf", "diffusers"):
            raise
        raise WeightsUnavailable(f"{error}{did_you_mean(spec.label, _described())}") from error
