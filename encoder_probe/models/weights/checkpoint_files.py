"""Reads a checkpoint's tensors, and refuses a folder with two that differ, of which a library would pick one."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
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

# What training scripts save beside their weights. Each is read as an object that holds its state and does nothing.
_BYSTANDERS = re.compile(
    r"(argparse|numpy|omegaconf|typing|collections|datetime|easydict|yacs|ml_collections|(pytorch_)?lightning\w*|torch\.optim)\..*"
    r"|pathlib\..*Path|functools\.partial|builtins\.(dict|list|tuple|int|float|str|bool|slice|range)"
)
_SETTINGS = ("args", "hyper_parameters", "hparams", "config", "cfg")
_COUNTERS = {"step": ("global_step", "step", "steps", "iteration", "iter"), "epoch": ("epoch",)}
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def tails(name: str) -> list[str]:
    """List a.b.c, b.c and c."""
    return [name[start:] for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))]


class _Ignored:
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
    settings: dict[str, dict[str, Any]]  # what training saved of its own, by the key that it is under


def _unpickled(path: Path, trusted: bool) -> Any:
    is_zip = zipfile.is_zipfile(path)
    if trusted:
        return torch.load(path, "cpu", weights_only=False)
    advice = "Reading that may run its code. If you trust the file, add trust_remote_code=true."
    try:
        classes = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)) if is_zip else []
    except ValueError as error:
        raise ProbeError(f"{path} is a TorchScript program. {advice}") from error
    if foreign := [name for name in classes if not _BYSTANDERS.fullmatch(name)]:
        raise ProbeError(f"{path} has more than tensors in it: {', '.join(foreign[:3])}. {advice}")
    stand_ins: Any = [
        (_IgnoredMapping if re.search(r"(Dict|dict|CfgNode)$", name) else _Ignored, name) for name in classes
    ]
    try:
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, "cpu", weights_only=True, mmap=is_zip)
    except Exception as error:
        if "weights_only" not in str(error):
            raise
        raise ProbeError(f"{path} is no checkpoint, or has more than tensors in it. {advice}") from error


def _contents(path: Path, trusted: bool) -> Any:
    if not path.is_file():
        raise ProbeError(f"There is no file {path}.")
    files.check_usable(path)
    try:
        if path.suffix == ".json":
            return {key: value for shard in files.shards(path) for key, value in _contents(shard, trusted).items()}
        if path.suffix != ".safetensors":
            return _unpickled(path, trusted)
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}) | {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (ProbeError, MemoryError):
        raise
    except Exception as error:
        raise ProbeError(f"{path} cannot be read as a checkpoint ({describe(error)}).") from error


def _tensors(value: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    value = value.state_dict() if isinstance(value, nn.Module) else value
    for key, item in value.items() if isinstance(value, Mapping) else ():
        if isinstance(item, Tensor):
            yield f"{prefix}{key}", item
        else:
            yield from _tensors(item, f"{prefix}{key}.")


def _counters(contents: Any, path: Path) -> dict[str, float]:
    """Read the step and epoch.

    What the file says comes before what its name says. A bare number in the name is taken as a step.
    """
    name = read_name(path)
    found = {"step": name.step, "epoch": name.epoch}
    for counter, keys in _COUNTERS.items():
        values = (contents.get(key) for key in keys) if isinstance(contents, Mapping) else ()
        texts = (str(each.tolist() if isinstance(each, Tensor) else each) for each in values)
        if (value := next((text for text in texts if re.fullmatch(r"\d+(\.0)?", text)), None)) is not None:
            found[counter] = int(float(value))
    if found["step"] is None and found["epoch"] is None:
        found["step"] = name.number
    return {counter: float("nan" if value is None else value) for counter, value in found.items()}


def _plain(value: Any) -> Any:
    """Turn argparse's and OmegaConf's objects, or their stand-ins, into mappings and lists."""
    value = value.state if isinstance(value, _Ignored) else value
    value = vars(value) if type(value).__module__.startswith(("argparse", "omegaconf")) else value
    if isinstance(value, Mapping):
        if "_metadata" in value:
            return _plain(value.get("_content", value.get("_val")))
        return {str(key): _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _settings(contents: Any) -> dict[str, dict[str, Any]]:
    found = {key: _plain(contents.get(key)) for key in _SETTINGS} if isinstance(contents, Mapping) else {}
    return {key: value for key, value in found.items() if isinstance(value, dict)}


def weights_file(path: Path) -> Path:
    if (file := files.find_weights(path, files.IN_A_FOLDER) if path.is_dir() else path) is None:
        raise ProbeError(f"{path} lacks model.safetensors. Name a file in it, or all of them: weights='{path}/*'.")
    return file


def read_checkpoint(path: Path, *, trusted: bool = False) -> Checkpoint:
    """Read a file, an index of shards, or a folder with one of those."""
    file = weights_file(path)
    contents = _contents(file, trusted)
    if not (tensors := dict(_tensors(contents))):
        raise ProbeError(f"{file} holds no named tensors.")
    return Checkpoint(file, tensors, _counters(contents, path), _settings(contents))


def _others(weights: Path) -> list[Path]:
    """List the other weights beside these. An index stands for its shards."""
    indexes = [path for path in sorted(weights.parent.glob("*.index*.json")) if path.is_file()]
    taken = {weights, *(shard for index in indexes for shard in files.shards(index))}
    loose = [path for path in sorted(weights.parent.iterdir()) if path.is_file() and path not in taken]
    return [
        path for path in loose if path.name not in files.ADAPTER_WEIGHTS and (path in indexes or holds_weights(path))
    ]


def _is_copy(first: Tensor, second: Tensor) -> bool:
    """Compare in the narrower type, since a copy in half precision is rounded."""
    wide, narrow = sorted((first, second), key=lambda each: -each.element_size())
    return wide.to(narrow.dtype).equal(narrow) or narrow.to(wide.dtype).equal(wide)


def _differ(own: dict[str, Tensor], other: dict[str, Tensor]) -> bool | None:
    """Return None where `other` is not of this model."""
    by_tail: dict[str, list[Tensor]] = {}
    for key, tensor in other.items():
        for tail in tails(unwrapped(key)):
            by_tail.setdefault(tail, []).append(tensor)
    pairs = [(tensor, by_tail[name]) for key, tensor in own.items() if (name := unwrapped(key)) in by_tail]
    if 2 * len(pairs) < len(own):
        return None
    return not all(any(_is_copy(tensor, each) for each in counterparts) for tensor, counterparts in pairs)


def refuse_rivals(weights: Path) -> None:
    if weights.name in files.ADAPTER_WEIGHTS:
        others = [path for name in files.ADAPTER_WEIGHTS if (path := weights.with_name(name)).is_file()][1:]
    else:
        others = _others(weights)
    own = read_checkpoint(weights).tensors if others else {}
    family = next((each for each in (files.TRANSFORMERS_WEIGHTS, files.DIFFUSERS_WEIGHTS) if weights.name in each), ())
    for path in others:
        try:
            differ = _differ(own, read_checkpoint(path).tensors)
        except ProbeError as error:
            notice(f"Using {weights}. {error}")
            continue
        if differ or (differ is None and path.name in family):
            raise ProbeError(
                f"{weights.parent} has {weights.name} and {path.name}, which differ. "
                f"Name the one to measure, as in weights={path}."
            )
