"""Draws the colours of every cell of the threshold protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.difference import FORMULAS
from encoder_probe.color.spaces import Floats, from_polar, lab_to_srgb, to_polar
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.stimuli.scenes import with_picture

AB_PLANE = np.array([[0.0, 1, 0], [0, 0, 1]])
_ALONG_LIGHTNESS = np.array([[1.0, 0, 0], [-1, 0, 0]])
_POINTS_PER_DRAW = 4096
_FURTHEST_BOUNDARY = 512.0  # in CIELAB units


@dataclass(frozen=True)
class Stimuli:
    """Cells run along the first axis, hue fastest. `*srgb` is what the encoder is shown, in float32."""

    protocol: Protocol
    reference_lab: Floats  # cell × 3
    lab: Floats  # cell × sample × 3
    delta_e: Floats  # cell × sample
    reference_srgb: NDArray[np.float32]
    srgb: NDArray[np.float32]
    place: NDArray[np.intp]  # each cell's index in the whole protocol, which decides its picture

    @property
    def inside(self) -> NDArray[np.bool_]:
        return self.delta_e <= self.protocol.threshold

    def for_scene(self, cells: Any = slice(None)) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the references and the samples of these cells, in the form that a scene takes."""
        place = self.place[cells]
        return (
            with_picture(self.reference_srgb[cells], place, self.protocol),
            with_picture(self.srgb[cells], place[..., None], self.protocol),
        )

    def take(self, cells: list[int]) -> "Stimuli":
        arrays = (self.reference_lab, self.lab, self.delta_e, self.reference_srgb, self.srgb, self.place)
        return Stimuli(self.protocol, *(array[cells] for array in arrays))  # type: ignore[arg-type]


def region_reach(reference: Floats, formula: str, threshold: float, directions: Floats) -> Floats:
    """Find by bisection how far the region reaches from a CIELAB reference, along each of N×3 unit directions."""
    difference = FORMULAS[formula]
    reach = np.zeros(len(directions))
    step = _FURTHEST_BOUNDARY / 2
    while step > 1e-7:
        further = reference + (reach + step)[:, None] * directions
        is_inside = difference(reference, further) <= threshold
        reach[is_inside] += step
        step /= 2
    return reach


def region_boundary(
    reference: Floats, formula: str, threshold: float, points: int = 360, plane: Floats = AB_PLANE
) -> Floats:
    """Return the region's outline as offsets (points × 2) along the two unit CIELAB directions of `plane`."""
    angle = np.linspace(0, 2 * np.pi, points, endpoint=False)
    circle = np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    return region_reach(reference, formula, threshold, circle @ plane)[:, None] * circle


@lru_cache(maxsize=1000)
def _outline(reference: tuple[float, ...], formula: str, threshold: float) -> Floats:
    return region_boundary(np.array(reference), formula, threshold)


def region_outline(reference: Floats, protocol: Protocol, every: int = 1) -> Floats:
    """Return the boundary in a*b*, with a point `every` so many degrees. Sampling and figures share one cached copy."""
    return _outline(tuple(reference), protocol.formula, protocol.threshold)[::every].copy()


def sampling_radius(reference: Floats, protocol: Protocol) -> float:
    """Return twice the region's furthest reach.

    Both formulas treat lightness separately, so the furthest point lies in a*b* or along L*.
    """
    a, b = region_outline(reference, protocol).T
    reach = np.hypot(a, b).max()
    if protocol.space == "lab":
        reach = max(reach, *region_reach(reference, protocol.formula, protocol.threshold, _ALONG_LIGHTNESS))
    return 2 * round(float(reach), 5)


def shown_srgb(lab: Floats, protocol: Protocol) -> NDArray[np.float32]:
    srgb = lab_to_srgb(lab)
    if protocol.gamut == "clip":
        srgb = srgb.clip(0, 1)
    if protocol.bits == "8":
        srgb = np.round(srgb * 255) / 255
    return srgb.astype(np.float32) + np.float32(0)  # -0.0 and 0.0 are one colour


class _Cell(NamedTuple):
    name: str
    lab: Floats  # of its reference
    lch: Sequence[float]  # the same, which seeds its samples


def _offsets_in_ball(bits: np.random.PCG64, radius: float, dimensions: int) -> Floats:
    """Draw N×3 CIELAB offsets, uniformly in a ball, or for 2 dimensions in a disc in a*b*. N varies."""
    in_box = 2 * uniform(bits, _POINTS_PER_DRAW, dimensions) - 1
    in_ball = in_box[(in_box**2).sum(axis=1) <= 1]
    offsets = np.zeros((len(in_ball), 3))
    offsets[:, -dimensions:] = radius * in_ball
    return offsets


def _rows_to_keep(inside: NDArray[np.bool_], protocol: Protocol) -> NDArray[np.intp]:
    """Take the first samples, or for balanced sampling the first half inside the region and the first half outside."""
    if protocol.sampling == "uniform":
        return np.arange(min(len(inside), protocol.samples))
    half = protocol.samples // 2
    first_inside = np.flatnonzero(inside)[:half]
    first_outside = np.flatnonzero(~inside)[:half]
    return np.sort(np.append(first_inside, first_outside))


def _sample_cell(protocol: Protocol, cell: _Cell) -> Floats:
    """Draw sample × 3 CIELAB around the cell's reference."""
    radius = sampling_radius(cell.lab, protocol)
    difference = FORMULAS[protocol.formula]
    lightness, chroma, hue = cell.lch
    key = [round(value * 1e6) for value in (lightness, chroma, hue % 360)]
    bits = stream(protocol.seed, *key)
    lab = np.empty((0, 3))
    inside = np.empty(0, dtype=bool)
    while len(lab) < protocol.samples:
        drawn = cell.lab + _offsets_in_ball(bits, radius, dimensions=len(protocol.space))
        lab = np.concatenate([lab, drawn])
        inside = np.append(inside, difference(cell.lab, drawn) <= protocol.threshold)
        keep = _rows_to_keep(inside, protocol)  # as we go, since a ball may take millions of draws
        lab, inside = lab[keep], inside[keep]
    if inside.all() or not inside.any():
        raise ProbeError(
            f"At {cell.name}, all {protocol.samples} samples fall on one side of the threshold, so IoU means nothing "
            "there. Raise protocol.samples."
        )
    return lab


def _cells(protocol: Protocol) -> list[_Cell]:
    if protocol.references:
        return [_Cell(name, np.array(lab), to_polar(lab).tolist()) for name, *lab in protocol.references]
    cells = []
    for chroma in protocol.chromas:
        for hue in protocol.hues:
            lch = (protocol.lightness, chroma, hue)
            # Rounding hides the last bit of sin and cos, which differs between machines.
            lab = from_polar(lch).round(9) + 0.0
            cells.append(_Cell(f"chroma {chroma:g}, hue {hue:g}", lab, lch))
    return cells


@lru_cache(maxsize=2)
def _draw(protocol: Protocol) -> Stimuli:
    cells = _cells(protocol)
    reference_lab = np.stack([cell.lab for cell in cells])
    lab = np.stack([_sample_cell(protocol, cell) for cell in cells])
    return Stimuli(
        protocol,
        reference_lab,
        lab,
        delta_e=FORMULAS[protocol.formula](reference_lab[:, None], lab),
        reference_srgb=shown_srgb(reference_lab, protocol),
        srgb=shown_srgb(lab, protocol),
        place=np.arange(len(cells)),
    )


def build_stimuli(protocol: Protocol) -> Stimuli:
    """Draw the cells' colours, which are the same in all scenes."""
    return replace(_draw(protocol.with_scene("flat").in_effect()), protocol=protocol)
