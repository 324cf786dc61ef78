"""Reads `protocol.references`: the user's own named colours."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from encoder_probe.color.spaces import Floats
from encoder_probe.settings import as_path
from encoder_probe.stimuli.color_tables import NAME_COLUMNS, layouts, read_colors
from encoder_probe.tabular.table import Table

References = tuple[tuple[str, float, float, float], ...]  # a name, and CIELAB under D65

_FURTHEST = 200  # in a* and b*


def _from_file(path: Path, most: int) -> list[tuple[str, Floats]]:
    table = Table(path, *layouts().values(), needs="`name` and one of: hex; r, g, b; L, a, b; L, C, h")
    if len(table) > most:
        raise ValueError(f" has {len(table):,} colours, past the limit of {most:,} cells.")
    colors, color_headings = read_colors(table)
    name_headings = [heading for heading in NAME_COLUMNS if table.has(heading) and heading not in color_headings]
    names = table.text(name_headings[0]) if name_headings else [""] * len(colors.lab)
    return [(" ".join(name.split()), lab) for name, (lab,) in zip(names, colors.lab, strict=True)]


def _from_rows(rows: Sequence[Any]) -> list[tuple[str, Floats]]:
    try:
        colors = [(str(name), np.array([lightness, a, b], dtype=float)) for name, lightness, a, b in rows]
    except (TypeError, ValueError):
        colors = []
    if not colors:
        raise ValueError(" must name one file, or list rows of a name and L*, a*, b*.")
    return colors


def references_from(value: object, most: int) -> References:
    """Read a file, or rows of a name and L*, a*, b*, as a study stores them."""
    rows = _from_rows(value) if isinstance(value, list | tuple) else _from_file(as_path(value), most)
    name_of_color: dict[tuple[float, ...], str] = {}
    names: set[str] = set()
    for name, lab in rows:
        name = name or "L{:.1f} a{:.1f} b{:.1f}".format(*lab)
        color = tuple((lab.round(9) + 0.0).tolist())  # hides the last bits, in which machines differ
        if not (0 <= color[0] <= 100 and np.abs(color[1:]).max() <= _FURTHEST):
            raise ValueError(f": {name} needs L* from 0 to 100, and a* and b* within ±{_FURTHEST}.")
        if color in name_of_color:
            raise ValueError(f": {name_of_color[color]} and {name} are the same colour, which would count twice.")
        if name in names:
            raise ValueError(f" has two colours called {name}.")
        name_of_color[color] = name
        names.add(name)
    return tuple((name, lightness, a, b) for (lightness, a, b), name in name_of_color.items())
