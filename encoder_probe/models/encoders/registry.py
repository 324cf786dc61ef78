"""Encoder names: their grammar, the roster, and the backend behind each."""

import importlib
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from encoder_probe.color.spaces import BASELINES
from encoder_probe.errors import ProbeError, did_you_mean, one_of
from encoder_probe.model_spec import IMAGE_BASELINES, ROUND_TRIP_BASELINES, ModelSpec
from encoder_probe.models.weights import checkpoint_paths, files, hub

# Each is the module NAME_backend, and its library's version goes into a result's provenance.
BACKENDS = {
    "timm": "timm",
    "open_clip": "open_clip_torch",
    "hf": "transformers",
    "diffusers": "diffusers",
    "baseline": None,
    "python": None,
}
OPEN_SIZES = ("python", "module", "diffusers")  # the backends whose models have no size of their own
USERS_OWN = ("python", "module")  # the second is a module that was handed over in Python
BASELINE_LABELS = [f"baseline:{name}" for name in BASELINES]


@cache
def _catalogue() -> dict[str, dict[str, dict[str, Any]]]:
    return yaml.safe_load((resources.files("encoder_probe.conf") / "roster.yaml").read_text(encoding="utf-8"))


def roster() -> list[str]:
    return list(_catalogue()["roster"])


def described() -> dict[str, dict[str, Any]]:
    return _catalogue()["roster"] | _catalogue()["others"]


def facts(spec: ModelSpec) -> dict[str, Any]:
    """Give its paradigm, architecture, training data and published score, as far as they are known."""
    default = "baseline" if spec.is_baseline else "unknown"
    entry = described().get(spec.source, {})
    labels = {key: entry.get(key, default) for key in ("paradigm", "architecture", "training_data")}
    if spec.checkpoint:
        labels |= {"paradigm": "unknown", "training_data": "unknown"}
    elif spec.weights:
        labels |= {"paradigm": "untrained", "training_data": "none"}
    published = entry.get("published_miou")
    is_variant = spec.weights or spec.readout or spec.metric
    if is_variant or published is None:
        published = float("nan")
    return labels | {"published_miou": published}


def _hint_for(label: str) -> str:
    """Suggest the known names that contain this one, or else those that are spelt like it."""
    known = [*described(), *BASELINE_LABELS]
    containing = [name for name in known if label.lower() in name.lower()]
    if containing:
        return f" Did you mean {', '.join(containing[:3])}?"
    return did_you_mean(label, known)


def parse(text: object) -> ModelSpec:
    """Check all that can be checked without importing a model library."""
    if callable(text):
        return replace(ModelSpec.parse(f"module:{type(text).__name__}"), module=text)
    spec = ModelSpec.parse(text)
    if spec.backend not in BACKENDS or not spec.name:
        hint = _hint_for(spec.label)
        raise ProbeError(f"Unknown encoder {text!r}: write BACKEND:NAME, with one of {', '.join(BACKENDS)}.{hint}")
    if spec.backend in ("timm", "open_clip", "hf", "diffusers") and Path(spec.name).expanduser().is_file():
        hub.refuse_file(spec.name)
    if spec.backend == "python" and not re.fullmatch("[^:]+:[^:]+", spec.name):
        raise ProbeError(f"{text!r} should read python:MODULE:FACTORY.")
    if spec.is_baseline:
        image_baselines = [ModelSpec.parse(label).name for label in IMAGE_BASELINES]
        name = one_of("baseline", spec.name, [*BASELINES, *image_baselines])
        return ModelSpec.parse(f"baseline:{name}")
    return spec


def expand(items: Iterable[object]) -> list[ModelSpec]:
    """Parse items, each of which is an encoder's name, `roster`, `baselines`, or a module. Drop repeats."""
    groups = {"roster": roster(), "baselines": BASELINE_LABELS}
    specs: list[ModelSpec] = []
    for item in items:
        if isinstance(item, str) and item in groups:
            specs.extend(map(parse, groups[item]))
        else:
            specs.append(parse(item))
    return list(dict.fromkeys(specs))


def input_size(spec: ModelSpec) -> int | None:
    """Give the image size asked for. A baseline has its own, unless it gives images back."""
    if spec.is_baseline and spec.source not in ROUND_TRIP_BASELINES:
        return None
    return spec.input_size or described().get(spec.source, {}).get("input_size")


def is_pinned(spec: ModelSpec, revision: str) -> bool:
    """Tell whether the model is sure to be the one that was measured at `revision`, without loading it."""
    if spec.is_baseline:
        return True
    is_local = spec.backend in USERS_OWN or revision.startswith("sha256:") or Path(spec.name).expanduser().exists()
    if is_local:
        return False
    commits = revision.split(" + ")  # a base model's, and its adapters'
    return not any(hub.has_moved_on(commit) for commit in commits)


def fetch(spec: ModelSpec) -> None:
    needs_weights = not spec.weights or spec.backend == "python" or adapter_of(spec)
    if needs_weights:
        backend(spec).locate(spec.name)
    else:
        backend(spec).locate_untrained(spec.name)
    if spec.backend == "open_clip":
        backend(spec).fetch_tokenizer(spec.name)


def loader_name(spec: ModelSpec) -> str:
    """Name the backend that reads it. timm cannot read a folder in which transformers saved one of its models."""
    config = Path(spec.name).expanduser() / "config.json"
    if spec.backend == "timm" and config.is_file() and b"timm_wrapper" in config.read_bytes():
        return "hf"
    return spec.backend


def backend(spec: ModelSpec) -> ModuleType:
    return importlib.import_module(f"{__package__}.backends.{loader_name(spec)}_backend")


def adapter_of(spec: ModelSpec) -> Path | None:
    """Give the folder of the PEFT adapter that its `weights` name, or None if they are no adapter."""
    if not spec.checkpoint:
        return None
    path, _ = checkpoint_paths.split(spec.checkpoint)
    folder = path.parent if path.name in files.ADAPTER_WEIGHTS else path
    return folder if files.find_weights(folder, files.ADAPTER_WEIGHTS) else None
