"""The published geometry, and drawing it. Colours are 8-bit sRGB; boxes are (x, y, width, height) in pixels."""

import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Rgb = tuple[int, int, int]
Box = tuple[int, int, int, int]

WIDTH, HEIGHT, PATCH = 800, 640, 84
NEUTRAL: Rgb = (238, 238, 238)
REFERENCE: Box = (358, 140, PATCH, PATCH)
OPTIONS: list[Box] = [(x, 360, PATCH, PATCH) for x in (96, 270, 444, 618)]
PAIR: list[Box] = [(x, 330, PATCH, PATCH) for x in (220, 496)]
TARGET: Box = (320, 210, 160, 160)
STRIPS: list[Box] = [(x, y, 240, 60) for x, y in ((280, 140), (110, 300), (450, 300), (110, 440), (450, 440))]
RING = 12
_INK = (32, 32, 32)


@dataclass(frozen=True)
class Mark:
    label: str
    box: Box  # the label goes above this, however small the mark is
    columns: tuple[Rgb, ...]  # one colour, or one for each column of pixels
    side: int = 0  # of a smaller square at the box's centre
    stroke: int = 0  # of an outline
    ring: Rgb | None = None
    card: bool = False

    @property
    def region(self) -> Box:
        x, y, width, height = self.box
        inset = (width - self.side) // 2 if self.side else 0
        return x + inset, y + inset, width - 2 * inset, height - 2 * inset


@dataclass(frozen=True)
class Scene:
    caption: str
    marks: tuple[Mark, ...]
    legend: tuple[Rgb, ...] = ()
    legend_caption: str = ""


@cache
def _font() -> ImageFont.FreeTypeFont:
    import matplotlib

    path = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
    return ImageFont.truetype(path, 16, layout_engine=ImageFont.Layout.BASIC)


def _corners(box: Box, grow: int = 0) -> Box:
    x, y, width, height = box
    return x - grow, y - grow, x + width + grow - 1, y + height + grow - 1


def _draw_card(draw: ImageDraw.ImageDraw, x: int, y: int) -> None:
    """Draw a frame and two grey bars around the square whose corner is here."""
    draw.rounded_rectangle(_corners((x - 20, y - 42, 124, 170)), 8, outline=(170, 170, 170))
    for down, length in ((96, 84), (110, 56)):
        draw.rectangle(_corners((x, y + down, length, 6)), fill=(190, 190, 190))


def render(scene: Scene) -> bytes:
    """Draw an opaque PNG."""
    image = Image.new("RGB", (WIDTH, HEIGHT), NEUTRAL)
    draw = ImageDraw.Draw(image)

    def write(x: int, y: int, text: str) -> None:
        draw.text((x, y), text, fill=_INK, font=_font(), anchor="ma")

    write(WIDTH // 2, 40, scene.caption)
    write(WIDTH // 2, 590, "Answer in the form that the prompt asks for.")
    write(WIDTH // 2, 190, scene.legend_caption)
    for place, color in enumerate(scene.legend):
        draw.rectangle(_corners((240 + 64 * place, 150, 64, 28)), fill=color)
    for mark in scene.marks:
        x, y, width, _ = mark.box
        if mark.card:
            _draw_card(draw, x, y)
        if mark.ring:
            draw.rectangle(_corners(mark.box, RING), fill=mark.ring)
        columns = Image.fromarray(np.array([mark.columns], dtype=np.uint8))
        corner, size = mark.region[:2], mark.region[2:]
        image.paste(columns.resize(size, Image.Resampling.NEAREST), corner)
        if mark.stroke:
            draw.rectangle(_corners(mark.region, -mark.stroke), fill=NEUTRAL)
        write(x + width // 2, y - 30, mark.label)
    png = io.BytesIO()
    image.save(png, "PNG")
    return png.getvalue()
