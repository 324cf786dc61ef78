"""Applies a PEFT adapter to a model. Tensors whose names do not match are refused, where PEFT would skip them."""

import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.weights import files, hub
from encoder_probe.models.weights.checkpoint_files import read_checkpoint
from encoder_probe.models.weights.files import is_adapter
from encoder_probe.models.weights.tensor_loading import Leftovers, moved, namings, shapes_of
from encoder_probe.models.weights.tensor_names import tails, unwrapped

_TEXT = re.compile(r"(^|\.)(language_model|text_model|text_projection|lm_head|text)\.|^model\.layers\.")
_NUMBERED = re.compile(r"(^|\.)\d+\.")
_LONGEST_PREFIX = 3  # how many modules may lie around the adapted one, in the adapter's names or the model's


@contextmanager
def without_adapter(folder: Path) -> Iterator[Path]:
    """Hide the adapter. transformers would apply it unchecked where peft is installed, and drop it where it is not."""
    if not is_adapter(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as links:
        for path in folder.absolute().iterdir():
            if not path.name.startswith("adapter_"):
                Path(links, path.name).symlink_to(path)
        yield Path(links)


def _peft() -> Any:
    try:
        import peft
    except ImportError as error:
        raise ProbeError("It has a PEFT adapter, which needs peft: pip install peft") from error
    return peft


def _cannot_apply(folder: Path, error: Exception) -> ProbeError:
    return ProbeError(f"The adapter {folder} cannot be applied to this model ({describe(error)}).")


def attach_adapter(model: nn.Module, folder: Path) -> nn.Module:
    """Attach the whole adapter without merging it, since half-precision weights would round a small change away."""
    peft = _peft()
    on_host = {"torch_device": "cpu"}  # or PEFT reads the file onto a GPU, wherever the model is
    try:
        with warnings.catch_warnings(action="ignore"):  # of missing keys, which are refused below
            wrapped = peft.PeftModel.from_pretrained(model, str(folder), **on_host)
            # Load it again, since only this call reports what it skipped.
            report = wrapped.load_adapter(str(folder), "default", **on_host)
    except (ValueError, RuntimeError, KeyError) as error:
        raise _cannot_apply(folder, error) from error
    if stray := [*report.unexpected_keys, *report.missing_keys]:
        raise ProbeError(
            f"The adapter {folder} does not fit this model: {len(stray)} tensors have no counterpart, such as "
            f"{stray[0]}. It may have been trained on another model, or under another release of transformers."
        )
    return wrapped


@dataclass(frozen=True)
class _Match:
    """One way to read an adapter: its names under `adapter_prefix` stand for the model's under `model_prefix`."""

    adapter_prefix: str
    model_prefix: str
    naming: dict[str, Tensor]  # the model's tensors, in one of its namings
    targets: dict[str, str]  # for each key of the adapter that has a counterpart, that tensor's name in memory


def _longest_tails(name: str) -> list[str]:
    return tails(name)[: _LONGEST_PREFIX + 1]


def _match_in_naming(keys: set[str], naming: dict[str, Tensor], name_in_memory: dict[int, str]) -> _Match:
    """Find the pair of prefixes under which the most keys have a counterpart. Of equals, take the shortest."""
    names_by_tail: dict[str, list[str]] = {}
    for name in naming:
        for tail in _longest_tails(name):
            names_by_tail.setdefault(tail, []).append(name)
    targets_by_prefixes: dict[tuple[str, str], dict[str, str]] = {}
    for key in sorted(keys):
        for tail in _longest_tails(key):
            for name in names_by_tail.get(tail, ()):
                prefixes = (key.removesuffix(tail), name.removesuffix(tail))
                targets_by_prefixes.setdefault(prefixes, {})[key] = name_in_memory[id(naming[name])]
    # A prefix that takes a layer's number with it would put one layer's adapter on another.
    allowed = [prefixes for prefixes in targets_by_prefixes if not _NUMBERED.search(".".join(prefixes))]

    def merit(prefixes: tuple[str, str]) -> tuple[int, int]:
        return len(targets_by_prefixes[prefixes]), -len("".join(prefixes))

    best = max(allowed, key=merit, default=("", ""))
    return _Match(*best, naming, targets_by_prefixes.get(best, {}))


def _best_match(model: nn.Module, keys: set[str]) -> _Match:
    name_in_memory = {id(tensor): name for name, tensor in model.state_dict(keep_vars=True).items()}
    matches = [_match_in_naming(keys, naming, name_in_memory) for naming in namings(model)]
    return max(matches, key=lambda match: len(match.targets))


@dataclass(frozen=True)
class _AdapterTensors:
    updates: dict[str, dict[str, Tensor]]  # such as lora_A.weight and lora_B.weight, by the weight that they adapt
    replacements: dict[str, Tensor]  # weights that were trained in full

    def without_counterpart(self, match: _Match) -> dict[str, Tensor]:
        tensors = {key: tensor for key, tensor in self.replacements.items() if key not in match.targets}
        for key in self.updates.keys() - match.targets:
            for part, tensor in self.updates[key].items():
                tensors[key.removesuffix("weight") + part] = tensor
        return tensors


def _method_prefix(config: Any) -> str:
    """Return how the names of this kind of adapter's tensors begin, such as lora_."""
    return _peft().mapping.PEFT_TYPE_TO_PREFIX_MAPPING.get(config.peft_type, "(none)")


def _read_tensors(weights: Path, method_prefix: str, with_text: bool) -> _AdapterTensors:
    updates: dict[str, dict[str, Tensor]] = {}
    replacements = {}
    saved = read_checkpoint(weights).tensors
    has_visual = any(".visual." in key for key in saved)
    for key, tensor in saved.items():
        key = unwrapped(key).removeprefix("base_model.model.").replace(".base_layer.", ".")
        is_open_clips_text = has_visual and key.startswith("transformer.")  # its image tower has one too
        if not with_text and (is_open_clips_text or _TEXT.search(key)):
            continue
        layer, is_update, part = key.partition(f".{method_prefix}")
        if is_update:
            updates.setdefault(f"{layer}.weight", {})[method_prefix + part] = tensor
        else:
            replacements[key] = tensor
    return _AdapterTensors(updates, replacements)


@torch.no_grad()
def merge_adapter(model: nn.Module, folder: Path, *, with_text: bool) -> Leftovers:
    """Merge the adapter in place. Its part for a text tower or a language model is left out, unless `with_text`."""
    peft = _peft()
    snapshot = hub.locate(str(folder), files.ADAPTER_WEIGHTS, [(files.ADAPTER_CONFIG,)])
    snapshot.refuse_rivals()
    config = peft.PeftConfig.from_pretrained(str(folder))
    adapter = _read_tensors(snapshot.weights, _method_prefix(config), with_text)
    match = _best_match(model, {*adapter.updates, *adapter.replacements})
    if stray := sorted(key for key in adapter.updates if key not in match.targets and _NUMBERED.search(key)):
        raise ProbeError(f"The adapter {folder} changes {stray[0]}, which this model does not have.")

    state = model.state_dict(keep_vars=True)
    misshapen = {}
    for key in adapter.replacements.keys() & match.targets:
        name = match.targets[key]
        replacement = adapter.replacements[key]
        if state[name].shape == replacement.shape:
            state[name].copy_(replacement)
        else:
            misshapen[name] = replacement.shape

    layers = {}
    for key in adapter.updates:
        if key in match.targets:
            layers[match.targets[key].removesuffix(".weight")] = key.removesuffix(".weight")
    if layers:
        _merge_updates(model, config, layers, adapter, folder)
    elif not match.targets:
        notice(f"The adapter {folder} changes nothing in the image encoder.")

    shapes = shapes_of(adapter.without_counterpart(match))
    spare = moved(shapes, match.adapter_prefix, match.model_prefix)
    beside = {key: shape for key, shape in shapes.items() if not key.startswith(match.adapter_prefix)}
    return Leftovers(f"The adapter {folder}", model, match.naming | state, list(misshapen), misshapen, spare, beside)


def _retarget(config: Any, layers: dict[str, str]) -> None:
    """Point the config at exactly these layers of the model. `layers` maps the model's names to the adapter's."""
    for field in ("rank_pattern", "alpha_pattern"):
        if pattern := getattr(config, field, None):
            by_layer = {}
            for layer, adapter_layer in layers.items():
                key = _peft().utils.other.get_pattern_key(list(pattern), adapter_layer)
                if key in pattern:
                    by_layer[layer] = pattern[key]
            setattr(config, field, by_layer)
    config.target_modules = "|".join(map(re.escape, layers))
    for field in ("task_type", "modules_to_save", "exclude_modules", "layers_to_transform", "layers_pattern"):
        setattr(config, field, None)
    config.base_model_name_or_path = None


def _merge_updates(
    model: nn.Module, config: Any, layers: dict[str, str], adapter: _AdapterTensors, folder: Path
) -> None:
    """Have PEFT merge the updates. `layers` maps the model's names for the adapted layers to the adapter's."""
    peft = _peft()
    _retarget(config, layers)
    state = {}
    for layer, adapter_layer in layers.items():
        for part, tensor in adapter.updates[f"{adapter_layer}.weight"].items():
            state[f"base_model.model.{layer}.{part}"] = tensor
    try:
        wrapped = peft.PeftModel(model, config)
        expected = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False)
        method_prefix = _method_prefix(config)
        missing = [key for key in expected if method_prefix in key and key not in state]
        hub.refuse_random_weights(missing, f"The adapter {folder}")
        if unexpected := peft.set_peft_model_state_dict(wrapped, state).unexpected_keys:
            raise ValueError(f"nothing takes {unexpected[0]}")
        wrapped.merge_and_unload()
    except (ValueError, RuntimeError, AttributeError) as error:
        raise _cannot_apply(folder, error) from error
