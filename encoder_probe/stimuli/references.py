"""The user's own reference colours, from a table."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, from_polar, srgb_to_lab
from encoder_probe.errors import ProbeError
from encoder_probe.settings import as_path
from encoder_probe.tabular import NoSuchColumns, read_table

References = tuple[tuple[str, float, float, float], ...]  # a name, and CIELAB under D65

_NAME_COLUMNS = ("name", "label", "reference", "colour name", "color name", "id")
_HEX_COLUMNS = ("hex", "hex code", "hex colour", "hex color", "colour", "color", "srgb", "rgb")
_SAME_COLOUR = 1.0  # ΔE00; more than rounding to 8 bits makes
_FURTHEST = 200  # in a* and b*


def _refuse(path: Path, wrong: "pd.Series[bool]", why: str) -> None:
    if wrong.any():
        raise ProbeError(f"{path}, line {wrong.idxmax()}: {why}.")


def _from_lab(path: Path, table: pd.DataFrame) -> Floats:
    lightness = table.iloc[:, 0]
    _refuse(path, ~lightness.between(0, 100), "L* must be from 0 to 100")
    if 0 < lightness.max() <= 1:
        raise ProbeError(f"{path} seems to have lightness from 0 to 1. Give CIELAB's L*, from 0 to 100.")
    return table.to_numpy()


def _from_lch(path: Path, table: pd.DataFrame) -> Floats:
    _refuse(path, table.iloc[:, 1] < 0, "chroma cannot be negative")
    return from_polar(_from_lab(path, table))


def _from_srgb(path: Path, table: pd.DataFrame) -> Floats:
    _refuse(path, ((table < 0) | (table > 255)).any(axis=1), "sRGB must be from 0 to 255, or from 0 to 1")
    levels = table.to_numpy()
    if levels.max() <= 1:
        if levels.any() and np.isin(levels, (0, 1)).all():
            raise ProbeError(f"{path} has only 0 and 1, so its scale is ambiguous. Give sRGB from 0 to 255.")
        return srgb_to_lab(levels)
    on_unit_scale = (table <= 1).all(axis=1) & (table % 1 > 0).any(axis=1)
    _refuse(path, on_unit_scale, "this colour seems to run from 0 to 1, and others from 0 to 255")
    return srgb_to_lab(levels / 255)


def _from_hex(path: Path, codes: "pd.Series[str]") -> Floats:
    # Three digits need their #: a spreadsheet makes 123 of 000123.
    valid = codes.str.fullmatch(r"(#|0x)?[0-9a-f]{6}|#[0-9a-f]{3}", case=False)
    _refuse(path, ~valid, f"{codes[valid.idxmin()]!r} is not a hex colour such as #c68642")
    digits = (re.sub(".", r"\g<0>\g<0>", code[1:]) if len(code) == 4 else code[-6:] for code in codes)
    return srgb_to_lab(np.array([list(bytes.fromhex(each)) for each in digits]) / 255)


_NUMBER_COLUMNS = {
    ("L", "a", "b"): _from_lab,
    ("L", "C", "h"): _from_lch,
    ("lightness", "chroma", "hue"): _from_lch,
    ("r", "g", "b"): _from_srgb,
    ("red", "green", "blue"): _from_srgb,
}


def _text_columns(path: Path, headings: tuple[str, ...]) -> dict[str, "pd.Series[str]"]:
    found = {}
    for heading in headings:
        with suppress(NoSuchColumns):
            found[heading] = read_table(path, text=[heading])[heading]
    return found


def _read(path: Path) -> list[tuple[str, Floats]]:
    """A table may give its colours in several ways, if they agree. The most precise is taken."""
    texts, ways = _text_columns(path, _HEX_COLUMNS), {}
    for headings, convert in _NUMBER_COLUMNS.items():
        with suppress(NoSuchColumns):
            table = read_table(path, numbers=headings)
            ways[", ".join(headings)] = pd.DataFrame(convert(path, table), table.index)
    if texts and (not ways or "hex" in next(iter(texts))):  # otherwise `colour` is the name
        heading = next(iter(texts))
        codes = texts.pop(heading)
        ways[heading] = pd.DataFrame(_from_hex(path, codes), codes.index)
    if not ways:
        raise ProbeError(f"{path} needs a header row with `name` and one of: hex; r, g, b; L, a, b; L, C, h.")
    (first, lab), *others = ways.items()
    for other, values in others:
        apart = pd.Series(ciede2000(lab.to_numpy(), values.reindex(lab.index).to_numpy()), lab.index)
        _refuse(path, ~(apart <= _SAME_COLOUR), f"the columns {first} and {other} give different colours. Keep one")
    names = [*_text_columns(path, _NAME_COLUMNS).values(), *(texts[key] for key in ("colour", "color") if key in texts)]
    return [(names[0].get(line, "") if names else "", color) for line, color in zip(lab.index, lab.values, strict=True)]


def references_from(value: object) -> References:
    """From a file, or from rows of a name and L*, a*, b*, as a study stores them."""
    if not isinstance(value, list | tuple):
        rows = _read(as_path(value))
    else:
        try:
            rows = [(str(name), np.array([lightness, a, b], dtype=float)) for name, lightness, a, b in value]
        except (TypeError, ValueError):
            rows = []
        if not rows:
            raise ValueError(" must name one file, or list rows of a name and L*, a*, b*.")
    found: dict[tuple[float, ...], str] = {}
    for given, lab in rows:
        name = given or "L{:.1f} a{:.1f} b{:.1f}".format(*lab)
        color = tuple((lab.round(9) + 0.0).tolist())  # hides the last bits, in which machines differ
        if not (0 <= color[0] <= 100 and np.abs(color[1:]).max() <= _FURTHEST):
            raise ValueError(f": {name} needs L* from 0 to 100, and a* and b* within ±{_FURTHEST}.")
        if color in found:
            raise ValueError(f": {found[color]} and {name} are the same colour, which would count twice.")
        if name in found.values():
            raise ValueError(f" has two colours called {name}.")
        found[color] = name
    return tuple((name, lightness, a, b) for (lightness, a, b), name in found.items())
