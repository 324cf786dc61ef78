"""Applies a PEFT adapter to a model. PEFT's own loader passes over tensors whose names do not match; this refuses."""

import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.weights import files, hub
from encoder_probe.models.weights.checkpoint_files import read_checkpoint, tails, unwrapped
from encoder_probe.models.weights.tensor_loading import Leftovers, namings, shapes_of

_TEXT = re.compile(r"(^|\.)(language_model|text_model|text_projection|lm_head|text)\.|^model\.layers\.")
_NUMBERED = re.compile(r"(^|\.)\d+\.")


def is_adapter(folder: Path) -> bool:
    return any((folder / name).exists() for name in (files.ADAPTER_CONFIG, *files.ADAPTER_WEIGHTS))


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


def attach_adapter(model: nn.Module, folder: Path) -> nn.Module:
    """Attach all of it, unmerged: half-precision weights would round a small change away."""
    peft = _peft()
    on_host = {"torch_device": "cpu"}  # or PEFT reads the file onto a GPU, wherever the model is
    try:
        with warnings.catch_warnings(action="ignore"):  # of missing keys, which are refused below
            wrapped = peft.PeftModel.from_pretrained(model, str(folder), **on_host)
            # Again, since only this call says what it passed over.
            found = wrapped.load_adapter(str(folder), "default", **on_host)
    except (ValueError, RuntimeError, KeyError) as error:
        raise ProbeError(f"The adapter {folder} cannot be applied to this model ({describe(error)}).") from error
    if stray := [*found.unexpected_keys, *found.missing_keys]:
        raise ProbeError(
            f"The adapter {folder} does not fit this model: {len(stray)} tensors have no counterpart, such as "
            f"{stray[0]}. It may have been trained on another model, or under another release of transformers."
        )
    return wrapped


def _places(model: nn.Module, wanted: set[str]) -> tuple[dict[str, str], tuple[str, str], dict[str, Tensor]]:
    """Find the model's own names for those of `wanted` that it has.

    With them come the adapter's prefix and the model's that fit the most, and the naming in which they do.
    """
    own_name = {id(each): name for name, each in model.state_dict(keep_vars=True).items()}
    fits = []
    for names in namings(model):
        by_tail: dict[str, list[str]] = {}
        for name in names:
            for tail in tails(name)[:4]:
                by_tail.setdefault(tail, []).append(name)
        pairs = [
            ((key.removesuffix(tail), name.removesuffix(tail)), key, name)
            for key in sorted(wanted)
            for tail in tails(key)[:4]
            for name in by_tail.get(tail, ())
        ]
        # A prefix that leaves out a layer's number would put one layer's adapter on another.
        votes = Counter(prefixes for prefixes, *_ in pairs if not _NUMBERED.search(".".join(prefixes)))
        chosen = max(votes, key=lambda each: (votes[each], -len("".join(each))), default=("", ""))
        found = {key: own_name[id(names[name])] for prefixes, key, name in pairs if prefixes == chosen}
        fits.append((found, chosen, names))
    return max(fits, key=lambda fit: len(fit[0]))


@torch.no_grad()
def merge_adapter(model: nn.Module, folder: Path, *, with_text: bool) -> Leftovers:
    """Merge in place. What it has for a text tower or a language model is left out, unless `with_text`."""
    peft = _peft()
    snapshot = hub.locate(str(folder), files.ADAPTER_WEIGHTS, [(files.ADAPTER_CONFIG,)])
    snapshot.refuse_rivals()
    config = peft.PeftConfig.from_pretrained(str(folder))
    mark = peft.mapping.PEFT_TYPE_TO_PREFIX_MAPPING.get(config.peft_type, "(none)")
    parts: dict[str, dict[str, Tensor]] = {}  # by the weight of the layer that they adapt
    whole: dict[str, Tensor] = {}  # trained in full
    saved = read_checkpoint(snapshot.weights).tensors
    has_visual = any(".visual." in key for key in saved)
    for key, tensor in saved.items():
        key = unwrapped(key).removeprefix("base_model.model.").replace(".base_layer.", ".")
        is_open_clips_text = has_visual and key.startswith("transformer.")  # its image tower has one too
        if not with_text and (is_open_clips_text or _TEXT.search(key)):
            continue
        layer, is_part, rest = key.partition(f".{mark}")
        if is_part:
            parts.setdefault(f"{layer}.weight", {})[mark + rest] = tensor
        else:
            whole[key] = tensor
    places, (saved_prefix, own_prefix), names = _places(model, {*parts, *whole})
    own = model.state_dict(keep_vars=True)
    if stray := sorted(key for key in parts if key not in places and _NUMBERED.search(key)):
        raise ProbeError(f"The adapter {folder} changes {stray[0]}, which this model does not have.")
    misshapen = {}
    for key in whole.keys() & places:
        if own[places[key]].shape == whole[key].shape:
            own[places[key]].copy_(whole[key])
        else:
            misshapen[places[key]] = whole[key].shape
    unplaced = {key: each for key, each in whole.items() if key not in places}
    for key in parts.keys() - places:
        unplaced |= {key.removesuffix("weight") + rest: each for rest, each in parts[key].items()}
    shapes = shapes_of(unplaced)
    spare = {own_prefix + key.removeprefix(saved_prefix): shapes[key] for key in shapes if key.startswith(saved_prefix)}
    beside = {key: shape for key, shape in shapes.items() if not key.startswith(saved_prefix)}
    layers = {places[key].removesuffix(".weight"): key.removesuffix(".weight") for key in parts if key in places}
    if layers:
        _merge(peft, model, config, layers, parts, folder)
    elif not places:
        notice(f"The adapter {folder} changes nothing in the image encoder.")
    return Leftovers(f"The adapter {folder}", model, names | own, list(misshapen), misshapen, spare, beside)


def _merge(
    peft: Any, model: nn.Module, config: Any, layers: dict[str, str], parts: dict[str, dict[str, Tensor]], folder: Path
) -> None:
    """Merge the adapter. `layers` has the adapter's name for each of the model's."""
    for field in ("rank_pattern", "alpha_pattern"):
        if pattern := getattr(config, field, None):
            keys = {own: peft.utils.other.get_pattern_key(list(pattern), saved) for own, saved in layers.items()}
            setattr(config, field, {own: pattern[key] for own, key in keys.items() if key in pattern})
    config.target_modules = "|".join(map(re.escape, layers))
    for field in ("task_type", "modules_to_save", "exclude_modules", "layers_to_transform", "layers_pattern"):
        setattr(config, field, None)
    config.base_model_name_or_path = None
    given = {
        f"base_model.model.{own}.{rest}": tensor
        for own, saved in layers.items()
        for rest, tensor in parts[f"{saved}.weight"].items()
    }
    try:
        wrapped = peft.PeftModel(model, config)
        expected = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False)
        mark = peft.mapping.PEFT_TYPE_TO_PREFIX_MAPPING[config.peft_type]
        hub.refuse_random_weights(
            (key for key in expected if mark in key and key not in given), f"The adapter {folder}"
        )
        if unexpected := peft.set_peft_model_state_dict(wrapped, given).unexpected_keys:
            raise ValueError(f"nothing takes {unexpected[0]}")
        wrapped.merge_and_unload()
    except (ValueError, RuntimeError, AttributeError) as error:
        raise ProbeError(f"The adapter {folder} cannot be applied to this model ({describe(error)}).") from error
