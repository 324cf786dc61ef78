"""The silhouettes. Icons come from Font Awesome Free (fontawesome.com; CC BY 4.0, its font SIL OFL 1.1)."""

from collections.abc import Sequence
from functools import cache
from importlib import resources
from pathlib import Path

import matplotlib
import numpy as np
from fontTools.ttLib import TTFont
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from encoder_probe.errors import ProbeError
from encoder_probe.imports import require
from encoder_probe.stimuli.plates.vocabulary import SHAPES

_SIDE = 256  # of the canvas that one part is drawn on
_ICONS = {"bird": "crow", "car": "car-side", "cup": "mug-saucer", "boat": "sailboat", "bottle": "wine-bottle"}
# Polylines on a grid of 0 to 10, with y downward.
_STROKES = {
    "十": "0,5 10,5|5,0 5,10",
    "人": "5,0 4.7,4 3,7.5 0,10|4.8,3.5 7,7.5 10,10",
    "大": "0.5,3.3 9.5,3.3|5,0 4.7,4.5 3,8 0,10|5,4 7,8 10,10",
    "口": "1,9.5 1,1 9,1 9,9.5|1,8.3 9,8.3",
    "日": "2,10 2,0 8,0 8,10|2,4.6 8,4.6|2,9.3 8,9.3",
    "山": "5,0 5,9|0.5,3 0.5,9 9.5,9|9.5,3 9.5,10",
    "土": "1.8,4 8.2,4|5,0 5,10|0,10 10,10",
    "王": "0.7,0 9.3,0|1.6,5 8.4,5|5,0 5,10|0,10 10,10",
    "中": "0.5,7 0.5,2.6 9.5,2.6 9.5,7|0.5,6.4 9.5,6.4|5,0 5,10",
    "木": "0,2.6 10,2.6|5,0 5,10|4.8,3 2.8,6.3 0,8.6|5.2,3 7.2,6.3 10,8.6",
    "工": "1,1 9,1|5,1 5,9|0,9 10,9",
    "田": "0.5,10 0.5,0.3 9.5,0.3 9.5,10|0.5,9.3 9.5,9.3|0.5,4.8 9.5,4.8|5,0.3 5,9.3",
    "上": "4.5,0 4.5,10|4.5,4 8.8,4|0,10 10,10",
    "下": "0,0 10,0|4.5,0 4.5,10|5.5,3.3 8.5,5.6",
    "天": "1,0 9,0|0,4 10,4|5,0 4.7,5 3,8 0,10|5,4.5 7,8 10,10",
    "三": "0.8,0.5 9.2,0.5|1.8,5 8.2,5|0,9.5 10,9.5",
}


@cache
def _font(icons: bool) -> tuple[ImageFont.FreeTypeFont, dict[str, str]]:
    """Load the font, and its characters: by icon name, or by themselves."""
    path = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans-Bold.ttf"
    if icons:
        require("fontawesomefree", "plates")
        path = Path(str(resources.files("fontawesomefree") / "static/fontawesomefree/webfonts/fa-solid-900.ttf"))
    with TTFont(path) as font:
        glyphs = {name if icons else chr(code): chr(code) for code, name in font.getBestCmap().items()}
    return ImageFont.truetype(path, _SIDE * 3 // 4, layout_engine=ImageFont.Layout.BASIC), glyphs


def _outline(shape: str) -> NDArray[np.float64]:
    """Give points × 2, within the unit circle."""
    turn = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    if shape == "heart":
        height = 13 * np.cos(turn) - 5 * np.cos(2 * turn) - 2 * np.cos(3 * turn) - np.cos(4 * turn)
        return np.column_stack([16 * np.sin(turn) ** 3, -height]) / 17
    corners = {"triangle": 3, "square": 4, "diamond": 4, "pentagon": 5, "hexagon": 6, "star": 10}.get(shape, 120)
    turn = np.arange(corners) * 2 * np.pi / corners + (np.pi / 4 if shape == "square" else 0)
    radius = 1 - 0.56 * (np.arange(corners) % 2) * (shape == "star")
    return np.column_stack([radius * np.sin(turn) * (0.7 if shape == "diamond" else 1), -radius * np.cos(turn)])


@cache
def _part(name: str) -> Image.Image:
    """Draw one digit, letter, character, shape or icon, white on black and cropped."""
    image = Image.new("L", (_SIDE, _SIDE))
    draw = ImageDraw.Draw(image)
    if name in SHAPES:
        draw.polygon((128 + 120 * _outline(name)).ravel().tolist(), fill=255)
        if name == "crescent":
            draw.ellipse((90, 25, 296, 231), fill=0)
    elif name in _STROKES:
        for stroke in _STROKES[name].split("|"):
            points = [tuple(28 + 20 * float(value) for value in point.split(",")) for point in stroke.split()]
            draw.line(points, fill=255, width=28, joint="curve")
            for point in points:
                draw.circle(point, 13.5, fill=255)
    else:
        font, glyphs = _font(icons=len(name) > 1)
        if _ICONS.get(name, name) not in glyphs:
            raise ProbeError(f"There is no glyph for {name!r} in {Path(str(font.path)).name}.")
        draw.text((128, 128), glyphs[_ICONS.get(name, name)], fill=255, font=font, anchor="mm")
    return image.crop(image.getbbox())


def draw_figure(
    parts: Sequence[str], side: int, reach: float, shift: tuple[float, float] = (0, 0)
) -> NDArray[np.uint8]:
    """Draw side × side: 0 for the ground, and k for the k-th part from the left.

    The figure's farthest point lies at `reach` from its centre; that and `shift` are shares of half the side.
    """
    masks = [np.asarray(_part(name))[::2, ::2] > 127 for name in parts]
    height = max(len(mask) for mask in masks)
    gap = 12
    padded = [
        np.pad(number * mask, (((height - len(mask)) // 2, (height - len(mask) + 1) // 2), (gap * (number > 1), 0)))
        for number, mask in enumerate(masks, 1)
    ]
    row = np.hstack(padded).astype(np.uint8)
    down, across = np.nonzero(row)
    scale = reach * side / 2 / np.hypot(down - height / 2, across - row.shape[1] / 2).max()
    scaled = Image.fromarray(row).resize((round(row.shape[1] * scale), round(height * scale)), Image.Resampling.NEAREST)
    canvas = Image.new("L", (side, side))
    canvas.paste(scaled, tuple(round((side * (1 + s) - size) / 2) for s, size in zip(shift, scaled.size, strict=True)))  # type: ignore[arg-type]
    return np.asarray(canvas)
