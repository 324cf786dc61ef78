"""Photographs as a search sees them: whole, on white, in 8-bit sRGB."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from encoder_probe.stimuli.picture_colors import in_8_bits, white_level
from encoder_probe.stimuli.pictures import Size, opened, without_pillows_limit

THUMBNAIL_SIZE = (32, 32)
_LEAST_DECODED = 224  # pixels along the long side, so that a thumbnail is the same for all the usual encoders


class Photos(NamedTuple):
    """Both are N×H×W×3."""

    images: NDArray[np.uint8]
    thumbnails: NDArray[np.uint8]


def _decoded(source: Path | Image.Image, side: int) -> Image.Image:
    """Give it upright and in RGB. A JPEG is decoded at a fraction of its size, if that leaves this long side."""
    with opened(source) as (image, reading):
        if image is not source:
            scale = side / max(image.size)
            image.draft(None, (max(round(scale * image.width), 1), max(round(scale * image.height), 1)))
        upright = ImageOps.exif_transpose(image)
        white = white_level(image)
        rgba = reading.convert(upright if white is None else in_8_bits(upright, white))
        if upright.has_transparency_data:
            rgba = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba)
        return rgba.convert("RGB")


def _padded(image: Image.Image, size: Size, method: Image.Resampling) -> NDArray[np.uint8]:
    return np.asarray(ImageOps.pad(image, size[::-1], method, color="white"))


def read_photo(source: Path | Image.Image, size: Size) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Give H×W×3 at this size, and the thumbnail."""
    image = _decoded(source, max(*size, _LEAST_DECODED))
    return _padded(image, size, Image.Resampling.BICUBIC), _padded(image, THUMBNAIL_SIZE, Image.Resampling.BOX)


def photo_batches(
    sources: Sequence[Path | Image.Image], size: Size, batch: int, threads: int, *, reads_ahead: bool
) -> Iterator[Photos]:
    """Decode on several threads. Reading ahead suits a GPU, and would only get in the way of a model on the CPU."""
    with without_pillows_limit(), ThreadPoolExecutor(threads) as pool:
        read = partial(read_photo, size=size)
        batches = (pool.map(read, sources[start : start + batch]) for start in range(0, len(sources), batch))
        begun = list(islice(batches, int(reads_ahead)))
        while begun := [*begun, *islice(batches, 1)]:
            images, thumbnails = zip(*begun.pop(0), strict=True)
            yield Photos(np.stack(images), np.stack(thumbnails))
