"""The images of stage=compare: generated still lifes, or the user's pictures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.compare import GENERATED, CompareSettings
from encoder_probe.experiments.compare.faults import VARIANTS, Images, changed
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.pictures import WHITE, Size, read_picture
from encoder_probe.stimuli.shapes import outline

_KEY = 8  # of the random stream
# Images of unlike kinds, so that what another set of weights does to one kind does not look like a fault.
_CLUTTER = ((10, 0.0), (60, 0.25), (300, 0.6), (800, 0.4), (150, 0.0))  # shapes behind the object, and their chroma
_TONES = ((0, 1), (0.7, 1), (0, 1), (0, 0.3), (0.2, 0.8), (0.5, 1), (0, 0.6))  # the range of their sRGB levels
_OUTLINES = 40
_GOLDEN_TURN = (np.sqrt(5) - 1) / 2  # so that any first few images have hues from all around
_HASHED_SIZE = (16, 16)


def _corners(seed: int, number: int, centre: Floats, radius: float, size: Size) -> list[float]:
    points = (centre + radius * outline(seed, number)) * size[::-1]
    return np.round(points).ravel().tolist()


def _clutter(seed: int, number: int, size: Size) -> Floats:
    """Draw 3×H×W sRGB in [0, 1]: shapes that lie over each other, with the large ones behind."""
    shapes, chroma = _CLUTTER[number % len(_CLUTTER)]
    darkest, lightest = _TONES[number % len(_TONES)]
    bits = stream(seed, _KEY, number, 1)
    levels = darkest + (lightest - darkest) * uniform(bits, shapes, 1)
    colors = levels + chroma * (uniform(bits, shapes, 3) - 0.5)
    radii = np.geomspace(1.5, 0.5, shapes) / np.sqrt(shapes)
    centres = uniform(bits, shapes, 2)
    background = round(255 * levels[0, 0])
    image = Image.new("RGB", size[::-1], (background, background, background))
    canvas = ImageDraw.Draw(image)
    for index, (color, radius, centre) in enumerate(zip(colors, radii, centres, strict=True)):
        fill = tuple(np.round(255 * color.clip(0, 1)).astype(int).tolist())
        canvas.polygon(_corners(seed, index % _OUTLINES, centre, radius, size), fill)
    return np.asarray(image).transpose(2, 0, 1) / 255


def _wave(bits: np.random.PCG64, cycles: float, size: Size) -> Floats:
    """Draw H × W from −1 to 1, with so many cycles across the image."""
    angle, phase = 2 * np.pi * uniform(bits, 2)
    height, width = size
    y = np.linspace(0, 1, height)[:, None]
    x = np.linspace(0, 1, width)[None, :]
    return np.sin(2 * np.pi * cycles * (x * np.cos(angle) + y * np.sin(angle)) + phase)


def _color(bits: np.random.PCG64, hue: float) -> Floats:
    """Draw an sRGB colour of this hue, in turns, and of a random lightness and saturation."""
    lightness, saturation = uniform(bits, 2)
    level = 0.3 + 0.4 * lightness
    return level + (0.12 + 0.2 * saturation) * np.cos(2 * np.pi * (hue - np.arange(3) / 3))


def still_life(seed: int, number: int, size: Size) -> Images:
    """Draw 3×H×W sRGB in [0, 1], rounded to 8 bits: a shaded, coloured object in front of clutter."""
    bits = stream(seed, _KEY, number)
    mask = Image.new("1", size[::-1])
    centre = 0.4 + 0.2 * uniform(bits, 2)
    ImageDraw.Draw(mask).polygon(_corners(seed, _OUTLINES + number, centre, 0.32, size), fill=1)
    shading = 1 + 0.25 * _wave(bits, 1, size) + 0.06 * _wave(bits, 14, size)
    color = _color(bits, number * _GOLDEN_TURN)[:, None, None]
    image = np.where(np.asarray(mask), color * shading, _clutter(seed, number, size))
    return (np.round(255 * image.clip(0, 1)) / 255).astype(np.float32)


def shown(settings: CompareSettings, size: Size) -> Images:
    """Draw or read all the images, as N×3×H×W sRGB in [0, 1]."""
    if pictures := settings.compare.pictures:
        return np.stack([read_picture(picture.checked_path(), size, WHITE) for picture in pictures])
    return np.stack([still_life(settings.protocol.seed, number, size) for number in range(GENERATED)])


def stimulus_arrays(shared: Mapping[str, Any]) -> list[ArrayLike]:
    """Give what the study hashes: small generated images in 8-bit levels, and two pixels under every fault.

    The user's pictures are not among them, since `shared` has their hashes.
    """
    images = np.stack([still_life(shared["seed"], number, _HASHED_SIZE) for number in range(GENERATED)])
    pixels = np.array([[0.2, 0.9], [0.6, 0.1], [0.8, 0.4]], np.float32)[None, :, None]
    faulty = np.array([changed(pixels, family, amount) for family, amount in VARIANTS], float)
    return [np.round(255 * images), faulty.round(2)]
