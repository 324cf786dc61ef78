"""The references, and the straight lines from each to the edge of sRGB. A track is one such line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, from_polar, in_gamut, lab_to_srgb
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.shapes import outline
from encoder_probe.stimuli.views import placements

Shared = Mapping[str, Any]

_IN_GAMUT = 1e-3  # CIELAB's white is 2e-4 off sRGB's
_LEAST_ROOM = 1.0  # in ΔE00
_FARTHEST = 256.0  # in CIELAB units
_KNOTS = np.append(0, np.geomspace(1e-3, 1, 31))  # shares of a track's length, at which its ΔE00 is worked out


def cell_labels(shared: Shared) -> dict[str, list[Any]]:
    if shared["references"]:
        return {"reference": [name for name, *_ in shared["references"]]}
    return {"chroma": shared["chromas"], "hue": shared["hues"]}


def references_of(shared: Shared) -> Floats:
    """Give cell × 3 CIELAB, hue fastest, and refuse one that is outside sRGB."""
    if shared["references"]:
        names = cell_labels(shared)["reference"]
        lab = np.array([row[1:] for row in shared["references"]], dtype=float)
    else:
        cells = list(product(shared["chromas"], shared["hues"]))
        names = [f"L* {shared['lightness']:g}, chroma {chroma:g}, hue {hue:g}" for chroma, hue in cells]
        lab = from_polar([(shared["lightness"], *cell) for cell in cells]).round(9) + 0.0
    if not (inside := in_gamut(lab_to_srgb(lab), _IN_GAMUT)).all():
        raise ProbeError(f"The reference {names[int(inside.argmin())]} is outside sRGB, so it cannot be shown.")
    return lab


def directions_of(shared: Shared) -> Floats:
    return 360 * np.arange(shared["directions"]) / shared["directions"]


def _lengths(starts: Floats, headings: Floats) -> Floats:
    """Find how far each line runs before it first leaves sRGB."""
    steps = np.arange(0, _FARTHEST, 0.5)
    length = np.empty(len(starts))
    for track, (start, heading) in enumerate(zip(starts, headings, strict=True)):
        last = steps[in_gamut(lab_to_srgb(start + steps[:, None] * heading), _IN_GAMUT).argmin() - 1]
        finer = last + np.linspace(0, 0.5, 51)
        length[track] = finer[in_gamut(lab_to_srgb(start + finer[:, None] * heading), _IN_GAMUT).argmin() - 1]
    return length


@dataclass(frozen=True)
class Tracks:
    """Each distinct reference has one for each direction in a*b*, and then one for lighter and one for darker."""

    references: Floats  # distinct reference × 3, in CIELAB
    of_cell: NDArray[np.intp]  # each cell's reference; grey has one for all its hues
    origin: NDArray[np.intp]  # track; its reference
    heading: Floats  # track × 3
    length: Floats  # track; in CIELAB units

    @classmethod
    def of(cls, shared: Shared) -> "Tracks":
        references, of_cell = np.unique(references_of(shared), axis=0, return_inverse=True)
        in_plane = from_polar([(0, 1, angle) for angle in directions_of(shared)]).round(12)
        headings = np.vstack([in_plane, (1, 0, 0), (-1, 0, 0)])
        origin = np.arange(len(references)).repeat(len(headings))
        heading = np.tile(headings, (len(references), 1))
        return cls(references, of_cell.ravel(), origin, heading, _lengths(references[origin], heading))

    def lab(self, track: Any, step: Any) -> Floats:
        return self.references[self.origin[track]] + np.asarray(step)[..., None] * self.heading[track]

    def by_cell(self, values: NDArray[Any]) -> NDArray[Any]:
        """Arrange track × … values as cell × direction × …."""
        return values.reshape(len(self.references), -1, *values.shape[1:])[self.of_cell]


class Levels:
    """Finds the step along a track, in CIELAB units, for which some objects show a level in ΔE00 on average."""

    def __init__(self, tracks: Tracks, shown: Callable[[Floats], Floats]) -> None:
        self._steps = np.outer(tracks.length, _KNOTS)
        colors = (shown(tracks.lab(track, steps)) for track, steps in enumerate(self._steps))
        self._levels = np.maximum.accumulate([ciede2000(each[0], each).mean(axis=1) for each in colors], axis=1)
        self.most = self._levels[:, -1]

    def step(self, track: int, level: Floats | float) -> Floats:
        """Give the track's end for a level that it cannot show."""
        return np.asarray(np.interp(level, self._levels[track], self._steps[track]))


def in_pool(edges: Floats) -> NDArray[np.bool_]:
    """Mark the tracks of the overall threshold: those with some room before the edge of sRGB, if any has."""
    has_room = edges >= _LEAST_ROOM
    return has_room | ~has_room.any()


def stimulus_arrays(shared: Shared) -> list[ArrayLike]:
    """List what decides the images, besides the user's pictures, whose hashes are among the settings."""
    outlines = (outline(shared["seed"], number).round(4) for number in range(3))
    return [references_of(shared), placements(shared["seed"], shared["views"]), *outlines]
