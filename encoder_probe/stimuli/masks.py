"""Reads a mask. Its values are labels, and the darkest is the background. Only alpha or a grey edge is a weight."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.pictures import opened

_AREA = 5  # pixels; a grey that fills a square of this side is a label, and no edge
_MANY_GREYS = 32  # so many come of blurring or of JPEG, which also leave wide areas of nearly black and nearly white
_NEARLY = 0.1
_JUDGED_SIDE = 1024


class Mask(NamedTuple):
    weights: Image.Image  # in 8-bit grey, white on the object
    is_as_drawn: bool  # whether the file has these very values, as its alpha or from black to white


def _not_two_labels(path: Path) -> ProbeError:
    return ProbeError(
        f"{path} has more than two labels, so it is unclear which mark the object. "
        "Save it as a PNG with the object in white, and all else in black."
    )


def _has_grey_area(weights: Image.Image) -> bool:
    if not any(weights.histogram()[1:-1]):  # which spares two slow filters
        return False
    shrink = max(max(weights.size) // _JUDGED_SIDE, 1)
    small = weights.resize([max(side // shrink, 1) for side in weights.size], Image.Resampling.NEAREST)
    least, most = (np.asarray(small.filter(kind(_AREA))) for kind in (ImageFilter.MinFilter, ImageFilter.MaxFilter))
    margin = 255 * _NEARLY if np.count_nonzero(weights.histogram()) >= _MANY_GREYS else 0
    return bool(((least == most) & (least > margin) & (least < 255 - margin)).any())


def _levels(image: Image.Image, path: Path) -> np.ndarray:
    """Give H×W numbers that are the higher, the lighter a pixel is."""
    if image.mode in ("1", "L", "F") or image.mode.startswith("I"):
        return np.asarray(image.convert("L") if image.mode == "1" else image)
    pixels = np.asarray(rgb := image.convert("RGB"))
    if (pixels == pixels[..., :1]).all():
        return pixels[..., 0]
    if (colors := rgb.getcolors(2)) is None:
        raise _not_two_labels(path)
    darkest = min((color for _, color in colors), key=lambda color: np.dot(color, (0.3, 0.59, 0.11)))
    return (pixels != darkest).any(axis=2).astype(np.uint8) if len(colors) > 1 else np.ones(pixels.shape[:2])


def read_mask(path: Path) -> Mask:
    with opened(path) as (stored, _):
        image = ImageOps.exif_transpose(stored)
        if image.has_transparency_data:
            alpha = image.convert("RGBA").getchannel("A")
            if np.asarray(alpha).min() < 128:
                return Mask(alpha, True)
        levels = _levels(image, path)
    darkest = 0 if levels.min() == levels.max() else levels.min()
    if levels.max() == darkest:
        raise ProbeError(f"{path} marks no object.")
    scale = np.float32(255 / (float(levels.max()) - float(darkest)))
    weights = np.round((levels - darkest) * scale).astype(np.uint8)
    if _has_grey_area(Image.fromarray(weights)):
        raise _not_two_labels(path)
    border = np.concatenate([weights[0], weights[-1], weights[:, 0], weights[:, -1]])
    if weights.min() < 128 <= border.min():
        raise ProbeError(f"{path} is dark only inside a light border. Save it with the object in white, on black.")
    return Mask(Image.fromarray(weights), bool(np.array_equal(weights, levels)))
