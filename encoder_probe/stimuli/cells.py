"""Draws the colours of every cell of the threshold protocol."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.difference import FORMULAS
from encoder_probe.color.spaces import Floats, from_polar, lab_to_srgb
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.protocol import Protocol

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

    @property
    def inside(self) -> NDArray[np.bool_]:
        return self.delta_e <= self.protocol.threshold

    def take(self, cells: list[int]) -> "Stimuli":
        arrays = (self.reference_lab, self.lab, self.delta_e, self.reference_srgb, self.srgb)
        return Stimuli(self.protocol, *(array[cells] for array in arrays))  # type: ignore[arg-type]


def region_boundary(reference: Floats, formula: str, threshold: float, points: int = 360) -> Floats:
    """The human region's outline as a*b* offsets (points × 2) from a CIELAB reference, by bisection."""
    angle = np.linspace(0, 2 * np.pi, points, endpoint=False)
    direction = np.stack([np.zeros(points), np.cos(angle), np.sin(angle)], axis=-1)
    low, step = np.zeros((points, 1)), _FURTHEST_BOUNDARY
    while (step := step / 2) > 1e-7:
        inside = FORMULAS[formula](reference, reference + (low + step) * direction) <= threshold
        low += step * inside[:, None]
    return (low * direction)[:, 1:]


def shown_srgb(lab: Floats, protocol: Protocol) -> NDArray[np.float32]:
    srgb = lab_to_srgb(lab)
    if protocol.gamut == "clip":
        srgb = srgb.clip(0, 1)
    if protocol.bits == "8":
        srgb = np.round(srgb * 255) / 255
    return srgb.astype(np.float32) + np.float32(0)  # -0.0 and 0.0 are one colour


def _sample_cell(protocol: Protocol, chroma: float, hue: float) -> tuple[Floats, Floats]:
    # Rounding hides the last bit of sin and cos, which differs between machines.
    reference = from_polar([protocol.lightness, chroma, hue]).round(9) + 0.0
    outline = region_boundary(reference, protocol.formula, protocol.threshold)
    radius = 2 * round(float(np.hypot(*outline.T).max()), 5)

    cell_key = [round(value * 1e6) for value in (protocol.lightness, chroma, hue % 360)]
    bits = np.random.PCG64(np.random.SeedSequence([protocol.seed, *cell_key]))
    lab, inside = np.empty((0, 3)), np.empty(0, dtype=bool)
    half = protocol.samples // 2
    while True:
        # numpy guarantees the raw stream across versions, but not its distributions.
        square = (bits.random_raw((_DRAW, 2)) >> np.uint64(11)) / 2.0**52 - 1
        disc = square[(square**2).sum(axis=1) <= 1]
        drawn = reference + np.pad(radius * disc, ((0, 0), (1, 0)))
        lab = np.concatenate([lab, drawn])
        inside = np.append(inside, FORMULAS[protocol.formula](reference, drawn) <= protocol.threshold)
        if protocol.sampling == "uniform":
            keep = np.arange(len(lab))[: protocol.samples]
        else:
            keep = np.sort(np.append(np.flatnonzero(inside)[:half], np.flatnonzero(~inside)[:half]))
        if len(keep) == protocol.samples:
            break
    if inside[keep].all() or not inside[keep].any():
        raise ProbeError(
            f"At chroma {chroma:g}, hue {hue:g}, all {protocol.samples} samples fall on one side of the "
            "threshold, so IoU means nothing there. Raise protocol.samples."
        )
    return reference, lab[keep]


@lru_cache(maxsize=2)
def build_stimuli(protocol: Protocol) -> Stimuli:
    cells = [_sample_cell(protocol, chroma, hue) for chroma in protocol.chromas for hue in protocol.hues]
    reference, lab = (np.stack(arrays) for arrays in zip(*cells, strict=True))
    delta_e = FORMULAS[protocol.formula](reference[:, None], lab)
    return Stimuli(protocol, reference, lab, delta_e, shown_srgb(reference, protocol), shown_srgb(lab, protocol))
