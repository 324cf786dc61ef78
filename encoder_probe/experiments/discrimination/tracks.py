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
        lab = from_polar([(shared["lightness"], *cell) for cell in cells]).round(9) + 0.0  # which turns −0 into 0
    is_inside = in_gamut(lab_to_srgb(lab), _IN_GAMUT)
    if not is_inside.all():
        first_outside = names[int(is_inside.argmin())]
        raise ProbeError(f"The reference {first_outside} is outside sRGB, so it cannot be shown.")
    return lab


def directions_of(shared: Shared) -> Floats:
    return 360 * np.arange(shared["directions"]) / shared["directions"]


def _last_step_inside(start: Floats, heading: Floats, steps: Floats) -> float:
    """Find the last of these steps before a line in CIELAB first leaves sRGB."""
    is_inside = in_gamut(lab_to_srgb(start + steps[:, None] * heading), _IN_GAMUT)
    return steps[is_inside.argmin() - 1]


def _lengths(starts: Floats, headings: Floats) -> Floats:
    """Find how far each line runs before it first leaves sRGB, to 0.01 CIELAB units."""
    coarse_steps = np.arange(0, _FARTHEST, 0.5)
    length = np.empty(len(starts))
    for track, (start, heading) in enumerate(zip(starts, headings, strict=True)):
        coarse = _last_step_inside(start, heading, coarse_steps)
        length[track] = _last_step_inside(start, heading, coarse + np.linspace(0, 0.5, 51))
    return length


@dataclass(frozen=True)
class Tracks:
    """Each distinct reference has a track for each direction in a*b*, and then one lighter and one darker."""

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
    """Turns a level in ΔE00 into the step along a track, in CIELAB units, that shows it on average.

    `shown` takes step × 3 CIELAB, and gives the step × object × 3 CIELAB that some typical objects then really have.
    """

    def __init__(self, tracks: Tracks, shown: Callable[[Floats], Floats]) -> None:
        self._steps = np.outer(tracks.length, _KNOTS)
        levels = []
        for track, steps in enumerate(self._steps):
            lab = shown(tracks.lab(track, steps))
            levels.append(ciede2000(lab[0], lab).mean(axis=1))
        self._levels = np.maximum.accumulate(levels, axis=1)
        self.at_edge = self._levels[:, -1]  # each track's largest level

    def step(self, track: int, level: Floats | float) -> Floats:
        """Give the step for a level. For one beyond the edge of sRGB, give the track's end."""
        return np.asarray(np.interp(level, self._levels[track], self._steps[track]))


def in_pool(edges: Floats) -> NDArray[np.bool_]:
    """Mark the tracks of the overall threshold: those with some room before the edge of sRGB, or else all."""
    has_room = edges >= _LEAST_ROOM
    return has_room if has_room.any() else np.ones_like(has_room)


def stimulus_arrays(shared: Shared) -> list[ArrayLike]:
    """List what decides the images, besides the user's pictures, whose hashes are among the settings."""
    outlines = (outline(shared["seed"], number).round(4) for number in range(3))
    return [references_of(shared), placements(shared["seed"], shared["views"]), *outlines]
