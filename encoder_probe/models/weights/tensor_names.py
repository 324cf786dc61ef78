"""The modules that hold a tensor, as its dotted name gives them. A module's path ends in a dot."""

import re
from collections.abc import Iterable

# What DataParallel, torch.compile, FSDP and activation checkpointing add to a tensor's name, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def tails(name: str) -> list[str]:
    """For a.b.c, list a.b.c, b.c and c."""
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def parents(name: str) -> list[str]:
    """For a.b.c, list a. and a.b."""
    return [name[: dot.end()] for dot in re.finditer(r"\.", name)]


def shared_prefixes(names: Iterable[str]) -> list[str]:
    """List the paths that hold all of `names`, from the empty one to the longest."""
    prefixes = [""]
    for paths_at_depth in zip(*map(parents, names), strict=False):
        if len(set(paths_at_depth)) > 1:
            break
        prefixes.append(paths_at_depth[0])
    return prefixes
