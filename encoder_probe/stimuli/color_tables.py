"""Colours from the user's tables: their columns, units and illuminants. What cannot be converted is refused."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import D65, Floats, from_polar, lab_to_srgb, linear_to_srgb, srgb_to_lab, xyz_to_srgb
from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.settings import as_path
from encoder_probe.tabular.table import Table

# Each pattern is of one part of a unit, in lower case. It sets a field of `Units`, or else says nothing new.
Vocabulary = Mapping[str, tuple[str, Any] | None]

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

_SAME_COLOUR = 1.0  # ΔE00; more than rounding to 8 bits makes
_ROUNDING = 0.01  # by which a converted sRGB value may pass 0 or 1
_SURELY_NOT_UNIT = 2
_OKLAB_CHROMAS = (0.02, 0.5)  # the largest of a palette's; CIELAB's is as small only for greys
_CSS = r"#[0-9a-f]{4}|#[0-9a-f]{8}|(rgba?|hsla?|hwb|(ok)?l(ab|ch)|color)\(.*\)"

References = tuple[tuple[str, float, float, float], ...]  # a name, and CIELAB under D65

NAME_COLUMNS = ("name", "label", "reference", "colour name", "color name", "id", "colour", "color")
_FURTHEST = 200  # in a* and b*


@dataclass(frozen=True)
class Units:
    illuminant: str | None = None
    full_scale: float | None = None  # white for sRGB, and a whole turn for a hue
    is_linear: bool = False
    space: str | None = None  # CIELAB or Oklab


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
    if units.is_linear if is_rgb else units.illuminant or units.space == "Oklab":
        return
    columns = (f"{name}: {cell}" for name in _STATING_COLUMNS if table.has(name) for cell in set(table.text(name)))
    for text in (*table.titles, *columns):
        if found := re.search(rf"(?<![^\W_])({_OTHER_RGB if is_rgb else _OTHER_LIGHT})(?![^\W_])", text):
            advice = "Give sRGB" if is_rgb else "Name it in the headings, as in L* (D50) or L (OKLCH)"
            raise ProbeError(f"{table.path} mentions {found[0]}, and its headings do not. {advice}, or take that out.")


def adapted_to_d65(lab: Floats, illuminant: str | None) -> Floats:
    """Adapt … × 3 CIELAB by the Bradford transform."""
    if illuminant in (None, "D65"):
        return lab
    import colour  # slow to import, and few tables need it

    white = colour.CCS_ILLUMINANTS["CIE 1931 2 Degree Standard Observer"][illuminant]
    xyz = colour.chromatic_adaptation(colour.Lab_to_XYZ(lab, white), colour.xy_to_XYZ(white), D65, transform="Bradford")
    return srgb_to_lab(xyz_to_srgb(xyz))


@dataclass(frozen=True)
class Colors:
    """Each is row × end × 3, under D65 and unclipped. A row of a table of pairs has two ends."""

    lab: Floats
    srgb: Floats

    @classmethod
    def from_srgb(cls, srgb: Floats) -> "Colors":
        return cls(srgb_to_lab(srgb), srgb)

    def shown(self) -> Floats:
        return srgb_to_lab(self.srgb.clip(0, 1))


Ends = Sequence[Sequence[str]]  # the headings of each end


def _numbers(table: Table, ends: Ends) -> Floats:
    return np.stack([table.numbers(*headings) for headings in ends], axis=1)


def _units(table: Table, ends: Ends, *vocabularies: Vocabulary) -> list[Units]:
    """Read each end's units. What one end states holds for an end that states nothing."""
    found = [units_of(table, headings, vocabularies) for headings in ends]
    stated = next((units for units in found if units != Units()), Units())
    refuse_other_space(table, stated, is_rgb=vocabularies[0] is not LIGHTNESS)
    return [stated if units == Units() else units for units in found]


def _from_oklab(table: Table, oklab: Floats) -> Colors:
    """Convert row × end × 3 Oklab, whose lightness runs to 1 or to 100."""
    import colour  # slow to import, and few tables need it

    table.refuse(np.hypot(oklab[..., 1], oklab[..., 2]) > _OKLAB_CHROMAS[1], "Oklab's chroma must be under 0.5")
    white = 1 if oklab[..., 0].max() < _SURELY_NOT_UNIT else 100
    return Colors.from_srgb(xyz_to_srgb(colour.Oklab_to_XYZ(oklab / [white, 1, 1])))


def _refuse_unstated_oklab(table: Table, ends: Ends, lab: Floats, units: Sequence[Units]) -> None:
    is_stated = any(each.space or each.illuminant for each in units) or "*" in "".join(table.headings(*ends[0]))
    least, most = _OKLAB_CHROMAS
    if not is_stated and least < np.hypot(lab[..., 1], lab[..., 2]).max() < most:
        raise ProbeError(
            f"{table.path} has no chroma above {most}, so it holds either Oklab's colours or CIELAB's greys. "
            "Say which in a heading: L (OKLCH), L (Oklab) or L*."
        )


def _lab(table: Table, ends: Ends, *, polar: bool = False) -> Colors:
    values = _numbers(table, ends)
    units = _units(table, ends, LIGHTNESS, CIELAB, HUE if polar else CIELAB)
    lightness = values[..., 0]
    table.refuse((lightness < 0) | (lightness > 100), "L* must be from 0 to 100")
    table.refuse(polar & (values[..., 1] < 0), "chroma cannot be negative")
    if polar:
        values[..., 2] *= [360 / (each.full_scale or 360) for each in units]
        values = from_polar(values)
    if (spaces := {each.space == "Oklab" for each in units}) == {True}:
        return _from_oklab(table, values)
    if len(spaces) > 1:
        raise ProbeError(f"{table.path} has both Oklab and CIELAB. Write it all alike.")
    if 0 < lightness.max() < _SURELY_NOT_UNIT:
        raise ProbeError(
            f"{table.path} seems to have lightness from 0 to 1. Give CIELAB's L*, from 0 to 100, or write L (OKLCH)."
        )
    _refuse_unstated_oklab(table, ends, values, units)
    if any(any(table.has_percent_signs(*headings)) for headings in ends):
        raise ProbeError(f"{table.path} has CIELAB values in %. Give them as plain numbers.")
    adapted = [adapted_to_d65(values[:, end], each.illuminant) for end, each in enumerate(units)]
    lab = np.stack(adapted, axis=1)
    return Colors(lab, lab_to_srgb(lab))


def _lch(table: Table, ends: Ends) -> Colors:
    return _lab(table, ends, polar=True)


def _evident_scale(table: Table, levels: Floats) -> int:
    """Find the value of white in a table that does not state it."""
    if levels.any() and np.isin(levels, (0, 1)).all():
        raise ProbeError(f"{table.path} has only 0 and 1, so its scale is ambiguous. Give sRGB from 0 to 255.")
    top = 1 if levels.max() < _SURELY_NOT_UNIT else 255
    on_unit_scale = (levels <= 1 + _ROUNDING).all(axis=2) & (levels % 1 > 0).any(axis=2)
    table.refuse(on_unit_scale & (top > 1), "this colour seems to run from 0 to 1, and others from 0 to 255")
    return top


def _srgb(table: Table, ends: Ends) -> Colors:
    units = _units(table, ends, RGB, RGB, RGB)
    in_percent = np.array([table.has_percent_signs(*headings) for headings in ends])
    levels = _numbers(table, ends) * np.where(in_percent, 100, 1)
    scales = {each.full_scale for each in units if each.full_scale}
    if in_percent.any() and scales != {100}:
        if scales or not in_percent.all():
            raise ProbeError(f"{table.path} has sRGB both in % and on another scale. Write it all alike.")
        scales = {100}
    if len(scales) > 1:
        raise ProbeError(f"{table.path} has sRGB on two scales. Write it all alike.")
    top = scales.pop() if scales else _evident_scale(table, levels)
    if top > 1 and not in_percent.all() and 0 < levels.max() <= 1:  # a workbook keeps 50% as 0.5
        raise ProbeError(f"{table.path} has no sRGB value above 1, though its headings say 0 to {top} or %.")
    table.refuse((levels < -_ROUNDING) | (levels > top + _ROUNDING), f"sRGB must be from 0 to {top} in this table")
    values = (levels / top).clip(0, 1)
    is_linear = np.array([[each.is_linear] for each in units])
    return Colors.from_srgb(np.where(is_linear, linear_to_srgb(values), values))


def _from_code(table: Table, line: object, code: str) -> Floats:
    """Give the sRGB of a hex code, or of an opaque colour in CSS's notation."""
    if not re.fullmatch(_CSS, code, re.IGNORECASE):
        digits = re.sub(".", r"\g<0>\g<0>", code[1:]) if len(code) == 4 else code[-6:]
        return np.array(list(bytes.fromhex(digits))) / 255
    from coloraide import Color  # slow to import, and few tables need it

    try:
        color = Color(code)
    except ValueError:
        raise table.error(line, f"{code!r} is no colour of CSS's") from None
    if color.alpha() < 1:
        raise table.error(line, f"{code!r} is partly transparent, so its colour depends on what is behind it")
    return np.array(color.convert("srgb").coords(nans=False))


def _hex(table: Table, ends: Ends) -> Colors:
    _units(table, ends, HEX)
    levels = []
    for (heading,) in ends:
        codes = table.text(heading)
        # Six digits can come of an exponent only if they end in 00, as 800000 does of 0080E4.
        changed = table.holds_numbers(heading) & ~codes.str.fullmatch(r"\d{4}(?!00)\d\d")
        why = f"the workbook holds the number {codes[changed.idxmax()]}, which may not be the hex code that was typed"
        table.refuse(changed, f"{why}. Type it again with a # before it")
        # Three digits need their #: a spreadsheet makes 123 of 000123.
        valid = codes.str.fullmatch(rf"(#|0x)?[0-9a-f]{{6}}|#[0-9a-f]{{3}}|{_CSS}", case=False)
        table.refuse(~valid, f"{codes[valid.idxmin()]!r} is not a hex colour such as #c68642")
        read = {code: _from_code(table, line, code) for line, code in codes.drop_duplicates().items()}
        levels.append([read[code] for code in codes])
    return Colors.from_srgb(np.stack(levels, axis=1))


# The most precise come first.
_WAYS: dict[tuple[str, ...], Callable[[Table, Ends], Colors]] = {
    ("L", "a", "b"): _lab,
    ("L", "C", "h"): _lch,
    ("lightness", "chroma", "hue"): _lch,
    ("r", "g", "b"): _srgb,
    ("red", "green", "blue"): _srgb,
    **{(heading,): _hex for heading in ("hex", "hex code", "hex colour", "hex color")},
}
# These may hold a colour's name. They hold codes where nothing else gives the colour, or every cell looks like one.
_LAST_RESORTS: dict[tuple[str, ...], Callable[[Table, Ends], Colors]] = {
    (heading,): _hex for heading in ("srgb", "rgb", "rgba", "css", "colour", "color")
}


def layouts(suffixes: Sequence[str] = ("",)) -> dict[tuple[str, ...], list[str]]:
    """List, for each way to give a colour, the headings that give one for every suffix."""
    return {way: [heading + suffix for suffix in suffixes for heading in way] for way in _WAYS | _LAST_RESORTS}


def ways_in(table: Table, suffixes: Sequence[str] = ("",)) -> dict[tuple[str, ...], list[str]]:
    """List the ways in which a table gives its colours, with their headings."""
    present = {way: headings for way, headings in layouts(suffixes).items() if table.has(*headings)}
    if ("L", "a", "b") in present:  # then C and H may be anything, such as Munsell's
        present.pop(("L", "C", "h"), None)

    def holds_codes(heading: str) -> bool:
        return bool(table.text(heading).str.fullmatch(rf"#[0-9a-f]{{3,8}}|{_CSS}", case=False).all())

    sure = {way: headings for way, headings in present.items() if way in _WAYS or all(map(holds_codes, headings))}
    return sure or dict(list(present.items())[:1])


def read_colors(table: Table, suffixes: Sequence[str] = ("",), without: Sequence[str] = ()) -> tuple[Colors, list[str]]:
    """Read the colours, and the headings that gave them. A table may give them in several ways, if those agree."""
    present = ways_in(table, suffixes)
    found = []
    for way in (way for way in present if way != without):
        ends = [[heading + suffix for heading in way] for suffix in suffixes]
        found.append((present[way], (_WAYS | _LAST_RESORTS)[way](table, ends)))
    (used, colors), *others = found
    for headings, other in others:
        apart = ciede2000(colors.shown(), other.shown())
        why = f"the columns {', '.join(used)} and {', '.join(headings)} give different colours. Keep one set"
        table.refuse(apart > _SAME_COLOUR, why)
    if others:
        notice(f"{table.path}: the colours are from the columns {', '.join(used)}.")
    return colors, used


def _read(path: Path, most: int) -> list[tuple[str, Floats]]:
    table = Table(path, *layouts().values(), needs="`name` and one of: hex; r, g, b; L, a, b; L, C, h")
    if len(table) > most:
        raise ValueError(f" has {len(table):,} colours, past the limit of {most:,} cells.")
    colors, used = read_colors(table)
    heading = next((each for each in NAME_COLUMNS if table.has(each) and each not in used), None)
    names = table.text(heading) if heading else [""] * len(colors.lab)
    return [(" ".join(name.split()), lab) for name, (lab,) in zip(names, colors.lab, strict=True)]


def references_from(value: object, most: int) -> References:
    """Read a file, or rows of a name and L*, a*, b*, as a study stores them."""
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
