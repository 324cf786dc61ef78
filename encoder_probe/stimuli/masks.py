"""Reads a mask. Its values are labels, of which the darkest is the background.

Only alpha, or grey along an edge, means that a pixel is partly on the object.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.pictures import opened

_AREA = 5  # pixels; a grey that fills a square of this side is a label, and not an edge
# This many greys come from blurring or from JPEG, which also leave wide areas of nearly black and nearly white.
_MANY_GREYS = 32
_NEARLY = 0.1  # of the range from black to white
_JUDGED_SIDE = 1024  # pixels; a much larger mask is shrunk before we look for grey areas
_LUMA = (0.3, 0.59, 0.11)


class Mask(NamedTuple):
    weights: Image.Image  # in 8-bit grey, white on the object
    is_as_drawn: bool  # whether the file holds exactly these values, in its alpha or as greys


def _not_two_labels(path: Path) -> ProbeError:
    return ProbeError(
        f"{path} has more than two labels, so it is unclear which mark the object. "
        "Save it as a PNG with the object in white, and all else in black."
    )


def _has_grey_area(weights: Image.Image) -> bool:
    histogram = weights.histogram()
    if not any(histogram[1:-1]):  # no grey at all, so we can skip two slow filters
        return False
    shrink = max(max(weights.size) // _JUDGED_SIDE, 1)
    small_size = [max(side // shrink, 1) for side in weights.size]
    small = weights.resize(small_size, Image.Resampling.NEAREST)
    darkest_near = np.asarray(small.filter(ImageFilter.MinFilter(_AREA)))
    lightest_near = np.asarray(small.filter(ImageFilter.MaxFilter(_AREA)))
    margin = 255 * _NEARLY if np.count_nonzero(histogram) >= _MANY_GREYS else 0
    is_flat = darkest_near == lightest_near
    is_grey = (darkest_near > margin) & (darkest_near < 255 - margin)
    return bool((is_flat & is_grey).any())


def _levels(image: Image.Image, path: Path) -> np.ndarray:
    """Return H×W numbers, which are higher for lighter pixels. A coloured mask gives 0 and 1."""
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode in ("L", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    rgb = image.convert("RGB")
    pixels = np.asarray(rgb)
    is_grey = (pixels == pixels[..., :1]).all()
    if is_grey:
        return pixels[..., 0]
    counted_colors = rgb.getcolors(maxcolors=2)
    if counted_colors is None:
        raise _not_two_labels(path)
    colors = [color for _, color in counted_colors]
    if len(colors) == 1:
        return np.ones(pixels.shape[:2])
    darkest = min(colors, key=lambda color: np.dot(color, _LUMA))
    return (pixels != darkest).any(axis=2).astype(np.uint8)


def read_mask(path: Path) -> Mask:
    with opened(path) as (stored, _):
        image = ImageOps.exif_transpose(stored)
        if image.has_transparency_data:
            alpha = image.convert("RGBA").getchannel("A")
            if np.asarray(alpha).min() < 128:
                return Mask(alpha, is_as_drawn=True)
        levels = _levels(image, path)
    darkest = 0 if levels.min() == levels.max() else levels.min()  # a mask of one grey marks the whole picture
    if levels.max() == darkest:
        raise ProbeError(f"{path} marks no object.")
    scale = np.float32(255 / (float(levels.max()) - float(darkest)))
    weights = np.round((levels - darkest) * scale).astype(np.uint8)
    if _has_grey_area(Image.fromarray(weights)):
        raise _not_two_labels(path)
    border = np.concatenate([weights[0], weights[-1], weights[:, 0], weights[:, -1]])
    if weights.min() < 128 <= border.min():
        raise ProbeError(f"{path} is dark only inside a light border. Save it with the object in white, on black.")
    return Mask(Image.fromarray(weights), is_as_drawn=bool(np.array_equal(weights, levels)))
