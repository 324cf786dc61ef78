"""The units in the headings of a table of colours: its illuminant, its scale and its colour space."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.tabular.table import Table

# A field of `Units` and its value.
Statement = tuple[str, Any]
# Each pattern matches one part of a unit, in lower case. None means that the part is allowed, and changes nothing.
Vocabulary = Mapping[str, Statement | None]

_DAYLIGHTS = ("D50", "D55", "D65", "D75")
_UNITLESS: Vocabulary = {r"-|a\.u\.|unitless|none": None}
CIELAB: Vocabulary = {
    **{name.lower(): ("illuminant", name) for name in _DAYLIGHTS},
    r"(2|10) ?(°|deg(rees?)?)?|observer|illuminant|sci|sce|m[0-3]": None,  # how it was measured
    r"cie ?(lab|lch|1931|1964|1976)?|lab|lch|1976": ("space", "CIELAB"),
    r"ok ?(lab|lch)": ("space", "Oklab"),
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
    space: str | None = None  # CIELAB or Oklab


def _parse_unit(unit: str, vocabulary: Vocabulary) -> list[Statement] | None:
    """Read a unit such as "D50/10°", part by part. Return None if a part is unknown."""
    rest = re.sub(r"(?<=\d) ?(–|—|\.\.+|…|to|-) ?(?=\d)", "-", unit.lower())  # "0 to 255" becomes "0-255"
    statements = []
    while rest := rest.lstrip(" ,;/_()[]"):
        for pattern, statement in vocabulary.items():
            if part := re.match(rf"(?:{pattern})(?=$|[ ,;/_()\[\]])", rest):
                if statement:
                    statements.append(statement)
                rest = rest[part.end() :]
                break
        else:
            return None
    return statements


def units_of(table: Table, headings: Sequence[str], vocabularies: Sequence[Vocabulary]) -> Units:
    """Read the units of one colour's columns. What one heading states holds for the others."""
    stated: dict[str, Any] = {}
    for heading, unit, vocabulary in zip(headings, table.units(*headings), vocabularies, strict=True):
        statements = _parse_unit(unit, vocabulary)
        if statements is None:
            raise ProbeError(
                f"{table.path} gives {heading} in {unit!r}, which we cannot convert. Give sRGB, or CIELAB under "
                f"{', '.join(_DAYLIGHTS)}."
            )
        for name, value in statements:
            if name in stated and stated[name] != value:
                raise ProbeError(f"{table.path} gives {heading} in {unit!r}, and the colour's other columns otherwise.")
            stated[name] = value
    return Units(**stated)


def refuse_other_space(table: Table, units: Units, *, is_rgb: bool) -> None:
    """Refuse a space or an illuminant that only a title or another column names: it may not apply to the values."""
    if is_rgb:
        headings_state_it = units.is_linear
        pattern = _OTHER_RGB
        advice = "Give sRGB"
    else:
        headings_state_it = units.illuminant is not None or units.space == "Oklab"
        pattern = _OTHER_LIGHT
        advice = "Name it in the headings, as in L* (D50) or L (OKLCH)"
    if headings_state_it:
        return
    texts = list(table.titles)
    for name in _STATING_COLUMNS:
        if table.has(name):
            texts += [f"{name}: {cell}" for cell in set(table.text(name))]
    for text in texts:
        if mention := re.search(rf"(?<![^\W_])({pattern})(?![^\W_])", text):  # as whole words
            raise ProbeError(
                f"{table.path} mentions {mention[0]}, and its headings do not. {advice}, or take that out."
            )
