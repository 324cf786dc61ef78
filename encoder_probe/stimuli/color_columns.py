"""Colours in a user's table: as CIELAB, LCh, sRGB or hex."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, from_polar, lab_to_srgb, linear_to_srgb, srgb_to_lab
from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli import color_units
from encoder_probe.stimuli.color_units import CIELAB, HEX, HUE, LIGHTNESS, RGB, Units, Vocabulary
from encoder_probe.tabular.table import Table

_SAME_COLOUR = 1.0  # ΔE00; more than rounding to 8 bits makes
_ROUNDING = 0.01  # by which a converted sRGB value may pass 0 or 1
_SURELY_NOT_UNIT = 2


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
    found = [color_units.units_of(table, headings, vocabularies) for headings in ends]
    stated = next((units for units in found if units != Units()), Units())
    color_units.refuse_other_space(table, stated, is_rgb=vocabularies[0] is not LIGHTNESS)
    return [stated if units == Units() else units for units in found]


def _lab(table: Table, ends: Ends, *, polar: bool = False) -> Colors:
    values = _numbers(table, ends)
    units = _units(table, ends, LIGHTNESS, CIELAB, HUE if polar else CIELAB)
    lightness = values[..., 0]
    table.refuse((lightness < 0) | (lightness > 100), "L* must be from 0 to 100")
    table.refuse(polar & (values[..., 1] < 0), "chroma cannot be negative")
    if 0 < lightness.max() < _SURELY_NOT_UNIT:
        raise ProbeError(f"{table.path} seems to have lightness from 0 to 1. Give CIELAB's L*, from 0 to 100.")
    if any(any(table.has_percent_signs(*headings)) for headings in ends):
        raise ProbeError(f"{table.path} has CIELAB values in %. Give them as plain numbers.")
    if polar:
        values[..., 2] *= [360 / (each.full_scale or 360) for each in units]
        values = from_polar(values)
    adapted = [color_units.adapted_to_d65(values[:, end], each.illuminant) for end, each in enumerate(units)]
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
        valid = codes.str.fullmatch(r"(#|0x)?[0-9a-f]{6}|#[0-9a-f]{3}", case=False)
        table.refuse(~valid, f"{codes[valid.idxmin()]!r} is not a hex colour such as #c68642")
        digits = (re.sub(".", r"\g<0>\g<0>", code[1:]) if len(code) == 4 else code[-6:] for code in codes)
        levels.append([list(bytes.fromhex(each)) for each in digits])
    return Colors.from_srgb(np.stack(levels, axis=1) / 255)


# The most precise come first.
_WAYS: dict[tuple[str, ...], Callable[[Table, Ends], Colors]] = {
    ("L", "a", "b"): _lab,
    ("L", "C", "h"): _lch,
    ("lightness", "chroma", "hue"): _lch,
    ("r", "g", "b"): _srgb,
    ("red", "green", "blue"): _srgb,
    **{(heading,): _hex for heading in ("hex", "hex code", "hex colour", "hex color")},
}
# These hold hex codes only where nothing else gives the colour. Otherwise they may hold its name.
_LAST_RESORTS: dict[tuple[str, ...], Callable[[Table, Ends], Colors]] = {
    (heading,): _hex for heading in ("srgb", "rgb", "colour", "color")
}


def layouts(suffixes: Sequence[str] = ("",)) -> dict[tuple[str, ...], list[str]]:
    """For each way to give a colour, the headings that give one for every suffix."""
    return {way: [heading + suffix for suffix in suffixes for heading in way] for way in _WAYS | _LAST_RESORTS}


def read_colors(table: Table, suffixes: Sequence[str] = ("",)) -> tuple[Colors, list[str]]:
    """The colours, and the headings that gave them. A table may give them in several ways, if those agree."""
    present = {way: headings for way, headings in layouts(suffixes).items() if table.has(*headings)}
    found = []
    for way in [way for way in present if way in _WAYS] or list(present)[:1]:
        ends = [[heading + suffix for heading in way] for suffix in suffixes]
        found.append((present[way], (_WAYS | _LAST_RESORTS)[way](table, ends)))
    (used, colors), *others = found
    for headings, other in others:
        apart = ciede2000(colors.shown(), other.shown())
        why = f"the columns {', '.join(used)} and {', '.join(headings)} give different colours. Keep one set"
        table.refuse(apart > _SAME_COLOUR, why)
    if others:
        say(f"{table.path}: the colours are from the columns {', '.join(used)}.", error=True)
    return colors, used
