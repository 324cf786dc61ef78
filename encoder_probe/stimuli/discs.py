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
_CELL, _RADII = 14, (4.2, 7.0)  # pixels; each cell of a grid has one dot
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
    """A shade is one of the dots' lightnesses. A plain disc has one."""

    ground: NDArray[np.uint8]  # shade × 3 sRGB
    discs: NDArray[np.uint8]  # rung × shade × 3 sRGB
    levels: Floats  # rung, rising: ΔE00, or UV_UNITs for a confusion line; the mean over the shades


def _to_uv(xyz: Floats) -> Floats:
    return xyz[..., :2] * (4, 9) / (xyz @ (1, 15, 3))[..., None]


def _shades(srgb: Floats, lightness: float, with_dots: bool) -> Floats:
    """Expand … × 3 to … × shade × 3. Scaling linear light keeps the chromaticity."""
    gains = (1 + DOT_LIGHTNESSES / (lightness + 16)) ** 3 if with_dots else np.ones(1)
    return linear_to_srgb(srgb_to_linear(srgb)[..., None, :] * gains[:, None])


def _ladder(path: Floats, name: str, *, in_uv: bool = False) -> Ladder:
    """Make a ladder from step × shade × 3 sRGB, which begins at the reference. It ends where the gamut does."""
    inside = np.logical_and.accumulate(in_gamut(path).all(axis=1))
    if not inside[0]:
        raise ProbeError(f"{name} is outside sRGB. Lower psychometric.chromas, or change psychometric.lightness.")
    pixels = np.round(255 * path[inside]).astype(np.uint8)
    pixels = pixels[np.sort(np.unique(pixels.reshape(len(pixels), -1), axis=0, return_index=True)[1])]
    if in_uv:
        places = _to_uv(srgb_to_xyz(pixels / 255))
        levels = np.linalg.norm(places - places[0], axis=-1).mean(axis=1) / UV_UNIT
    else:
        levels = ciede2000(srgb_to_lab(pixels[0] / 255), srgb_to_lab(pixels / 255)).mean(axis=1)
    # The first rung is the first at which every shade has moved.
    rungs = [*np.flatnonzero((pixels != pixels[0]).any(axis=2).all(axis=1) & (levels > 0))[:1]]
    for place in range(rungs[0] if rungs else len(levels), len(levels)):
        if levels[place] >= _LEAST_RATIO * levels[rungs[-1]]:
            rungs.append(place)
    if len(rungs) < 2:
        raise ProbeError(f"{name} is at the edge of sRGB, with no room for a difference. Lower psychometric.chromas.")
    if levels[-1] > levels[rungs[-1]]:
        rungs[-1] = len(levels) - 1
    return Ladder(pixels[0], pixels[rungs], levels[rungs])


def direction_ladder(lightness: float, chroma: float, hue: float, direction: float, *, with_dots: bool) -> Ladder:
    """Make a ladder in a*b* at the reference's L*. `direction` is in degrees from +a*."""
    reference = from_polar([lightness, chroma, hue])
    if not with_dots and in_gamut(srgb := lab_to_srgb(reference)):  # the steps begin at the colour that is shown
        reference = srgb_to_lab(np.round(255 * srgb) / 255)
    steps = np.linspace(0, 150, _STEPS)[:, None] * from_polar([0, 1, direction])
    path = _shades(lab_to_srgb(reference + steps), lightness, with_dots)
    return _ladder(path, f"The reference at L* {lightness:g}, chroma {chroma:g} and hue {hue:g}")


def line_ladder(lightness: float, line: str) -> Ladder:
    """Make a ladder from grey along a confusion line, at constant luminance, with dots."""
    (x, y), sign = LINES[line]
    grey = srgb_to_xyz(lab_to_srgb([lightness, 0, 0]))
    heading = sign * (_to_uv(np.array([x, y, 1 - x - y])) - _to_uv(grey))
    u, v = (_to_uv(grey) + np.linspace(0, 0.3, _STEPS)[:, None] * heading / np.linalg.norm(heading)).T
    xyz = grey[1] * np.stack([9 * u, 4 * v, 12 - 3 * u - 20 * v], axis=1) / (4 * v[:, None])
    return _ladder(_shades(xyz_to_srgb(xyz), lightness, True), f"Grey at L* {lightness:g}", in_uv=True)


def draw(ladder: Ladder, rung: int, side: str | None, *seed: int) -> NDArray[np.uint8]:
    """Draw SIDE × SIDE × 3 sRGB. With no `side` there is no disc. All else depends on the seed alone."""
    bits = stream(*seed)
    shades = len(ladder.ground)
    radius = SIDE / 2 * np.interp(uniform(bits, 1)[0], (0, 1), _DIAMETERS) * (1 if side else 0)
    centre = SIDE * (0.25 if side == "left" else 0.75)
    palette = np.vstack([ladder.ground, ladder.discs[rung], np.zeros((1, 3), np.uint8)])
    if shades == 1:
        y, x = np.ogrid[:SIDE, :SIDE]
        return palette.take(((x + 0.5 - centre) ** 2 + (y + 0.5 - SIDE / 2) ** 2 < radius**2).view(np.uint8), axis=0)
    cells = SIDE // _CELL
    size, shade, down, across = uniform(bits, 4, cells, 1, cells, 1)
    size = np.interp(size, (0, 1), _RADII)
    down, across = (_CELL / 2 + (2 * each - 1) * (_CELL / 2 - size) for each in (down, across))
    corners = _CELL * np.arange(cells)
    pixel = np.arange(_CELL) + 0.5
    in_disc = np.hypot(corners[:, None] + across - centre, corners[:, None, None, None] + down - SIDE / 2) < radius
    on_dot = (pixel[:, None, None] - down) ** 2 + (pixel - across) ** 2 <= size**2
    index = np.where(on_dot, (shade * shades).astype(int) + shades * in_disc, 2 * shades)
    return palette.take(index.reshape(SIDE, SIDE), axis=0)


def question(name: str, image: NDArray[np.uint8], task: str, entry: object = None) -> Question:
    png = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(image)).save(png, "PNG", compress_level=1)
    return Question(name, PROMPTS[task], png.getvalue(), SCHEMA, entry=entry)
