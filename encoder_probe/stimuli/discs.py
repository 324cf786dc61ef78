"""A disc on the left or the right, at the levels that an 8-bit image can show along one direction."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import (
    Floats,
    from_polar,
    in_gamut,
    lab_to_srgb,
    linear_to_srgb,
    srgb_to_lab,
    srgb_to_linear,
    srgb_to_xyz,
    xyz_to_srgb,
)
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.question import Question, choice_schema

# Where each dichromat's confusion lines meet, in xy (Smith & Pokorny 1975), and whether ours runs toward that point.
LINES = {"protan": ((0.7465, 0.2535), 1), "deutan": ((1.4, -0.4), -1), "tritan": ((0.1748, 0.0), 1)}
UV_UNIT = 1e-4
DOT_LIGHTNESSES = np.linspace(-10, 10, 6)  # in L*, about the reference's
_LEAST_RATIO = 1.05  # between two levels
_STEPS = 3000

SIDE = 448
SIDES = ("left", "right")
_DIAMETERS = (0.32, 0.38)  # of the side. It varies, so that no two trials are the same image.
_CELL = 14  # pixels; each cell of a grid has one dot
_DOT_RADII = (4.2, 7.0)  # pixels
SCHEMA = choice_schema(SIDES)
_FORM = (
    "Is it on the left or on the right? If you cannot tell, guess. "
    'Write nothing but a JSON object whose only key is "choice", with "left" or "right" as its value.'
)
PROMPTS = {
    "disc": f"The image has one disc whose colour differs from the background. {_FORM}",
    "dots": f"Among the dots is one round patch whose dots differ in hue from the rest. {_FORM}",
}


@dataclass(frozen=True)
class Ladder:
    """The colours that a disc can have, from the faintest difference to the strongest. Each is a rung.

    A shade is one of the dots' lightnesses. A plain disc has one shade.
    """

    ground: NDArray[np.uint8]  # shade × 3 sRGB
    discs: NDArray[np.uint8]  # rung × shade × 3 sRGB
    levels: Floats  # rung, rising: ΔE00, or UV_UNITs for a confusion line; the mean over the shades


def _to_uv(xyz: Floats) -> Floats:
    """Convert … × 3 XYZ to … × 2 chromaticities in CIE 1976 u'v'."""
    return xyz[..., :2] * (4, 9) / (xyz @ (1, 15, 3))[..., None]


def _shades(srgb: Floats, lightness: float, with_dots: bool) -> Floats:
    """Expand … × 3 sRGB to … × shade × 3. Scaling linear light keeps the chromaticity."""
    gains = (1 + DOT_LIGHTNESSES / (lightness + 16)) ** 3 if with_dots else np.ones(1)
    return linear_to_srgb(srgb_to_linear(srgb)[..., None, :] * gains[:, None])


def _distinct_pixels(path: Floats) -> NDArray[np.uint8]:
    """Round step × shade × 3 sRGB to 8 bits, and drop the steps that repeat an earlier one."""
    pixels = np.round(255 * path).astype(np.uint8)
    _, first_steps = np.unique(pixels.reshape(len(pixels), -1), axis=0, return_index=True)
    return pixels[np.sort(first_steps)]


def _choose_rungs(pixels: NDArray[np.uint8], levels: Floats) -> list[int]:
    """Start at the first step at which every shade has moved, and take each later one that is clearly higher."""
    all_moved = (pixels != pixels[0]).any(axis=2).all(axis=1)
    candidates = np.flatnonzero(all_moved & (levels > 0))
    if not len(candidates):
        return []
    rungs = [int(candidates[0])]
    for step in range(rungs[0], len(levels)):
        if levels[step] >= _LEAST_RATIO * levels[rungs[-1]]:
            rungs.append(step)
    return rungs


def _ladder(path: Floats, name: str, *, in_uv: bool = False) -> Ladder:
    """Make a ladder from step × shade × 3 sRGB, which begins at the reference. It ends where the gamut does."""
    inside = np.logical_and.accumulate(in_gamut(path).all(axis=1))
    if not inside[0]:
        raise ProbeError(f"{name} is outside sRGB. Lower psychometric.chromas, or change psychometric.lightness.")
    pixels = _distinct_pixels(path[inside])
    if in_uv:
        uv = _to_uv(srgb_to_xyz(pixels / 255))
        levels = np.linalg.norm(uv - uv[0], axis=-1).mean(axis=1) / UV_UNIT
    else:
        levels = ciede2000(srgb_to_lab(pixels[0] / 255), srgb_to_lab(pixels / 255)).mean(axis=1)
    rungs = _choose_rungs(pixels, levels)
    if len(rungs) < 2:
        raise ProbeError(f"{name} is at the edge of sRGB, with no room for a difference. Lower psychometric.chromas.")
    if levels[-1] > levels[rungs[-1]]:  # move the top rung to the edge of the gamut
        rungs[-1] = len(levels) - 1
    return Ladder(pixels[0], pixels[rungs], levels[rungs])


def direction_ladder(lightness: float, chroma: float, hue: float, direction: float, *, with_dots: bool) -> Ladder:
    """Make a ladder in a*b* at the reference's L*. `direction` is in degrees from +a*."""
    reference = from_polar([lightness, chroma, hue])
    srgb = lab_to_srgb(reference)
    if not with_dots and in_gamut(srgb):  # the steps begin at the colour that is shown
        reference = srgb_to_lab(np.round(255 * srgb) / 255)
    steps = np.linspace(0, 150, _STEPS)[:, None] * from_polar([0, 1, direction])
    path = _shades(lab_to_srgb(reference + steps), lightness, with_dots)
    return _ladder(path, f"The reference at L* {lightness:g}, chroma {chroma:g} and hue {hue:g}")


def line_ladder(lightness: float, line: str) -> Ladder:
    """Make a ladder from grey along a confusion line, at constant luminance, with dots."""
    (x, y), sign = LINES[line]
    grey = srgb_to_xyz(lab_to_srgb([lightness, 0, 0]))
    grey_uv = _to_uv(grey)
    meeting_point = _to_uv(np.array([x, y, 1 - x - y]))
    heading = sign * (meeting_point - grey_uv)
    steps = np.linspace(0, 0.3, _STEPS)[:, None] * heading / np.linalg.norm(heading)
    u, v = (grey_uv + steps).T
    xyz = grey[1] * np.stack([9 * u, 4 * v, 12 - 3 * u - 20 * v], axis=1) / (4 * v[:, None])
    path = _shades(xyz_to_srgb(xyz), lightness, with_dots=True)
    return _ladder(path, f"Grey at L* {lightness:g}", in_uv=True)


def _plain_indices(centre_x: float, radius: float) -> NDArray[np.uint8]:
    """Return SIDE × SIDE indices into the palette: 1 in the disc, and 0 around it."""
    y, x = np.ogrid[:SIDE, :SIDE]
    in_disc = (x + 0.5 - centre_x) ** 2 + (y + 0.5 - SIDE / 2) ** 2 < radius**2
    return in_disc.view(np.uint8)


def _dotted_indices(centre_x: float, radius: float, shades: int, bits: np.random.PCG64) -> NDArray[np.intp]:
    """Return SIDE × SIDE indices into the palette. A dot has the disc's colour if its centre is in the disc."""
    cells = SIDE // _CELL
    # The axes are the cell's row, the pixel's row in the cell, the cell's column, and the pixel's column in the cell.
    size_draw, shade_draw, down_draw, across_draw = uniform(bits, 4, cells, 1, cells, 1)
    dot_radius = np.interp(size_draw, (0, 1), _DOT_RADII)
    room = _CELL / 2 - dot_radius
    down = _CELL / 2 + (2 * down_draw - 1) * room
    across = _CELL / 2 + (2 * across_draw - 1) * room
    pixel = np.arange(_CELL) + 0.5
    on_dot = (pixel[:, None, None] - down) ** 2 + (pixel - across) ** 2 <= dot_radius**2

    corners = _CELL * np.arange(cells)
    dot_x = corners[:, None] + across
    dot_y = corners[:, None, None, None] + down
    in_disc = np.hypot(dot_x - centre_x, dot_y - SIDE / 2) < radius
    shade = (shade_draw * shades).astype(int)
    black = 2 * shades
    return np.where(on_dot, shade + shades * in_disc, black).reshape(SIDE, SIDE)


def draw(ladder: Ladder, rung: int, side: str | None, *seed: int) -> NDArray[np.uint8]:
    """Draw SIDE × SIDE × 3 sRGB. With no `side` there is no disc. All else depends on the seed alone."""
    bits = stream(*seed)
    diameter = np.interp(uniform(bits, 1)[0], (0, 1), _DIAMETERS)  # always drawn, so that the dots are the same
    radius = SIDE / 2 * diameter if side else 0
    centre_x = SIDE * (0.25 if side == "left" else 0.75)
    shades = len(ladder.ground)
    black = np.zeros((1, 3), np.uint8)
    palette = np.vstack([ladder.ground, ladder.discs[rung], black])
    if shades == 1:
        return palette.take(_plain_indices(centre_x, radius), axis=0)
    return palette.take(_dotted_indices(centre_x, radius, shades, bits), axis=0)


def question(name: str, image: NDArray[np.uint8], task: str, entry: object = None) -> Question:
    png = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(image)).save(png, "PNG", compress_level=1)
    return Question(name, PROMPTS[task], png.getvalue(), SCHEMA, entry=entry)
