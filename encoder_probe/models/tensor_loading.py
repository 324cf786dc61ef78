"""Copies a checkpoint into a model, whatever it was wrapped in, and accounts for every tensor on both sides."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.models import hub
from encoder_probe.models.checkpoint_files import Checkpoint, read_checkpoint
from encoder_probe.models.spare_tensors import Layout, Shapes
from encoder_probe.models.tensor_names import namings, numbered, parents, shared_prefixes, tails, unwrapped

_AVERAGED = re.compile(r"(^|[._])(ema|swa|avg|averaged?|teacher|momentum|target|encoder_k)", re.IGNORECASE)
_NEARLY_ALL, _TOO_FEW = 0.8, 0.5  # shares of the parameters


@dataclass
class Leftovers:
    """What loading left unmatched. Whether that matters depends on the readout, so it is judged later."""

    where: object
    model: nn.Module
    names: dict[str, Tensor]  # the model's tensors
    lacking: list[str] = field(default_factory=list)  # of those names
    misshapen: Shapes = field(default_factory=dict)  # the file's shapes for some of the lacking
    spare: Shapes = field(default_factory=dict)  # the file's other tensors within the model, in its naming
    beside: Shapes = field(default_factory=dict)  # and those outside it
    weights_set: str = ""

    def __bool__(self) -> bool:
        return bool(self.lacking or self.spare or self.beside)

    def refuse(self, used: set[int]) -> None:
        """Raise unless the tensors with the ids in `used` are all of the file's network."""
        lacking = [name for name in self.lacking if id(self.names[name]) in used]
        for name in filter(self.misshapen.__contains__, lacking):
            shapes = f"{tuple(self.misshapen[name])}, where this architecture has {tuple(self.names[name].shape)}"
            raise ProbeError(f"{self.where} has {name} of shape {shapes}.")
        hub.refuse_random_weights(lacking, self.where)
        for name in Layout(self.model, self.names, used).misplaced(self.spare, self.beside):
            raise ProbeError(
                f"{self.where} has {name}, for which this architecture has no place. Without it, another network "
                "would be measured. Build the one that was trained in a python: factory."
            )


def all_of(model: nn.Module) -> set[int]:
    return set(map(id, model.state_dict(keep_vars=True).values()))


def shapes_of(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    """Leave out counters and indices, which are not learnt."""
    return {name: each.shape for name, each in tensors.items() if each.is_floating_point()}


@dataclass(frozen=True)
class _Fit:
    """One way to read the file: its names that begin with `saved` stand for the model's that begin with `own`."""

    saved: str
    own: str
    names: dict[str, Tensor]  # the model's tensors, in one of its namings
    share: float  # of the parameters that the readout uses

    def key(self, name: str) -> str:
        return self.saved + name.removeprefix(self.own) if name.startswith(self.own) else ""

    @property
    def title(self) -> str:
        return self.saved.rstrip(".") or "(top level)"


def _fits(model: nn.Module, used: set[int], saved: Mapping[str, Tensor]) -> Iterator[_Fit]:
    prefixes = defaultdict(list)
    for key in saved:
        for tail in tails(key):
            prefixes[tail].append(key.removesuffix(tail))
    usual = namings(model)
    for names in (*usual, numbered(model, usual[0])):
        needed = {name: each for name, each in names.items() if id(each) in used and isinstance(each, nn.Parameter)}
        for own in shared_prefixes(needed):
            rests = {name.removeprefix(own): each.shape for name, each in needed.items()}
            votes = Counter(
                prefix
                for rest, shape in rests.items()
                for prefix in prefixes[rest]
                if saved[prefix + rest].shape == shape
            )
            yield from (_Fit(prefix, own, names, count / len(needed)) for prefix, count in votes.items())


def _sets(checkpoint: Checkpoint, fits: list[_Fit]) -> list[_Fit]:
    """Find the file's sets of weights. One that lacks a few counts, so that it is refused and not passed over."""
    best = max((fit.share for fit in fits), default=0)
    if best < 1 and any("lora_" in key for key in checkpoint.tensors):
        raise ProbeError(f"{checkpoint.path} holds a LoRA adapter. Merge it, or name the folder that PEFT saves.")
    if best < _TOO_FEW:
        found = f"Only {best:.0%} of this architecture's tensors are" if best else "No tensor of this architecture is"
        raise ProbeError(
            f"{found} in {checkpoint.path}, by name and shape. It begins with {', '.join(list(checkpoint.tensors)[:3])}"
            ". Name the architecture that was trained, or build it in a python: factory."
        )
    sets: list[_Fit] = []
    for fit in sorted(fits, key=lambda each: -each.share):
        is_repeat = any(fit.saved == each.saved + fit.own.removeprefix(each.own) for each in sets)
        if fit.share >= _NEARLY_ALL * best and not is_repeat:
            sets.append(fit)
    return sets


def _choose(path: Path, sets: list[_Fit], wanted: str) -> _Fit:
    """Take the weights that were trained before their average."""
    if not (allowed := [fit for fit in sets if wanted in fit.title]):
        raise ProbeError(f"{path} has no weights under {wanted!r}. It has {', '.join(fit.title for fit in sets)}.")
    taken = min(allowed, key=lambda fit: (fit.title != wanted, bool(_AVERAGED.search(fit.title))))
    if others := [fit.title for fit in sets if fit is not taken]:
        hint = "" if wanted else f" To choose, add #{others[0]} to the path."
        say(f"{path}: took the weights under {taken.title}, and not {', '.join(others)}.{hint}", error=True)
    return taken


def _beside(shapes: Shapes, prefix: str) -> Shapes:
    """Collect what lies outside `prefix`, by its names within the nearest module around that."""
    around = ["", *parents(prefix)][::-1]
    outside = {key: shape for key, shape in shapes.items() if not key.startswith(prefix)}
    return {key.removeprefix(next(filter(key.startswith, around))): shape for key, shape in outside.items()}


@torch.no_grad()
def copy_tensors(model: nn.Module, checkpoint: Checkpoint, used: set[int], wanted_set: str = "") -> Leftovers:
    """Copy, in place, the set of weights that has the most of the tensors with the ids in `used`."""
    saved = {unwrapped(key): tensor for key, tensor in checkpoint.tensors.items()}
    sets = _sets(checkpoint, list(_fits(model, used, saved)))
    fit = _choose(checkpoint.path, sets, wanted_set)
    found = {id(each): saved[fit.key(name)] for name, each in fit.names.items() if fit.key(name) in saved}
    lacking, misshapen = [], dict[str, torch.Size]()
    for name, tensor in fit.names.items():
        if (source := found.get(id(tensor))) is not None and source.shape == tensor.shape:
            tensor.copy_(source)
        elif isinstance(tensor, nn.Parameter) or (fit.key(name) and tensor.is_floating_point()):
            lacking.append(name)  # while a buffer of a wrapper around the set stays as it was built
            misshapen |= {} if source is None else {name: source.shape}
    elsewhere = tuple(each.saved for each in sets if not fit.saved.startswith(each.saved))
    shapes = {key: shape for key, shape in shapes_of(saved).items() if not key.startswith(elsewhere)}
    inside = {fit.own + key.removeprefix(fit.saved): each for key, each in shapes.items() if key.startswith(fit.saved)}
    spare = {name: shape for name, shape in inside.items() if name not in fit.names}
    beside = {} if wanted_set == fit.title else _beside(shapes, fit.saved)
    return Leftovers(checkpoint.path, model, fit.names, lacking, misshapen, spare, beside, fit.saved.rstrip("."))


def after_from_pretrained(model: nn.Module, weights: Path, report: Mapping[str, Collection[str]]) -> Leftovers:
    """Take the loading report of transformers or diffusers. They leave a wrapped model's weights unloaded."""
    names = model.state_dict(keep_vars=True)
    lacking, unexpected = sorted(report["missing_keys"]), sorted(report["unexpected_keys"])
    if not unexpected:
        return Leftovers(weights, model, names, lacking)
    checkpoint = read_checkpoint(weights)
    if len(lacking) > _TOO_FEW * len(names) or any(unwrapped(key) != key for key in unexpected):
        return copy_tensors(model, checkpoint, all_of(model))
    # The report has no shapes, and may have renamed the keys.
    by_tail = {tail: shape for key, shape in shapes_of(checkpoint.tensors).items() for tail in tails(key)}
    by_tail |= shapes_of(checkpoint.tensors)
    shapes = {key: next((by_tail[tail] for tail in tails(key) if tail in by_tail), None) for key in unexpected}
    spare = {key: shape for key, shape in shapes.items() if shape is not None}
    prefix = f"{getattr(model, 'base_model_prefix', '')}."
    if hasattr(model, prefix[:-1]) or not any(key.startswith(prefix) for key in checkpoint.tensors):
        return Leftovers(weights, model, names, lacking, spare=spare)
    heads = {key.partition(".")[0] for key in checkpoint.tensors if not key.startswith(prefix)}
    beside = {key: shape for key, shape in spare.items() if key.partition(".")[0] in heads}
    spare = {key.removeprefix(prefix): shape for key, shape in spare.items() if key not in beside}
    return Leftovers(weights, model, names, lacking, spare=spare, beside=beside)
