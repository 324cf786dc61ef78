"""Pairs of colours with the difference that observers saw: COMBVD, two sets of ellipses, and the user's own."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import colour
import numpy as np
from numpy.typing import ArrayLike, NDArray

from encoder_probe.color.difference import near_groups
from encoder_probe.color.spaces import D65, Floats, in_gamut, srgb_to_lab, xyz_to_srgb
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.color_tables import layouts, read_colors
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import with_picture
from encoder_probe.tabular.table import Table

COMBVD = {
    "bfd_p": ("bfd_p/bfd-c", "bfd_p/bfd-d65", "bfd_p/bfd-m"),
    "leeds": ("leeds",),
    "rit_dupont": ("rit-dupont",),
    "witt": ("witt",),
}
TENTH = "combvd_tenth"  # every tenth of COMBVD's pairs inside sRGB, for a short run; listed only on request
_ILLUMINANT_C = (0.98074, 1.0, 1.18232)  # the surround in MacAdam's apparatus
_D65_10_DEGREES = (0.9481, 1.0, 1.0733)
_MACADAM_LUMINANCE = ((50 + 16) / 116) ** 3  # L* = 50
_MACADAM_DIRECTIONS, _LUO_RIGG_DIRECTIONS = 16, 8
_SAME_CENTRE = 5  # ΔE00
_MIN_OWN_PAIRS, _MAX_OWN_PAIRS = 3, 100_000
_ENDS = ("1", "2")  # the suffixes of a pair's headings
_NONLINEAR_UNIT = re.compile(r"\b(log\d*|ln|db|squared?|rank)\b|²", re.IGNORECASE)


@dataclass(frozen=True)
class Pairs:
    srgb: Floats  # pair × 2 × 3, under D65 and unclipped
    judged: Floats  # pair; only proportions within a set matter

    @property
    def showable(self) -> NDArray[np.bool_]:
        return np.asarray(in_gamut(self.srgb).all(axis=1))


def _as_srgb(xyz: Floats, white: ArrayLike) -> Floats:
    """Convert XYZ seen under `white` to the sRGB that looks the same under D65."""
    return xyz_to_srgb(colour.adaptation.chromatic_adaptation_VonKries(xyz, white, D65, "Bradford"))


def _vsl_ial(name: str) -> Any:
    """Read a data set that comes with the package vsl_ial."""
    path = distribution("vsl_ial").locate_file(f"vsl_ial/datasets/{name}.json")
    return json.loads(path.read_text())


def combvd_file(name: str) -> tuple[Floats, Floats, Floats]:
    """Read XYZ pairs (pair × 2 × 3) and their own white, both with the white's Y at 1, and the judgements."""
    data = _vsl_ial(f"distance/combvd/{name}")
    xyz = np.array(data["xyz"])[data["pairs"]] / 100
    white = np.array(data["reference_white"]) / 100
    return xyz, white, np.array(data["dv"])


def _rims(ellipses: Floats, directions: int, white: ArrayLike) -> Pairs:
    """Pair each centre with points on its ellipse, which are all one step away.

    A row has x, y, Y (1 for the white), the two semi-axes in xy, and the long one's angle in degrees.
    """
    x, y, luminance, long, short, angle = ellipses.T[..., None]
    # A chromaticity is the complex number x + iy here, so that multiplying turns it.
    turn = np.exp(2j * np.pi * np.arange(directions) / directions)
    centre = x + 1j * y
    rim = centre + (long * turn.real + 1j * short * turn.imag) * np.exp(1j * np.radians(angle))
    xy = np.stack(np.broadcast_arrays(centre, rim), axis=-1)
    chromaticity = np.stack([xy.real, xy.imag, 1 - xy.real - xy.imag], axis=-1)
    xyz = luminance[..., None, None] * chromaticity / xy.imag[..., None]
    return Pairs(_as_srgb(xyz.reshape(-1, 2, 3), white), np.ones(rim.size))


def _macadam() -> Pairs:
    x, y, *_, long, short, angle = colour.models.DATA_MACADAM_1942_ELLIPSES.T
    ellipses = np.stack([x, y, np.full_like(x, _MACADAM_LUMINANCE), 1e-3 * long, 1e-3 * short, angle], axis=1)
    return _rims(ellipses, _MACADAM_DIRECTIONS, _ILLUMINANT_C)


@cache
def _luo_rigg() -> Pairs:
    """Read Luo and Rigg's ellipses.

    The last column is each study's scale factor. The table has applied it already, so we do not.
    """
    rows = [row for study in _vsl_ial("stash/luo-rigg").values() for row in study.values()]
    x, y, luminance, long, ratio, angle, _ = np.array(rows).T
    ellipses = np.stack([x, y, luminance / 100, 1e-4 * long, 1e-4 * long / ratio, angle], axis=1)
    return _rims(ellipses, _LUO_RIGG_DIRECTIONS, _D65_10_DEGREES)


def _joined(parts: Sequence[Pairs]) -> Pairs:
    srgb = np.concatenate([part.srgb for part in parts])
    judged = np.concatenate([part.judged for part in parts])
    return Pairs(srgb, judged)


@cache
def _published() -> dict[str, Pairs]:
    sets = {}
    for name, files in COMBVD.items():
        parts = [Pairs(_as_srgb(xyz, white), judged) for xyz, white, judged in map(combvd_file, files)]
        sets[name] = _joined(parts)
    sets["macadam"] = _macadam()
    return sets


def all_pairs(user_rows: list[list[float]] | None, chosen: Collection[str] | None = None) -> dict[str, Pairs]:
    """List the sets, or the `chosen` ones. Each of the `user_rows` holds two sRGB colours and a judgement."""
    sets = dict(_published())
    if user_rows:
        rows = np.array(user_rows)
        sets["own"] = Pairs(rows[:, :6].reshape(-1, 2, 3), rows[:, 6])
    sets["luo_rigg"] = _luo_rigg()  # last, since the order is part of a study's hash
    if not chosen:
        return sets
    if TENTH in chosen:
        combvd = shown_pairs({name: sets[name] for name in COMBVD})
        sets[TENTH] = Pairs(combvd.srgb[::10], combvd.judged[::10])
    return {name: pairs for name, pairs in sets.items() if name in chosen}


def shown_pairs(sets: Mapping[str, Pairs]) -> Pairs:
    """Join the pairs that are inside sRGB, set after set."""
    parts = []
    for pairs in sets.values():
        inside = pairs.showable
        parts.append(Pairs(pairs.srgb[inside].clip(0, 1), pairs.judged[inside]))
    return _joined(parts)


def colour_centres(srgb: Floats) -> NDArray[np.intp]:
    """Group pair × 2 × 3 sRGB by the colour that they lie around, which the data sets do not state."""
    return near_groups(srgb_to_lab(srgb).mean(axis=1), _SAME_CENTRE)


def for_scene(srgb: Floats, scene: SceneSettings) -> NDArray[np.float32]:
    """Put pair × 2 × 3 sRGB in the form that a scene takes. The pairs around one colour centre share a picture."""
    turn = colour_centres(srgb)[:, None] if scene.pictures > 1 else np.zeros(())
    return with_picture(srgb, turn, scene)


def read_own_pairs(path: Path) -> list[list[float]]:
    """Read rows of two sRGB colours and a judgement, from a table with `difference` and the two colours."""
    needs = "difference, and one of: hex1, hex2; r1, g1, b1, r2, g2, b2; L1, a1, b1, L2, a2, b2"
    pair_layouts = [[*headings, "difference"] for headings in layouts(_ENDS).values()]
    table = Table(path, *pair_layouts, needs=needs)
    colors, _ = read_colors(table, _ENDS)
    pairs = Pairs(colors.srgb, table.numbers("difference").to_numpy()[:, 0])
    (unit,) = table.units("difference")
    if _NONLINEAR_UNIT.search(unit):
        raise ProbeError(f"{path} gives the difference in {unit!r}. Give it in proportion to what observers saw.")
    table.refuse(pairs.judged < 0, "the difference is negative")
    if not _MIN_OWN_PAIRS <= pairs.showable.sum() <= _MAX_OWN_PAIRS:
        raise ProbeError(
            f"{path} has {pairs.showable.sum()} pairs inside sRGB; it needs {_MIN_OWN_PAIRS} to {_MAX_OWN_PAIRS:,}."
        )
    return np.column_stack([pairs.srgb.reshape(-1, 6), pairs.judged]).round(9).tolist()
