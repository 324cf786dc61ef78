"""The user's own reference colours, from a table."""

from pathlib import Path

import numpy as np

from encoder_probe.color.spaces import Floats
from encoder_probe.settings import as_path
from encoder_probe.stimuli.color_columns import layouts, read_colors
from encoder_probe.tabular.table import Table

References = tuple[tuple[str, float, float, float], ...]  # a name, and CIELAB under D65

_NAME_COLUMNS = ("name", "label", "reference", "colour name", "color name", "id", "colour", "color")
_FURTHEST = 200  # in a* and b*


def _read(path: Path, most: int) -> list[tuple[str, Floats]]:
    table = Table(path, *layouts().values(), needs="`name` and one of: hex; r, g, b; L, a, b; L, C, h")
    if len(table) > most:
        raise ValueError(f" has {len(table):,} colours, past the limit of {most:,} cells.")
    colors, used = read_colors(table)
    heading = next((each for each in _NAME_COLUMNS if table.has(each) and each not in used), None)
    names = table.text(heading) if heading else [""] * len(colors.lab)
    return [(" ".join(name.split()), lab) for name, (lab,) in zip(names, colors.lab, strict=True)]


def references_from(value: object, most: int) -> References:
    """From a file, or from rows of a name and L*, a*, b*, as a study stores them."""
    if not isinstance(value, list | tuple):
        rows = _read(as_path(value), most)
    else:
        try:
            rows = [(str(name), np.array([lightness, a, b], dtype=float)) for name, lightness, a, b in value]
        except (TypeError, ValueError):
            rows = []
        if not rows:
            raise ValueError(" must name one file, or list rows of a name and L*, a*, b*.")
    found: dict[tuple[float, ...], str] = {}
    names: set[str] = set()
    for given, lab in rows:
        name = given or "L{:.1f} a{:.1f} b{:.1f}".format(*lab)
        color = tuple((lab.round(9) + 0.0).tolist())  # hides the last bits, in which machines differ
        if not (0 <= color[0] <= 100 and np.abs(color[1:]).max() <= _FURTHEST):
            raise ValueError(f": {name} needs L* from 0 to 100, and a* and b* within ±{_FURTHEST}.")
        if color in found:
            raise ValueError(f": {found[color]} and {name} are the same colour, which would count twice.")
        if name in names:
            raise ValueError(f" has two colours called {name}.")
        found[color] = name
        names.add(name)
    return tuple((name, lightness, a, b) for (lightness, a, b), name in found.items())
