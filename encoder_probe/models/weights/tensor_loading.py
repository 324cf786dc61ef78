"""Matches a file's tensors to a model's, under any of the names that they may have, and notes what is left over."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.models.private import transformers_saved_tensors
from encoder_probe.models.weights import hub
from encoder_probe.models.weights.checkpoint_files import Checkpoint, read_checkpoint
from encoder_probe.models.weights.spare_tensors import Layout, Shapes, used_parameters
from encoder_probe.models.weights.tensor_names import parents, shared_prefixes, tails, unwrapped

_AVERAGED = re.compile(r"(^|[._])(ema|swa|avg|averaged?|teacher|momentum|target|encoder_k)", re.IGNORECASE)
# Shares of the parameters.
_NEARLY_ALL = 0.8
_TOO_FEW = 0.5


def _as_sequential(model: nn.Module, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Name the tensors as `nn.Sequential(*model.children())` would."""
    numbers = {child: str(number) for number, (child, _) in enumerate(model.named_children())}
    renamed = {}
    for name, tensor in tensors.items():
        child, dot, rest = name.partition(".")
        renamed[numbers.get(child, child) + dot + rest] = tensor
    return renamed


def _as_saved(saved: dict[str, Tensor], in_memory: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give the model's tensors the names that they have in `saved`, whose tensors share their memory."""
    by_address = {(tensor.data_ptr(), tensor.shape): tensor for tensor in in_memory.values()}
    renamed = {}
    for name, tensor in saved.items():
        address = (tensor.data_ptr(), tensor.shape)
        if address in by_address:
            renamed[name] = by_address[address]
    renamed_ids = {id(tensor) for tensor in renamed.values()}
    # One that is split or fused on saving keeps its name, and so counts as missing from such a file.
    not_renamed = {name: tensor for name, tensor in in_memory.items() if id(tensor) not in renamed_ids}
    return renamed | not_renamed


def _unwrapped_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {unwrapped(name): tensor for name, tensor in tensors.items()}


def namings(model: nn.Module) -> list[dict[str, Tensor]]:
    """List the model's tensors by their names in memory, and then by those that transformers saves them under."""
    state = model.state_dict(keep_vars=True)
    in_memory = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    as_saved = []
    if hasattr(model, "base_model_prefix"):
        as_saved = [_as_saved(saved, in_memory) for saved in transformers_saved_tensors(model, in_memory)]
    return [_unwrapped_names(tensors) for tensors in (in_memory, *as_saved)]


@dataclass
class Leftovers:
    """What loading left unmatched. Whether that matters depends on the readout, so it is judged later."""

    where: object  # the file, for messages
    model: nn.Module
    names: dict[str, Tensor]  # the model's tensors, by name
    lacking: list[str] = field(default_factory=list)  # the names of those that the file did not fill
    misshapen: Shapes = field(default_factory=dict)  # the file's shapes, for those that it has in another shape
    spare: Shapes = field(default_factory=dict)  # the file's other tensors within the model, in its naming
    beside: Shapes = field(default_factory=dict)  # and those outside it
    weights_set: str = ""

    def __bool__(self) -> bool:
        return bool(self.lacking or self.spare or self.beside)

    def refuse(self, used: set[int]) -> None:
        """Raise if the file lacks a tensor whose id is in `used`, or holds a part of the backbone that has no place."""
        lacking = [name for name in self.lacking if id(self.names[name]) in used]
        for name in lacking:
            if name in self.misshapen:
                raise ProbeError(
                    f"{self.where} has {name} of shape {tuple(self.misshapen[name])}, "
                    f"where this architecture has {tuple(self.names[name].shape)}."
                )
        hub.refuse_random_weights(lacking, self.where)
        layout = Layout(self.model, self.names, used)
        misplaced = next(layout.misplaced(self.spare, self.beside), None)
        if misplaced is not None:
            raise ProbeError(
                f"{self.where} has {misplaced}, for which this architecture has no place. Without it, another network "
                "would be measured. Build the one that was trained in a python: factory."
            )


def all_of(model: nn.Module) -> set[int]:
    """Collect the ids of all the model's tensors."""
    return {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}


def shapes_of(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    """Collect the shapes, without those of counters and indices, which are not learnt."""
    return {name: tensor.shape for name, tensor in tensors.items() if tensor.is_floating_point()}


def moved(shapes: Shapes, old_prefix: str, new_prefix: str) -> Shapes:
    """Select the names that begin with `old_prefix`, and put `new_prefix` in its place."""
    inside = {name: shape for name, shape in shapes.items() if name.startswith(old_prefix)}
    return {new_prefix + name.removeprefix(old_prefix): shape for name, shape in inside.items()}


@dataclass(frozen=True)
class _Fit:
    """One way to read the file: its names under `file_prefix` stand for the model's under `model_prefix`."""

    file_prefix: str
    model_prefix: str
    tensors: dict[str, Tensor]  # the model's, in one of its namings
    share: float  # of the parameters that the readout uses, those that the file has in this way

    def key_in_file(self, name: str) -> str:
        """Return "" for a tensor that lies outside `model_prefix`."""
        if not name.startswith(self.model_prefix):
            return ""
        return self.file_prefix + name.removeprefix(self.model_prefix)

    def repeats(self, other: "_Fit") -> bool:
        """Tell whether this reads the same tensors as `other` does, only from further inside the model."""
        return self.file_prefix == other.file_prefix + self.model_prefix.removeprefix(other.model_prefix)

    @property
    def title(self) -> str:
        return self.file_prefix.rstrip(".") or "(top level)"


def _fits(model: nn.Module, used: set[int], saved: Mapping[str, Tensor]) -> Iterator[_Fit]:
    """Yield each way to read the file in which at least one used parameter has its name and shape."""
    prefixes_by_tail = defaultdict(list)
    for key in saved:
        for tail in tails(key):
            prefixes_by_tail[tail].append(key.removesuffix(tail))
    usual_namings = namings(model)
    for tensors in (*usual_namings, _as_sequential(model, usual_namings[0])):
        parameters = used_parameters(tensors, used)
        for model_prefix in shared_prefixes(parameters):
            matches: Counter[str] = Counter()
            for name, parameter in parameters.items():
                tail = name.removeprefix(model_prefix)
                for file_prefix in prefixes_by_tail[tail]:
                    if saved[file_prefix + tail].shape == parameter.shape:
                        matches[file_prefix] += 1
            for file_prefix, count in matches.items():
                yield _Fit(file_prefix, model_prefix, tensors, count / len(parameters))


def _check_architecture(checkpoint: Checkpoint, best_share: float) -> None:
    if best_share < 1 and any("lora_" in key for key in checkpoint.tensors):
        raise ProbeError(f"{checkpoint.path} holds a LoRA adapter. Merge it, or name the folder that PEFT saves.")
    if best_share >= _TOO_FEW:
        return
    if best_share:
        subject = f"Only {best_share:.0%} of this architecture's tensors are"
    else:
        subject = "No tensor of this architecture is"
    first_keys = ", ".join(list(checkpoint.tensors)[:3])
    raise ProbeError(
        f"{subject} in {checkpoint.path}, by name and shape. It begins with {first_keys}. "
        "Name the architecture that was trained, or build it in a python: factory."
    )


def _weight_sets(checkpoint: Checkpoint, fits: list[_Fit]) -> list[_Fit]:
    """Find the file's sets of weights, such as a model and its moving average.

    A set that lacks a few tensors counts too, so that it is refused and not silently skipped.
    """
    best_share = max((fit.share for fit in fits), default=0)
    _check_architecture(checkpoint, best_share)
    sets: list[_Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.share):
        if fit.share >= _NEARLY_ALL * best_share and not any(fit.repeats(other) for other in sets):
            sets.append(fit)
    return sets


def _choose_set(path: Path, sets: list[_Fit], wanted: str) -> _Fit:
    """Take the set that the user named. Otherwise prefer the trained weights to their moving average."""
    candidates = [fit for fit in sets if wanted in fit.title]
    if not candidates:
        raise ProbeError(f"{path} has no weights under {wanted!r}. It has {', '.join(fit.title for fit in sets)}.")
    exactly_named = [fit for fit in candidates if fit.title == wanted]
    not_averaged = [fit for fit in candidates if not _AVERAGED.search(fit.title)]
    chosen = (exactly_named or not_averaged or candidates)[0]
    if others := [fit.title for fit in sets if fit is not chosen]:
        hint = "" if wanted else f" To choose, add #{others[0]} to the path."
        notice(f"{path}: took the weights under {chosen.title}, and not {', '.join(others)}.{hint}")
    return chosen


def _outside(shapes: Shapes, prefix: str) -> Shapes:
    """Collect what lies outside `prefix`. Each is named from the innermost module that holds both it and `prefix`."""
    innermost_first = [*reversed(parents(prefix)), ""]
    outside = {}
    for key, shape in shapes.items():
        if not key.startswith(prefix):
            holder = next(path for path in innermost_first if key.startswith(path))
            outside[key.removeprefix(holder)] = shape
    return outside


def _copy_set(fit: _Fit, saved: Mapping[str, Tensor]) -> tuple[list[str], Shapes]:
    """Copy the tensors that fit. Return the names of the others, and the file's shape for any that it has."""
    # By id, since the file may hold tied weights under only one of their names.
    sources = {}
    for name, tensor in fit.tensors.items():
        key = fit.key_in_file(name)
        if key in saved:
            sources[id(tensor)] = saved[key]
    lacking = []
    misshapen = {}
    for name, tensor in fit.tensors.items():
        source = sources.get(id(tensor))
        if source is not None and source.shape == tensor.shape:
            tensor.copy_(source)
            continue
        # A buffer of a wrapper around the set stays as it was built.
        should_be_in_file = isinstance(tensor, nn.Parameter) or (fit.key_in_file(name) and tensor.is_floating_point())
        if should_be_in_file:
            lacking.append(name)
            if source is not None:
                misshapen[name] = source.shape
    return lacking, misshapen


@torch.no_grad()
def copy_tensors(model: nn.Module, checkpoint: Checkpoint, used: set[int], wanted_set: str = "") -> Leftovers:
    """Copy into the model the set of weights that best covers the tensors whose ids are in `used`."""
    saved = _unwrapped_names(checkpoint.tensors)
    sets = _weight_sets(checkpoint, list(_fits(model, used, saved)))
    fit = _choose_set(checkpoint.path, sets, wanted_set)
    lacking, misshapen = _copy_set(fit, saved)
    other_sets = tuple(other.file_prefix for other in sets if not fit.file_prefix.startswith(other.file_prefix))
    shapes = {key: shape for key, shape in shapes_of(saved).items() if not key.startswith(other_sets)}
    inside = moved(shapes, fit.file_prefix, fit.model_prefix)
    spare = {name: shape for name, shape in inside.items() if name not in fit.tensors}
    beside = {} if wanted_set == fit.title else _outside(shapes, fit.file_prefix)
    weights_set = fit.file_prefix.rstrip(".")
    return Leftovers(checkpoint.path, model, fit.tensors, lacking, misshapen, spare, beside, weights_set)


def _shapes_in_file(keys: list[str], checkpoint: Checkpoint) -> Shapes:
    """Look up the keys of a loading report. The library may have renamed them, so the longest shared tail decides."""
    saved_shapes = shapes_of(checkpoint.tensors)
    by_tail = {tail: shape for key, shape in saved_shapes.items() for tail in tails(key)}
    by_tail |= saved_shapes
    shapes = {}
    for key in keys:
        known_tails = [tail for tail in tails(key) if tail in by_tail]
        if known_tails:
            shapes[key] = by_tail[known_tails[0]]
    return shapes


def after_from_pretrained(model: nn.Module, weights: Path, report: Mapping[str, Collection[str]]) -> Leftovers:
    """Read the loading report of transformers or diffusers.

    They do not load weights that were saved from inside a wrapper, so those are copied in here.
    """
    tensors = model.state_dict(keep_vars=True)
    lacking = sorted(report["missing_keys"])
    unexpected = sorted(report["unexpected_keys"])
    if not unexpected:
        return Leftovers(weights, model, tensors, lacking)
    checkpoint = read_checkpoint(weights)
    was_wrapped = len(lacking) > _TOO_FEW * len(tensors) or any(unwrapped(key) != key for key in unexpected)
    if was_wrapped:
        return copy_tensors(model, checkpoint, all_of(model))
    spare = _shapes_in_file(unexpected, checkpoint)
    base_name = getattr(model, "base_model_prefix", "")
    prefix = f"{base_name}."
    if hasattr(model, base_name) or not any(key.startswith(prefix) for key in checkpoint.tensors):
        return Leftovers(weights, model, tensors, lacking, spare=spare)
    # The file holds a model with heads, and only its base was loaded.
    heads = {key.partition(".")[0] for key in checkpoint.tensors if not key.startswith(prefix)}
    beside = {key: shape for key, shape in spare.items() if key.partition(".")[0] in heads}
    spare = {key.removeprefix(prefix): shape for key, shape in spare.items() if key not in beside}
    return Leftovers(weights, model, tensors, lacking, spare=spare, beside=beside)
