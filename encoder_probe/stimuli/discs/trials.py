"""Draws a trial, and words its question."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from encoder_probe.stimuli.discs.ladders import Ladder
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.question import Question

SIDE, SIDES = 448, ("left", "right")
_DIAMETERS = (0.32, 0.38)  # of the side. It varies, so that no two trials are the same image.
_CELL, _RADII = 14, (4.2, 7.0)  # pixels; each cell of a grid has one dot
SCHEMA = {
    "type": "object",
    "properties": {"choice": {"type": "string", "enum": list(SIDES)}},
    "required": ["choice"],
    "additionalProperties": False,
}
_FORM = (
    "Is it on the left or on the right? If you cannot tell, guess. "
    'Write nothing but a JSON object whose only key is "choice", with "left" or "right" as its value.'
)
PROMPTS = {
    "disc": f"The image has one disc whose colour differs from the background. {_FORM}",
    "dots": f"Among the dots is one round patch whose dots differ in hue from the rest. {_FORM}",
}


def draw(ladder: Ladder, rung: int, side: str | None, *seed: int) -> NDArray[np.uint8]:
    """SIDE × SIDE × 3 sRGB. With no `side` there is no disc. All else depends on the seed alone."""
    bits, shades = stream(*seed), len(ladder.ground)
    radius = SIDE / 2 * np.interp(uniform(bits, 1)[0], (0, 1), _DIAMETERS) * bool(side)
    centre = SIDE * (0.25 if side == "left" else 0.75)
    palette = np.vstack([ladder.ground, ladder.discs[rung], np.zeros((1, 3), np.uint8)])
    if shades == 1:
        y, x = np.ogrid[:SIDE, :SIDE]
        return palette.take(((x + 0.5 - centre) ** 2 + (y + 0.5 - SIDE / 2) ** 2 < radius**2).view(np.uint8), axis=0)
    cells = SIDE // _CELL
    size, shade, down, across = uniform(bits, 4, cells, 1, cells, 1)
    size = np.interp(size, (0, 1), _RADII)
    down, across = (_CELL / 2 + (2 * each - 1) * (_CELL / 2 - size) for each in (down, across))
    corners, pixel = _CELL * np.arange(cells), np.arange(_CELL) + 0.5
    in_disc = np.hypot(corners[:, None] + across - centre, corners[:, None, None, None] + down - SIDE / 2) < radius
    on_dot = (pixel[:, None, None] - down) ** 2 + (pixel - across) ** 2 <= size**2
    index = np.where(on_dot, (shade * shades).astype(int) + shades * in_disc, 2 * shades)
    return palette.take(index.reshape(SIDE, SIDE), axis=0)


def question(name: str, image: NDArray[np.uint8], task: str, entry: object = None) -> Question:
    png = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(image)).save(png, "PNG", compress_level=1)
    return Question(name, PROMPTS[task], png.getvalue(), SCHEMA, entry=entry)
