"""The modules that hold a tensor, as its dotted name gives them. A module's path ends in a dot."""

import re
from collections.abc import Iterable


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
