"""Matches a file's tensors to a model's, under the names that they may have, and judges what is left over."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import torch
from torch import Tensor, nn

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.models.private import transformers_saved_tensors
from encoder_probe.models.weights import hub
from encoder_probe.models.weights.checkpoint_files import Checkpoint, read_checkpoint, tails, unwrapped

# DataParallel's, torch.compile's, FSDP's and activation checkpointing's, at any depth.

Shapes = Mapping[str, Sequence[int]]
_MASK_TOKEN = "mask_token"  # it lies where a prompt would, and stands in for hidden patches in training alone
_COLOR_CHANNELS = 3

_AVERAGED = re.compile(r"(^|[._])(ema|swa|avg|averaged?|teacher|momentum|target|encoder_k)", re.IGNORECASE)
_NEARLY_ALL, _TOO_FEW = 0.8, 0.5  # shares of the parameters


def parents(name: str) -> list[str]:
    """List a. and a.b. of a.b.c."""
    return [name[: dot.end()] for dot in re.finditer(r"\.", name)]


def shared_prefixes(names: Iterable[str]) -> list[str]:
    """List the paths that hold all of `names`, from the empty one to the longest."""
    levels = zip(*map(parents, names), strict=False)
    return ["", *(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))]


def numbered(model: nn.Module, names: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename as in `nn.Sequential(*model.children())`."""
    places = {name: str(place) for place, (name, _) in enumerate(model.named_children())}
    parts = ((*name.partition("."), tensor) for name, tensor in names.items())
    return {places.get(first, first) + dot + rest: tensor for first, dot, rest, tensor in parts}


def _as_saved(saved: dict[str, Tensor], own: dict[str, Tensor]) -> dict[str, Tensor]:
    by_memory = {(each.data_ptr(), each.shape): each for each in own.values()}
    renamed = {name: by_memory.get((each.data_ptr(), each.shape)) for name, each in saved.items()}
    renamed_ids = set(map(id, renamed.values()))
    # One that is split or fused on saving keeps its name, and so counts as missing from such a file.
    kept = {name: each for name, each in own.items() if id(each) not in renamed_ids}
    return {name: each for name, each in renamed.items() if each is not None} | kept


def namings(model: nn.Module) -> list[dict[str, Tensor]]:
    """List the model's tensors by their names in memory, and by those that transformers saves them under."""
    own = {name: each for name, each in model.state_dict(keep_vars=True).items() if isinstance(each, Tensor)}
    found = [own]
    if hasattr(model, "base_model_prefix"):
        found += [_as_saved(saved, own) for saved in transformers_saved_tensors(model, own)]
    return [{unwrapped(name): each for name, each in names.items()} for names in found]


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name)


class Layout:
    """A model's modules, and which of them reach the embedding. A module's path ends in a dot."""

    def __init__(self, model: nn.Module, names: Mapping[str, Tensor], used: set[int]) -> None:
        modules = {f"{unwrapped(name)}.": module for name, module in model.named_modules() if name}
        needed = {name: each for name, each in names.items() if id(each) in used and isinstance(each, nn.Parameter)}
        self._buffers = {unwrapped(name) for name, _ in model.named_buffers()}
        self._busy = {path for name, each in names.items() if id(each) in used for path in parents(name)}
        self._idle = {path for name in names for path in parents(name)} - self._busy
        self._root = shared_prefixes(needed)[-1]
        whole_models = (path for path, each in modules.items() if hasattr(each, "base_model_prefix"))
        backbones = (path for path, each in modules.items() if hasattr(each, "forward_features"))
        self._tops = {*shared_prefixes(needed), *whole_models, *backbones}
        # A module without parameters may be a slot for an optional layer. Those after the last layer are a head's.
        paths = list(modules)
        last = max((place for place, path in enumerate(paths) if path in self._busy), default=-1)
        self._slots = set(paths[: last + 1]) - self._busy - self._idle
        self._head_slots = {path for path in paths[last + 1 :] if not re.search(r"\.\d+\.", f".{path}")}
        self._widths = {each.shape[0] for each in needed.values() if each.ndim in (1, 4)} | {_COLOR_CHANNELS}
        self._projections = {each.shape for name, each in needed.items() if name.count(".") == 1}
        self._has_tokens = any(isinstance(each, nn.LayerNorm) for each in modules.values())

    def _is_further_stage(self, path: str, shapes: Shapes) -> bool:
        siblings = [each for each in self._busy if _without_numbers(each) == _without_numbers(path)]
        if not siblings or not (number := path.split(".")[-2]).isdecimal():
            return bool(siblings)
        is_between = any(int(each.split(".")[-2] or 0) > int(number) for each in siblings if each[-2].isdecimal())
        return is_between or any(len(shape) > 2 for shape in shapes.values())

    def _is_head(self, shapes: Shapes) -> bool:
        """Tell a head, which leads out to a width of its own, from a block, which leads back into the backbone."""
        matrices = [shape for shape in shapes.values() if len(shape) in (2, 4)]
        if not matrices:
            return not any(shape and shape[-1] in self._widths for shape in shapes.values())
        reads, writes = {shape[1] for shape in matrices}, {shape[0] for shape in matrices}
        if not reads & self._widths:
            return True
        if len(matrices) == 1 and len(matrices[0]) == 2:  # without a bias, it may be a table of prompts
            is_another_towers = tuple(matrices[0]) in self._projections
            return len(shapes) > 1 or not self._has_tokens or is_another_towers
        fused = {width * count for width in reads for count in (1, 2, 3)}  # as queries, keys and values are
        return bool(writes - fused)

    def _joins_the_input(self, name: str, shape: Sequence[int]) -> bool:
        """Tell prompt tokens, a pattern that is added to the image, or a mixing of its channels."""
        is_tokens = len(shape) == 3 and self._has_tokens and shape[-1] in self._widths and "." not in name
        is_image = len(shape) in (3, 4) and shape[-3] == _COLOR_CHANNELS and min(shape[-2:]) > 1 and "." not in name
        is_mixing = len(shape) == 4 and shape[0] == shape[1] == _COLOR_CHANNELS and name.count(".") <= 2
        return name != _MASK_TOKEN and (is_tokens or is_image or is_mixing)

    def misplaced(self, spare: Shapes, beside: Shapes) -> Iterator[str]:
        """Yield the names that are no head's. `spare` has the model's naming, and `beside` lies outside the model."""
        yield from (name for name, shape in beside.items() if self._joins_the_input(name, shape))
        bare = {}
        modules = dict[str, dict[str, Sequence[int]]]()
        for name, shape in spare.items():
            paths = parents(name)
            if name in self._buffers or name.rpartition(".")[2] == _MASK_TOKEN or self._idle.intersection(paths):
                continue
            within = max((path for path in paths if path in self._busy or path in self._slots), key=len, default="")
            rest = name.removeprefix(within)
            module = within + rest.partition(".")[0] + "."
            if within not in self._tops and module not in self._head_slots:
                yield name
            elif not name.startswith(self._root):
                yield from [name] if self._joins_the_input(rest, shape) else []
            elif "." in rest:
                modules.setdefault(module, {})[name] = shape
            else:
                bare[name] = shape
        head_widths = set()
        for path, shapes in modules.items():
            if self._is_further_stage(path, shapes) or not self._is_head(shapes):
                yield from shapes
            head_widths |= {side for shape in shapes.values() for side in shape[:2]} - self._widths
        yield from (name for name, shape in bare.items() if math.prod(shape) > 1 and shape[-1] not in head_widths)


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
        notice(f"{path}: took the weights under {taken.title}, and not {', '.join(others)}.{hint}")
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
    lacking = []
    misshapen = dict[str, torch.Size]()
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
