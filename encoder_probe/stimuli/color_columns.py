"""Colours in a user's table: as CIELAB, LCh, sRGB or hex."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, from_polar, lab_to_srgb, srgb_to_lab
from encoder_probe.console import say
from encoder_probe.errors import ProbeError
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


def _lab(table: Table, ends: Ends, *, polar: bool = False) -> Colors:
    values = _numbers(table, ends)
    lightness = values[..., 0]
    table.refuse((lightness < 0) | (lightness > 100), "L* must be from 0 to 100")
    table.refuse(polar & (values[..., 1] < 0), "chroma cannot be negative")
    if 0 < lightness.max() < _SURELY_NOT_UNIT:
        raise ProbeError(f"{table.path} seems to have lightness from 0 to 1. Give CIELAB's L*, from 0 to 100.")
    lab = from_polar(values) if polar else values
    return Colors(lab, lab_to_srgb(lab))


def _lch(table: Table, ends: Ends) -> Colors:
    return _lab(table, ends, polar=True)


def _srgb(table: Table, ends: Ends) -> Colors:
    levels = _numbers(table, ends)
    if levels.any() and np.isin(levels, (0, 1)).all():
        raise ProbeError(f"{table.path} has only 0 and 1, so its scale is ambiguous. Give sRGB from 0 to 255.")
    top = 1 if levels.max() < _SURELY_NOT_UNIT else 255
    table.refuse((levels < -_ROUNDING) | (levels > top + _ROUNDING), f"sRGB must be from 0 to {top} in this table")
    on_unit_scale = (levels <= 1 + _ROUNDING).all(axis=2) & (levels % 1 > 0).any(axis=2)
    table.refuse(on_unit_scale & (top > 1), "this colour seems to run from 0 to 1, and others from 0 to 255")
    return Colors.from_srgb((levels / top).clip(0, 1))


def _hex(table: Table, ends: Ends) -> Colors:
    levels = []
    for codes in (table.text(heading) for (heading,) in ends):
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
