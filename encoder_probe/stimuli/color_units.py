"""The units and illuminants in the headings of a table's colours. What cannot be converted is refused by name."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from encoder_probe.color.spaces import D65, Floats, srgb_to_lab, xyz_to_srgb
from encoder_probe.errors import ProbeError
from encoder_probe.tabular.table import Table

# Each pattern is of one part of a unit, in lower case. It sets a field of `Units`, or else says nothing new.
Vocabulary = Mapping[str, tuple[str, Any] | None]

_DAYLIGHTS = ("D50", "D55", "D65", "D75")
_UNITLESS: Vocabulary = {r"-|a\.u\.|unitless|none": None}
CIELAB: Vocabulary = {
    **{name.lower(): ("illuminant", name) for name in _DAYLIGHTS},
    r"(2|10) ?(°|deg(rees?)?)?|observer|illuminant|sci|sce|m[0-3]": None,  # how it was measured
    r"cie ?(lab|lch|1931|1964|1976)?|lab|lch|1976": None,
    **_UNITLESS,
}
LIGHTNESS: Vocabulary = {r"%|0-100": None, **CIELAB}
HUE: Vocabulary = {
    r"°|deg(rees?)?|0-360": ("full_scale", 360),
    r"rad(ians?)?": ("full_scale", 2 * math.pi),
    r"turns?|0-1": ("full_scale", 1),
    **CIELAB,
}
RGB: Vocabulary = {
    r"%|percent|0-100": ("full_scale", 100),
    r"0-1(\.0)?": ("full_scale", 1),
    **{rf"(0-)?{2**bits - 1}|{bits}[ -]?bits?": ("full_scale", 2**bits - 1) for bits in (8, 10, 12, 16)},
    r"lin(ear)?": ("is_linear", True),
    r"s?rgb|d65|red|green|blue": None,
    **_UNITLESS,
}
HEX: Vocabulary = {r"s?rgb|#?rrggbb|hex|code|html|css|web|#|d65": None, **_UNITLESS}

_OTHER_LIGHT = r"D[567][05](?<!D65)|TL84|(?i:illuminant|light source)\W+(A|C|E|F\d+)|Hunter ?Lab|Ok[Ll](ab|ch)"
_OTHER_RGB = r"(?i:Adobe ?RGB|ProPhoto|(Display|DCI)[ -]?P3|(Rec|BT)\W*2020|linear s?RGB)"
_STATING_COLUMNS = ("illuminant", "white point", "light source", "colour space", "color space")


@dataclass(frozen=True)
class Units:
    illuminant: str | None = None
    full_scale: float | None = None  # white for sRGB, and a whole turn for a hue
    is_linear: bool = False


def _fields(unit: str, vocabulary: Vocabulary) -> list[tuple[str, Any]] | None:
    """Read a unit such as "D50/10°". None where a part of it is unknown."""
    rest = re.sub(r"(?<=\d) ?(–|—|\.\.+|…|to|-) ?(?=\d)", "-", unit.lower())
    found = []
    while rest := rest.lstrip(" ,;/_()[]"):
        for pattern, field in vocabulary.items():
            if part := re.match(rf"(?:{pattern})(?=$|[ ,;/_()\[\]])", rest):
                found += [field] if field else []
                rest = rest[part.end() :]
                break
        else:
            return None
    return found


def units_of(table: Table, headings: Sequence[str], vocabularies: Sequence[Vocabulary]) -> Units:
    """Read the units of one colour's columns. What one heading states holds for the others."""
    stated: dict[str, Any] = {}
    for heading, unit, vocabulary in zip(headings, table.units(*headings), vocabularies, strict=True):
        if (fields := _fields(unit, vocabulary)) is None:
            raise ProbeError(
                f"{table.path} gives {heading} in {unit!r}, which we cannot convert. Give sRGB, or CIELAB under "
                f"{', '.join(_DAYLIGHTS)}."
            )
        if any(stated.setdefault(name, value) != value for name, value in fields):
            raise ProbeError(f"{table.path} gives {heading} in {unit!r}, and the colour's other columns otherwise.")
    return Units(**stated)


def refuse_other_space(table: Table, units: Units, *, is_rgb: bool) -> None:
    """Refuse a space or an illuminant that only a title or a further column names, since it may not be the values'."""
    if units.is_linear if is_rgb else units.illuminant:
        return
    columns = (f"{name}: {cell}" for name in _STATING_COLUMNS if table.has(name) for cell in set(table.text(name)))
    for text in (*table.titles, *columns):
        if found := re.search(rf"(?<![^\W_])({_OTHER_RGB if is_rgb else _OTHER_LIGHT})(?![^\W_])", text):
            advice = "Give sRGB" if is_rgb else "Name the illuminant in the headings, as in L* (D50)"
            raise ProbeError(f"{table.path} mentions {found[0]}, and its headings do not. {advice}, or take that out.")


def adapted_to_d65(lab: Floats, illuminant: str | None) -> Floats:
    """Adapt … × 3 CIELAB by the Bradford transform."""
    if illuminant in (None, "D65"):
        return lab
    import colour  # slow to import, and few tables need it

    white = colour.CCS_ILLUMINANTS["CIE 1931 2 Degree Standard Observer"][illuminant]
    xyz = colour.chromatic_adaptation(colour.Lab_to_XYZ(lab, white), colour.xy_to_XYZ(white), D65, transform="Bradford")
    return srgb_to_lab(xyz_to_srgb(xyz))
