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
_PART_GAP = 12  # pixels between two parts, before the figure is scaled
_CORNERS = {"triangle": 3, "square": 4, "diamond": 4, "pentagon": 5, "hexagon": 6, "star": 10}
_CURVE_POINTS = 120
# Font Awesome's names, where they differ from ours.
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
    """Load the font, and a map to its characters: from icon names, or for the text font from themselves."""
    if icons:
        require("fontawesomefree", "plates")
        path = Path(str(resources.files("fontawesomefree") / "static/fontawesomefree/webfonts/fa-solid-900.ttf"))
    else:
        path = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans-Bold.ttf"
    with TTFont(path) as font:
        glyphs = {name if icons else chr(code): chr(code) for code, name in font.getBestCmap().items()}
    return ImageFont.truetype(path, _SIDE * 3 // 4, layout_engine=ImageFont.Layout.BASIC), glyphs


def _outline(shape: str) -> NDArray[np.float64]:
    """Return points × 2, within the unit circle."""
    if shape == "heart":
        angle = np.linspace(0, 2 * np.pi, _CURVE_POINTS, endpoint=False)
        height = 13 * np.cos(angle) - 5 * np.cos(2 * angle) - 2 * np.cos(3 * angle) - np.cos(4 * angle)
        return np.column_stack([16 * np.sin(angle) ** 3, -height]) / 17
    corners = _CORNERS.get(shape, _CURVE_POINTS)
    angle = np.arange(corners) * 2 * np.pi / corners
    if shape == "square":
        angle += np.pi / 4
    radius = np.ones(corners)
    if shape == "star":
        radius[1::2] -= 0.56
    width = 0.7 if shape == "diamond" else 1
    return np.column_stack([radius * np.sin(angle) * width, -radius * np.cos(angle)])


def _draw_shape(draw: ImageDraw.ImageDraw, shape: str) -> None:
    points = 128 + 120 * _outline(shape)
    draw.polygon(points.ravel().tolist(), fill=255)
    if shape == "crescent":
        draw.ellipse((90, 25, 296, 231), fill=0)


def _draw_strokes(draw: ImageDraw.ImageDraw, character: str) -> None:
    for stroke in _STROKES[character].split("|"):
        points = []
        for point in stroke.split():
            x, y = point.split(",")
            points.append((28 + 20 * float(x), 28 + 20 * float(y)))
        draw.line(points, fill=255, width=28, joint="curve")
        for centre in points:  # to round the ends
            draw.circle(centre, 13.5, fill=255)


def _draw_glyph(draw: ImageDraw.ImageDraw, name: str) -> None:
    font, glyphs = _font(icons=len(name) > 1)
    glyph = glyphs.get(_ICONS.get(name, name))
    if glyph is None:
        raise ProbeError(f"There is no glyph for {name!r} in {Path(str(font.path)).name}.")
    draw.text((128, 128), glyph, fill=255, font=font, anchor="mm")


@cache
def _part(name: str) -> Image.Image:
    """Draw one digit, letter, character, shape or icon, white on black and cropped."""
    image = Image.new("L", (_SIDE, _SIDE))
    draw = ImageDraw.Draw(image)
    if name in SHAPES:
        _draw_shape(draw, name)
    elif name in _STROKES:
        _draw_strokes(draw, name)
    else:
        _draw_glyph(draw, name)
    return image.crop(image.getbbox())


def _side_by_side(parts: Sequence[str]) -> NDArray[np.uint8]:
    """Set the parts in a row, at half size and centred vertically. The k-th part has the value k."""
    masks = [np.asarray(_part(name))[::2, ::2] > 127 for name in parts]
    height = max(len(mask) for mask in masks)
    padded = []
    for number, mask in enumerate(masks, 1):
        above = (height - len(mask)) // 2
        below = height - len(mask) - above
        left = _PART_GAP if number > 1 else 0
        padded.append(np.pad(number * mask, ((above, below), (left, 0))))
    return np.hstack(padded).astype(np.uint8)


def draw_figure(
    parts: Sequence[str], side: int, reach: float, shift: tuple[float, float] = (0, 0)
) -> NDArray[np.uint8]:
    """Draw side × side: 0 for the ground, and k for the k-th part from the left.

    The figure's farthest point lies at `reach` from its centre; that and `shift` are shares of half the side.
    """
    figure = _side_by_side(parts)
    height, width = figure.shape
    down, across = np.nonzero(figure)
    farthest = np.hypot(down - height / 2, across - width / 2).max()
    scale = reach * side / 2 / farthest
    scaled = Image.fromarray(figure).resize((round(width * scale), round(height * scale)), Image.Resampling.NEAREST)
    left = round((side * (1 + shift[0]) - scaled.width) / 2)
    top = round((side * (1 + shift[1]) - scaled.height) / 2)
    canvas = Image.new("L", (side, side))
    canvas.paste(scaled, (left, top))
    return np.asarray(canvas)
