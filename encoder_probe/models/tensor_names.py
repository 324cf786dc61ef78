"""The names that a model's tensors may have in a file."""

import re
from collections.abc import Iterable
from copy import copy
from itertools import takewhile

from torch import Tensor, nn

# DataParallel's, torch.compile's, FSDP's and activation checkpointing's, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def tails(name: str) -> list[str]:
    """a.b.c, b.c and c."""
    return [name[start:] for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))]


def parents(name: str) -> list[str]:
    """a. and a.b. of a.b.c."""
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


def _as_saved(model: nn.Module, own: dict[str, Tensor]) -> dict[str, Tensor]:
    from transformers.core_model_loading import revert_weight_conversion

    by_memory = {(each.data_ptr(), each.shape): each for each in own.values()}
    saved = revert_weight_conversion(model, dict(own))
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
        found.append(_as_saved(model, own))
    if getattr(model, "_weight_conversions", None) is not None:  # it would be saved as it was loaded
        fresh = copy(model)
        del fresh._weight_conversions
        found.append(_as_saved(fresh, own))
    return [{unwrapped(name): each for name, each in names.items()} for names in found]
