"""Photographs as a search sees them: whole, on white, in 8-bit sRGB."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
    """Read a picture upright and in sRGB. A JPEG is decoded smaller, as long as its long side stays at least `side`."""
    with opened(source) as (image, reading):
        if image is not source:
            scale = side / max(image.size)
            width = max(round(scale * image.width), 1)
            height = max(round(scale * image.height), 1)
            image.draft(None, (width, height))
        upright = ImageOps.exif_transpose(image)
        white = white_level(image)
        rgba = reading.convert(upright if white is None else in_8_bits(upright, white))
        if upright.has_transparency_data:
            rgba = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba)
        return rgba.convert("RGB")


def _padded(image: Image.Image, size: Size, method: Image.Resampling) -> NDArray[np.uint8]:
    return np.asarray(ImageOps.pad(image, size[::-1], method, color="white"))


def read_photo(source: Path | Image.Image, size: Size) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return H×W×3 8-bit sRGB at this size, and the thumbnail."""
    image = _decoded(source, max(*size, _LEAST_DECODED))
    return _padded(image, size, Image.Resampling.BICUBIC), _padded(image, THUMBNAIL_SIZE, Image.Resampling.BOX)


def _stacked(photos: Iterable[tuple[NDArray[np.uint8], NDArray[np.uint8]]]) -> Photos:
    images, thumbnails = zip(*photos, strict=True)
    return Photos(np.stack(images), np.stack(thumbnails))


def photo_batches(
    sources: Sequence[Path | Image.Image], size: Size, batch: int, threads: int, *, reads_ahead: bool
) -> Iterator[Photos]:
    """Decode on several threads. Reading ahead suits a GPU, and would only get in the way of a model on the CPU."""
    with without_pillows_limit(), ThreadPoolExecutor(threads) as pool:
        read = partial(read_photo, size=size)
        batches_ahead = 1 if reads_ahead else 0
        started = []
        for start in range(0, len(sources), batch):
            started.append(pool.map(read, sources[start : start + batch]))  # which does not wait for them
            if len(started) > batches_ahead:
                yield _stacked(started.pop(0))
        for photos in started:
            yield _stacked(photos)
