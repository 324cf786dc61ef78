"""Reads a checkpoint's tensors. Refuses a folder with two checkpoints that differ, since a library would pick one."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.weights import files
from encoder_probe.models.weights.checkpoint_paths import read_name
from encoder_probe.models.weights.files import holds_weights
from encoder_probe.models.weights.tensor_names import tails, unwrapped

# What training scripts save beside their weights. Each is read as an object that holds its state and does nothing.
_HARMLESS_CLASSES = re.compile(
    r"(argparse|numpy|omegaconf|typing|collections|datetime|easydict|yacs|ml_collections|(pytorch_)?lightning\w*|torch\.optim)\..*"
    r"|pathlib\..*Path|functools\.partial|builtins\.(dict|list|tuple|int|float|str|bool|slice|range)"
)
_SETTINGS_KEYS = ("args", "hyper_parameters", "hparams", "config", "cfg")
_COUNTER_KEYS = {"step": ("global_step", "step", "steps", "iteration", "iter"), "epoch": ("epoch",)}


class _Ignored:
    """Stands in for a harmless class while a file is unpickled, and only keeps the object's state."""

    state: object = None

    def __new__(cls, *_: object) -> "_Ignored":
        return super().__new__(cls)

    def __setstate__(self, state: object) -> None:
        self.state = state


class _IgnoredMapping:
    def __new__(cls, *_: object) -> Any:
        return OrderedDict()  # torch fills no other kind


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: dict[str, Tensor]  # by their dotted paths in the file
    counters: dict[str, float]  # step and epoch; NaN where unknown
    settings: dict[str, dict[str, Any]]  # the training script's own, by their key in the file


def _stand_in(class_name: str) -> type:
    return _IgnoredMapping if re.search(r"(Dict|dict|CfgNode)$", class_name) else _Ignored


def _unpickled(path: Path, trusted: bool) -> Any:
    is_zip = zipfile.is_zipfile(path)
    if trusted:
        return torch.load(path, "cpu", weights_only=False)
    advice = "Reading that may run its code. If you trust the file, add trust_remote_code=true."
    try:
        classes = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)) if is_zip else []
    except ValueError as error:
        raise ProbeError(f"{path} is a TorchScript program. {advice}") from error
    if foreign := [name for name in classes if not _HARMLESS_CLASSES.fullmatch(name)]:
        raise ProbeError(f"{path} has more than tensors in it: {', '.join(foreign[:3])}. {advice}")
    stand_ins: Any = [(_stand_in(name), name) for name in classes]
    try:
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, "cpu", weights_only=True, mmap=is_zip)
    except Exception as error:
        if "weights_only" not in str(error):
            raise
        raise ProbeError(f"{path} is no checkpoint, or has more than tensors in it. {advice}") from error


def _read_safetensors(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        return metadata | {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


def _read_shards(index: Path, trusted: bool) -> dict[str, Any]:
    contents: dict[str, Any] = {}
    for shard in files.shards(index):
        contents.update(_contents(shard, trusted).items())
    return contents


def _contents(path: Path, trusted: bool) -> Any:
    if not path.is_file():
        raise ProbeError(f"There is no file {path}.")
    files.check_usable(path)
    try:
        if path.suffix == ".json":
            return _read_shards(path, trusted)
        if path.suffix == ".safetensors":
            return _read_safetensors(path)
        return _unpickled(path, trusted)
    except (ProbeError, MemoryError):
        raise
    except Exception as error:
        raise ProbeError(f"{path} cannot be read as a checkpoint ({describe(error)}).") from error


def _tensors(value: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors in nested mappings and modules, with their dotted paths."""
    if isinstance(value, nn.Module):
        value = value.state_dict()
    if not isinstance(value, Mapping):
        return
    for key, item in value.items():
        if isinstance(item, Tensor):
            yield f"{prefix}{key}", item
        else:
            yield from _tensors(item, f"{prefix}{key}.")


def _saved_count(contents: Any, keys: Sequence[str]) -> int | None:
    """Read the first of these keys that holds a whole number: as a number, a tensor or text."""
    if not isinstance(contents, Mapping):
        return None
    for key in keys:
        value = contents.get(key)
        text = str(value.tolist() if isinstance(value, Tensor) else value)
        if re.fullmatch(r"\d+(\.0)?", text):
            return int(float(text))
    return None


def _counters(contents: Any, path: Path) -> dict[str, float]:
    """Read the step and the epoch.

    What the file holds overrides what its name says. Failing both, a bare number in the name is taken as a step.
    """
    name = read_name(path)
    counters = {"step": name.step, "epoch": name.epoch}
    for counter, keys in _COUNTER_KEYS.items():
        count = _saved_count(contents, keys)
        if count is not None:
            counters[counter] = count
    if counters["step"] is None and counters["epoch"] is None:
        counters["step"] = name.number
    return {counter: float("nan" if count is None else count) for counter, count in counters.items()}


def _plain(value: Any) -> Any:
    """Turn argparse's and OmegaConf's objects, or their stand-ins, into mappings and lists."""
    if isinstance(value, _Ignored):
        value = value.state
    if type(value).__module__.startswith(("argparse", "omegaconf")):
        value = vars(value)
    if isinstance(value, Mapping):
        if "_metadata" in value:  # the state of an OmegaConf container or value
            return _plain(value.get("_content", value.get("_val")))
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


def _settings(contents: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(contents, Mapping):
        return {}
    candidates = {key: _plain(contents.get(key)) for key in _SETTINGS_KEYS}
    return {key: value for key, value in candidates.items() if isinstance(value, dict)}


def weights_file(path: Path) -> Path:
    """Return the path itself, or for a folder the weights file in it."""
    if not path.is_dir():
        return path
    file = files.find_weights(path, files.IN_A_FOLDER)
    if file is None:
        raise ProbeError(f"{path} lacks model.safetensors. Name a file in it, or all of them: weights='{path}/*'.")
    return file


def read_checkpoint(path: Path, *, trusted: bool = False) -> Checkpoint:
    """Read a file, an index of shards, or a folder with one of those."""
    file = weights_file(path)
    contents = _contents(file, trusted)
    tensors = dict(_tensors(contents))
    if not tensors:
        raise ProbeError(f"{file} holds no named tensors.")
    return Checkpoint(file, tensors, _counters(contents, path), _settings(contents))


def _other_weights(weights: Path) -> list[Path]:
    """List the other weights in the same folder: other adapters for an adapter, and else other whole models."""
    folder = weights.parent
    if weights.name in files.ADAPTER_WEIGHTS:
        adapters = [folder / name for name in files.ADAPTER_WEIGHTS if (folder / name).is_file()]
        return adapters[1:]  # the first is the one that is loaded
    indexes = [path for path in sorted(folder.glob("*.index*.json")) if path.is_file()]
    shards = {shard for index in indexes for shard in files.shards(index)}  # an index stands for its shards
    others = []
    for path in sorted(folder.iterdir()):
        if not path.is_file() or path == weights or path in shards or path.name in files.ADAPTER_WEIGHTS:
            continue
        if path in indexes or holds_weights(path):
            others.append(path)
    return others


def _is_copy(first: Tensor, second: Tensor) -> bool:
    """Compare in the narrower type, since a copy in half precision is rounded."""
    wide, narrow = sorted((first, second), key=lambda tensor: -tensor.element_size())
    return wide.to(narrow.dtype).equal(narrow) or narrow.to(wide.dtype).equal(wide)


def _is_read_by_one_library(first: Path, second: Path) -> bool:
    libraries = (files.TRANSFORMERS_WEIGHTS, files.DIFFUSERS_WEIGHTS)
    return any(first.name in names and second.name in names for names in libraries)


def _is_rival(checkpoint: Checkpoint, other: Checkpoint) -> bool:
    """Tell whether `other` holds different weights of the same model, or is another model that a library may load."""
    by_tail: dict[str, list[Tensor]] = {}
    for key, tensor in other.tensors.items():
        for tail in tails(unwrapped(key)):
            by_tail.setdefault(tail, []).append(tensor)
    shared_keys = [key for key in checkpoint.tensors if unwrapped(key) in by_tail]
    is_another_model = 2 * len(shared_keys) < len(checkpoint.tensors)
    if is_another_model:
        return _is_read_by_one_library(checkpoint.path, other.path)
    for key in shared_keys:
        counterparts = by_tail[unwrapped(key)]
        if not any(_is_copy(checkpoint.tensors[key], counterpart) for counterpart in counterparts):
            return True
    return False


def refuse_rivals(weights: Path) -> None:
    """Refuse a folder in which it is unclear which weights the user means."""
    others = _other_weights(weights)
    if not others:
        return
    checkpoint = read_checkpoint(weights)
    for path in others:
        try:
            is_rival = _is_rival(checkpoint, read_checkpoint(path))
        except ProbeError as error:
            notice(f"Using {weights}. {error}")
            continue
        if is_rival:
            raise ProbeError(
                f"{weights.parent} has {weights.name} and {path.name}, which differ. "
                f"Name the one to measure, as in weights={path}."
            )
