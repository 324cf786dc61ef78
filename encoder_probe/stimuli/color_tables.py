"""Reads the colours in a user's table, in any of several notations. What cannot be converted is refused.

A row has one colour, or two in a table of pairs. Those are called its ends.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import D65, Floats, from_polar, lab_to_srgb, linear_to_srgb, srgb_to_lab, xyz_to_srgb
from encoder_probe.console import notice
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.color_units import (
    CIELAB,
    HEX,
    HUE,
    LIGHTNESS,
    RGB,
    Units,
    Vocabulary,
    refuse_other_space,
    units_of,
)
from encoder_probe.tabular.table import Table

NAME_COLUMNS = ("name", "label", "reference", "colour name", "color name", "id", "colour", "color")

_SAME_COLOUR = 1.0  # ΔE00; more than rounding to 8 bits makes
_ROUNDING = 0.01  # by which a converted sRGB value may pass 0 or 1
_BEYOND_UNIT_SCALE = 2  # a value as high as this is surely not on a scale of 0 to 1
# An Oklab palette's largest chroma lies between these. In CIELAB only greys have so little.
_LEAST_OKLAB_CHROMA, _MOST_OKLAB_CHROMA = 0.02, 0.5
_CSS = r"#[0-9a-f]{4}|#[0-9a-f]{8}|(rgba?|hsla?|hwb|(ok)?l(ab|ch)|color)\(.*\)"

Notation = tuple[str, ...]  # the headings that together give a colour, such as L, a and b
Ends = Sequence[Sequence[str]]  # the headings of each end


def adapted_to_d65(lab: Floats, illuminant: str | None) -> Floats:
    """Adapt … × 3 CIELAB by the Bradford transform."""
    if illuminant in (None, "D65"):
        return lab
    import colour  # slow to import, and few tables need it

    white = colour.CCS_ILLUMINANTS["CIE 1931 2 Degree Standard Observer"][illuminant]
    xyz = colour.Lab_to_XYZ(lab, white)
    adapted = colour.chromatic_adaptation(xyz, colour.xy_to_XYZ(white), D65, transform="Bradford")
    return srgb_to_lab(xyz_to_srgb(adapted))


@dataclass(frozen=True)
class Colors:
    """Both arrays are row × end × 3, under D65 and unclipped."""

    lab: Floats
    srgb: Floats

    @classmethod
    def from_srgb(cls, srgb: Floats) -> "Colors":
        return cls(srgb_to_lab(srgb), srgb)

    def shown(self) -> Floats:
        """Return the CIELAB that is left after clipping to sRGB."""
        return srgb_to_lab(self.srgb.clip(0, 1))


def _numbers(table: Table, ends: Ends) -> Floats:
    return np.stack([table.numbers(*headings) for headings in ends], axis=1)


def _percent_signs(table: Table, ends: Ends) -> NDArray[np.bool_]:
    """Return end × 3, true for a column whose cells have % signs."""
    return np.array([table.has_percent_signs(*headings) for headings in ends])


def _units(table: Table, ends: Ends, *vocabularies: Vocabulary, is_rgb: bool) -> list[Units]:
    """Read each end's units. What one end states holds for an end that states nothing."""
    unstated = Units()
    by_end = [units_of(table, headings, vocabularies) for headings in ends]
    stated = next((units for units in by_end if units != unstated), unstated)
    refuse_other_space(table, stated, is_rgb=is_rgb)
    return [stated if units == unstated else units for units in by_end]


def _chroma(lab: Floats) -> Floats:
    return np.hypot(lab[..., 1], lab[..., 2])


def _from_oklab(table: Table, oklab: Floats) -> Colors:
    """Convert row × end × 3 Oklab, whose lightness runs to 1 or to 100."""
    import colour  # slow to import, and few tables need it

    table.refuse(_chroma(oklab) > _MOST_OKLAB_CHROMA, "Oklab's chroma must be under 0.5")
    white = 1 if oklab[..., 0].max() < _BEYOND_UNIT_SCALE else 100
    xyz = colour.Oklab_to_XYZ(oklab / [white, 1, 1])
    return Colors.from_srgb(xyz_to_srgb(xyz))


def _refuse_unstated_oklab(table: Table, ends: Ends, lab: Floats, units: Sequence[Units]) -> None:
    if any(end.space or end.illuminant for end in units):
        return
    if any("*" in heading for heading in table.headings(*ends[0])):  # as in L*, which is CIELAB's
        return
    if _LEAST_OKLAB_CHROMA < _chroma(lab).max() < _MOST_OKLAB_CHROMA:
        raise ProbeError(
            f"{table.path} has no chroma above {_MOST_OKLAB_CHROMA}, so it holds either Oklab's colours or CIELAB's "
            "greys. Say which in a heading: L (OKLCH), L (Oklab) or L*."
        )


def _read_lab(table: Table, ends: Ends, *, polar: bool = False) -> Colors:
    """Read CIELAB or Oklab, or with `polar` their LCh."""
    values = _numbers(table, ends)
    units = _units(table, ends, LIGHTNESS, CIELAB, HUE if polar else CIELAB, is_rgb=False)
    lightness = values[..., 0]
    table.refuse((lightness < 0) | (lightness > 100), "L* must be from 0 to 100")
    if polar:
        table.refuse(values[..., 1] < 0, "chroma cannot be negative")
        whole_turns = [end.full_scale or 360 for end in units]
        values[..., 2] *= [360 / turn for turn in whole_turns]
        values = from_polar(values)

    is_oklab = [end.space == "Oklab" for end in units]
    if all(is_oklab):
        return _from_oklab(table, values)
    if any(is_oklab):
        raise ProbeError(f"{table.path} has both Oklab and CIELAB. Write it all alike.")
    if 0 < lightness.max() < _BEYOND_UNIT_SCALE:
        raise ProbeError(
            f"{table.path} seems to have lightness from 0 to 1. Give CIELAB's L*, from 0 to 100, or write L (OKLCH)."
        )
    _refuse_unstated_oklab(table, ends, values, units)
    if _percent_signs(table, ends).any():
        raise ProbeError(f"{table.path} has CIELAB values in %. Give them as plain numbers.")
    adapted = [adapted_to_d65(values[:, index], end.illuminant) for index, end in enumerate(units)]
    lab = np.stack(adapted, axis=1)
    return Colors(lab, lab_to_srgb(lab))


def _read_lch(table: Table, ends: Ends) -> Colors:
    return _read_lab(table, ends, polar=True)


def _stated_white(table: Table, units: Sequence[Units], in_percent: NDArray[np.bool_]) -> float | None:
    """Return the sRGB value of white, if the headings or the cells' % signs state it."""
    scales = {end.full_scale for end in units if end.full_scale}
    if in_percent.any() and scales != {100}:
        if scales or not in_percent.all():
            raise ProbeError(f"{table.path} has sRGB both in % and on another scale. Write it all alike.")
        return 100
    if len(scales) > 1:
        raise ProbeError(f"{table.path} has sRGB on two scales. Write it all alike.")
    return scales.pop() if scales else None


def _inferred_white(table: Table, levels: Floats) -> int:
    """Infer the sRGB value of white from row × end × 3 values, in a table that does not state it."""
    if levels.any() and np.isin(levels, (0, 1)).all():
        raise ProbeError(f"{table.path} has only 0 and 1, so its scale is ambiguous. Give sRGB from 0 to 255.")
    if levels.max() < _BEYOND_UNIT_SCALE:
        return 1
    is_small = (levels <= 1 + _ROUNDING).all(axis=2)
    has_fraction = (levels % 1 > 0).any(axis=2)
    table.refuse(is_small & has_fraction, "this colour seems to run from 0 to 1, and others from 0 to 255")
    return 255


def _read_srgb(table: Table, ends: Ends) -> Colors:
    units = _units(table, ends, RGB, RGB, RGB, is_rgb=True)
    in_percent = _percent_signs(table, ends)
    levels = _numbers(table, ends) * np.where(in_percent, 100, 1)  # as written: the table divides percentages by 100
    white = _stated_white(table, units, in_percent) or _inferred_white(table, levels)
    if white > 1 and not in_percent.all() and 0 < levels.max() <= 1:  # a workbook keeps 50% as 0.5
        raise ProbeError(f"{table.path} has no sRGB value above 1, though its headings say 0 to {white} or %.")
    table.refuse((levels < -_ROUNDING) | (levels > white + _ROUNDING), f"sRGB must be from 0 to {white} in this table")
    values = (levels / white).clip(0, 1)
    is_linear = np.array([[end.is_linear] for end in units])
    return Colors.from_srgb(np.where(is_linear, linear_to_srgb(values), values))


def _from_hex(code: str) -> Floats:
    """Convert #rgb, or a code that ends in six digits, to sRGB in [0, 1]."""
    is_short = len(code) == 4
    digits = "".join(2 * digit for digit in code[1:]) if is_short else code[-6:]
    levels = list(bytes.fromhex(digits))
    return np.array(levels) / 255


def _from_code(table: Table, line: object, code: str) -> Floats:
    """Convert a hex code, or an opaque colour in CSS's notation, to sRGB."""
    if not re.fullmatch(_CSS, code, re.IGNORECASE):
        return _from_hex(code)
    from coloraide import Color  # slow to import, and few tables need it

    try:
        color = Color(code)
    except ValueError:
        raise table.error(line, f"{code!r} is no colour of CSS's") from None
    if color.alpha() < 1:
        raise table.error(line, f"{code!r} is partly transparent, so its colour depends on what is behind it")
    return np.array(color.convert("srgb").coords(nans=False))


def _checked_codes(table: Table, heading: str) -> "pd.Series[str]":
    codes = table.text(heading)
    # A workbook reads 0080E4 as 800000. A six-digit number can come about like that only if it ends in 00.
    is_as_typed = codes.str.fullmatch(r"\d{4}(?!00)\d\d")
    may_be_changed = table.holds_numbers(heading) & ~is_as_typed
    table.refuse(
        may_be_changed,
        f"the workbook holds the number {codes[may_be_changed.idxmax()]}, which may not be the hex code that was "
        "typed. Type it again with a # before it",
    )
    # Three digits need their #: a spreadsheet makes 123 of 000123.
    is_valid = codes.str.fullmatch(rf"(#|0x)?[0-9a-f]{{6}}|#[0-9a-f]{{3}}|{_CSS}", case=False)
    table.refuse(~is_valid, f"{codes[is_valid.idxmin()]!r} is not a hex colour such as #c68642")
    return codes


def _read_codes(table: Table, ends: Ends) -> Colors:
    _units(table, ends, HEX, is_rgb=True)  # only to refuse any other space
    by_end = []
    for (heading,) in ends:
        codes = _checked_codes(table, heading)
        srgb_of = {code: _from_code(table, line, code) for line, code in codes.drop_duplicates().items()}
        by_end.append([srgb_of[code] for code in codes])
    return Colors.from_srgb(np.stack(by_end, axis=1))


# These headings may hold a colour's name. We read codes from one if every cell looks like a code, or as a last resort.
_LAST_RESORTS = [("srgb",), ("rgb",), ("rgba",), ("css",), ("colour",), ("color",)]
# The most precise come first.
_READERS: dict[Notation, Callable[[Table, Ends], Colors]] = {
    ("L", "a", "b"): _read_lab,
    ("L", "C", "h"): _read_lch,
    ("lightness", "chroma", "hue"): _read_lch,
    ("r", "g", "b"): _read_srgb,
    ("red", "green", "blue"): _read_srgb,
    ("hex",): _read_codes,
    ("hex code",): _read_codes,
    ("hex colour",): _read_codes,
    ("hex color",): _read_codes,
    **dict.fromkeys(_LAST_RESORTS, _read_codes),
}


def _ends(notation: Notation, suffixes: Sequence[str]) -> Ends:
    return [[heading + suffix for heading in notation] for suffix in suffixes]


def layouts(suffixes: Sequence[str] = ("",)) -> dict[Notation, list[str]]:
    """List the headings that each notation needs. Each end of a row has one of the `suffixes`."""
    return {notation: list(chain(*_ends(notation, suffixes))) for notation in _READERS}


def _holds_codes(table: Table, heading: str) -> bool:
    return bool(table.text(heading).str.fullmatch(rf"#[0-9a-f]{{3,8}}|{_CSS}", case=False).all())


def notations_in(table: Table, suffixes: Sequence[str] = ("",)) -> dict[Notation, list[str]]:
    """List the notations in which a table gives its colours, with their headings."""
    present = {notation: headings for notation, headings in layouts(suffixes).items() if table.has(*headings)}
    if ("L", "a", "b") in present:  # then C and H may be anything, such as Munsell's
        present.pop(("L", "C", "h"), None)
    certain = {}
    for notation, headings in present.items():
        if notation not in _LAST_RESORTS or all(_holds_codes(table, heading) for heading in headings):
            certain[notation] = headings
    if present and not certain:
        first = next(iter(present))
        return {first: present[first]}
    return certain


def read_colors(table: Table, suffixes: Sequence[str] = ("",), without: Notation = ()) -> tuple[Colors, list[str]]:
    """Read the colours, and return them with the headings that gave them.

    A table may give them in several notations, if those agree. The notation `without` is ignored.
    """
    readings = []
    for notation, headings in notations_in(table, suffixes).items():
        if notation != without:
            read = _READERS[notation]
            readings.append((read(table, _ends(notation, suffixes)), headings))
    (colors, used_headings), *others = readings
    used = ", ".join(used_headings)
    for other_colors, headings in others:
        apart = ciede2000(colors.shown(), other_colors.shown())
        why = f"the columns {used} and {', '.join(headings)} give different colours. Keep one set"
        table.refuse(apart > _SAME_COLOUR, why)
    if others:
        notice(f"{table.path}: the colours are from the columns {used}.")
    return colors, used_headings
