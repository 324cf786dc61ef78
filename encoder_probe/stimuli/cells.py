"""Draws the colours of every cell of the threshold protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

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
_DRAW = 4096
_FURTHEST_BOUNDARY = 512.0


@dataclass(frozen=True)
class Stimuli:
    """Cells run along the first axis, hue fastest. `*srgb` is what the encoder is shown, in float32."""

    protocol: Protocol
    reference_lab: Floats  # cell × 3
    lab: Floats  # cell × sample × 3
    delta_e: Floats  # cell × sample
    reference_srgb: NDArray[np.float32]
    srgb: NDArray[np.float32]
    place: NDArray[np.intp]  # cell; in the whole protocol, which decides its picture

    @property
    def inside(self) -> NDArray[np.bool_]:
        return self.delta_e <= self.protocol.threshold

    def for_scene(self, cells: Any = slice(None)) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Give the references and the samples of these cells, as a scene takes them."""
        place = self.place[cells]
        return (
            with_picture(self.reference_srgb[cells], place, self.protocol),
            with_picture(self.srgb[cells], place[..., None], self.protocol),
        )

    def take(self, cells: list[int]) -> "Stimuli":
        arrays = (self.reference_lab, self.lab, self.delta_e, self.reference_srgb, self.srgb, self.place)
        return Stimuli(self.protocol, *(array[cells] for array in arrays))  # type: ignore[arg-type]


def region_reach(reference: Floats, formula: str, threshold: float, directions: Floats) -> Floats:
    """Find how far the formula's region reaches from a CIELAB reference along each of N×3 unit directions, by
    bisection.
    """
    low = np.zeros(len(directions))
    step = _FURTHEST_BOUNDARY
    while (step := step / 2) > 1e-7:
        low += step * (FORMULAS[formula](reference, reference + (low + step)[:, None] * directions) <= threshold)
    return low


def region_boundary(
    reference: Floats, formula: str, threshold: float, points: int = 360, plane: Floats = AB_PLANE
) -> Floats:
    """Give the region's outline as offsets (points × 2) along the two unit CIELAB directions of `plane`."""
    angle = np.linspace(0, 2 * np.pi, points, endpoint=False)
    circle = np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    return region_reach(reference, formula, threshold, circle @ plane)[:, None] * circle


@lru_cache(maxsize=1000)
def _outline(reference: tuple[float, ...], formula: str, threshold: float) -> Floats:
    return region_boundary(np.array(reference), formula, threshold)


def region_outline(reference: Floats, protocol: Protocol, every: int = 1) -> Floats:
    """Give the boundary in a*b*, at every so many degrees. It is found once, for the sampling and for all figures."""
    return _outline(tuple(reference), protocol.formula, protocol.threshold)[::every].copy()


def sampling_radius(reference: Floats, protocol: Protocol) -> float:
    """Give twice the region's furthest reach. Both formulas keep lightness apart, so that is in a*b* or along L*."""
    reach = np.hypot(*region_outline(reference, protocol).T).max()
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


def _sample_cell(protocol: Protocol, name: str, reference: Floats, lch: Sequence[float]) -> Floats:
    radius = sampling_radius(reference, protocol)
    axes = len(protocol.space)
    bits = stream(protocol.seed, *(round(value * 1e6) for value in (lch[0], lch[1], lch[2] % 360)))
    lab = np.empty((0, 3))
    inside = np.empty(0, dtype=bool)
    half = protocol.samples // 2
    while True:
        box = 2 * uniform(bits, _DRAW, axes) - 1
        drawn = reference + np.pad(radius * box[(box**2).sum(axis=1) <= 1], ((0, 0), (3 - axes, 0)))
        lab = np.concatenate([lab, drawn])
        inside = np.append(inside, FORMULAS[protocol.formula](reference, drawn) <= protocol.threshold)
        if protocol.sampling == "uniform":
            keep = np.arange(len(lab))[: protocol.samples]
        else:
            keep = np.sort(np.append(np.flatnonzero(inside)[:half], np.flatnonzero(~inside)[:half]))
            lab, inside, keep = lab[keep], inside[keep], np.arange(len(keep))  # a ball may take millions of draws
        if len(keep) == protocol.samples:
            break
    if inside[keep].all() or not inside[keep].any():
        raise ProbeError(
            f"At {name}, all {protocol.samples} samples fall on one side of the threshold, so IoU means nothing "
            "there. Raise protocol.samples."
        )
    return lab[keep]


def _references(protocol: Protocol) -> list[tuple[str, Floats, Sequence[float]]]:
    """List each cell's name, and its reference in CIELAB and in LCh."""
    if protocol.references:
        return [(name, np.array(lab), to_polar(lab).tolist()) for name, *lab in protocol.references]
    polar = [(protocol.lightness, chroma, hue) for chroma in protocol.chromas for hue in protocol.hues]
    # Rounding hides the last bit of sin and cos, which differs between machines.
    return [(f"chroma {lch[1]:g}, hue {lch[2]:g}", from_polar(lch).round(9) + 0.0, lch) for lch in polar]


@lru_cache(maxsize=2)
def _draw(protocol: Protocol) -> Stimuli:
    cells = _references(protocol)
    reference = np.stack([cell[1] for cell in cells])
    lab = np.stack([_sample_cell(protocol, *cell) for cell in cells])
    delta_e = FORMULAS[protocol.formula](reference[:, None], lab)
    shown = shown_srgb(reference, protocol), shown_srgb(lab, protocol)
    return Stimuli(protocol, reference, lab, delta_e, *shown, np.arange(len(cells)))


def build_stimuli(protocol: Protocol) -> Stimuli:
    """Draw the cells' colours, which are the same in all scenes."""
    return replace(_draw(protocol.with_scene("flat").in_effect()), protocol=protocol)
