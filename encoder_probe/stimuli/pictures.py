"""Reads the user's pictures as sRGB in [0, 1]."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from encoder_probe.errors import ProbeError, describe
from encoder_probe.hashing import sha256
from encoder_probe.settings import as_path
from encoder_probe.stimuli.picture_colors import Reading, in_8_bits, reading_of, white_level
from encoder_probe.stimuli.picture_folders import picture_files

MAX_PICTURES = 256  # all of them stay on the device
MAX_PIXELS = 250_000_000  # decoded, that is 1 GB
_HALVED_ABOVE = 180_000_000  # pixels; a JPEG of more is decoded at half its size
_STRIP_PIXELS = 2_000_000
_HEADER_BYTES = 16 << 20
# By EXIF orientation: how to turn it upright, and whether its top is then at the far end of the stored axis.
_TURNS = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, False),
    3: (Image.Transpose.ROTATE_180, True),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, True),
    5: (Image.Transpose.TRANSPOSE, False),
    6: (Image.Transpose.ROTATE_270, False),
    7: (Image.Transpose.TRANSVERSE, True),
    8: (Image.Transpose.ROTATE_90, True),
}
_SIDEWAYS = (5, 6, 7, 8)  # the orientations that swap width and height

WHITE = (1.0, 1.0, 1.0)  # behind what is transparent
Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Picture:
    """A study identifies a picture by its bytes and how they are read, so the file may move."""

    sha256: str
    path: Path | None = field(default=None, compare=False)

    def checked_path(self) -> Path:
        if self.path is None:
            raise ProbeError("protocol.image must name the pictures' files.")
        if identity(self.path) != self.sha256:
            raise ProbeError(f"{self.path} has changed since this run began.")
        return self.path


def find_pictures(
    items: Iterable[object], key: str = "protocol.image", most: int = MAX_PICTURES
) -> tuple[Picture, ...]:
    """Find the pictures. Each item is a file, a folder, or a picture as a study stores it."""
    pictures: list[Picture] = []
    for item in items:
        if isinstance(item, Mapping) and set(item) == {"sha256"}:
            pictures.append(Picture(item["sha256"]))
            continue
        source = as_path(item)
        if not source.exists():
            raise ProbeError(f"{key}: there is no file or folder {source}.")
        files = picture_files(source)
        total = len(pictures) + len(files)
        if total > most:
            raise ProbeError(f"{item} makes {total} pictures; {key} takes 1 to {most}.")
        pictures += [Picture(identity(path), path.absolute()) for path in files]
    return tuple(pictures)


@contextmanager
def without_pillows_limit() -> Iterator[None]:
    """Lift Pillow's limit on pixels, since we have our own. It is global, so enter this before starting threads."""
    pillows_limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = pillows_limit


def _file_start(image: Image.Image) -> bytes:
    """Read the start of the image's file, if it has one, for the tags that Pillow does not keep."""
    path = Path(getattr(image, "filename", ""))
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


@contextmanager
def opened(source: Path | Image.Image) -> Iterator[tuple[Image.Image, Reading]]:
    """Open a picture without decoding it. Any error inside the block is reported as an unreadable picture."""
    stack = ExitStack()
    stack.enter_context(without_pillows_limit())
    image = None
    try:
        image = Image.open(source) if isinstance(source, Path) else source
        pixels = image.width * image.height
        if pixels > MAX_PIXELS:
            raise ProbeError(f"{source} has {pixels / 1e6:.0f} megapixels, and the limit is {MAX_PIXELS / 1e6:.0f}.")
        yield image, reading_of(image, _file_start(image))
    except (ProbeError, MemoryError):
        raise
    except Exception as error:  # each format's decoder has errors of its own
        why = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else describe(error)
        why = why.removeprefix("ValueError: ")
        raise ProbeError(f"{source} cannot be read as a picture: {why}. Save it as an sRGB PNG or JPEG.") from error
    finally:
        stack.close()
        if image is not None and image is not source:
            image.close()


def identity(path: Path) -> str:
    """Hash the file, and whatever decides its colours apart from its profile, so that no study mixes two readings."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with opened(path) as (image, reading):
        white = white_level(image)
    basis = reading.basis
    if white not in (None, 1, 65535):
        basis += f" white {white}"
    return sha256(digest + basis) if basis else digest


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright_size(image: Image.Image, orientation: int) -> tuple[int, int]:
    """Return the width and the height that the picture has when it is upright."""
    return (image.height, image.width) if orientation in _SIDEWAYS else image.size


def aspect_of(path: Path) -> float:
    """Return a picture's width over its height, when it is upright."""
    with opened(path) as (image, _):
        width, height = _upright_size(image, _orientation(image))
        return width / height


def fitted(planes: Iterable[NDArray[np.floating]], size: Size) -> NDArray[np.float32]:
    """Crop three planes about their centre and resize them. Return 3×H×W sRGB in [0, 1]."""
    resized = []
    for plane in planes:
        image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
        resized.append(np.asarray(ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC)))
    return np.stack(resized).clip(0, 1)


def _upright_strips(image: Image.Image, orientation: int) -> Iterator[Image.Image]:
    """Cut the picture into strips, from its top down, so that it is never copied whole."""
    turn, is_reversed = _TURNS.get(orientation, (None, False))
    width, height = _upright_size(image, orientation)
    rows = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, rows):
        start = top
        end = min(top + rows, height)
        if is_reversed:
            start, end = height - end, height - start
        box = (start, 0, end, width) if orientation in _SIDEWAYS else (0, start, width, end)
        strip = image.crop(box)
        yield strip if turn is None else strip.transpose(turn)


def _resized(
    plane: NDArray[np.floating], size: tuple[int, int], box: tuple[float, float, float, float]
) -> NDArray[np.float32]:
    """Resize the `box` of one plane. Unlike ours, this `size` is Pillow's: the width comes first."""
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC, box))


def _planes(rgba: Image.Image, behind: tuple[float, ...]) -> Iterator[NDArray[np.float32]]:
    """Yield red, green and blue in [0, 1], with the sRGB `behind` showing through."""
    *channels, alpha = rgba.split()
    planes = (np.divide(np.asarray(channel), 255, dtype=np.float32) for channel in channels)
    if alpha.getextrema() == (255, 255):
        yield from planes
        return
    cover = np.asarray(alpha, dtype=np.float32) / 255
    for plane, level in zip(planes, behind, strict=True):
        yield plane * cover + np.float32(level) * (1 - cover)


def read_picture(source: Path | Image.Image, size: Size, behind: tuple[float, ...]) -> NDArray[np.float32]:
    """Return 3×H×W sRGB in [0, 1]: upright and fitted to `size`, with the sRGB `behind` showing through.

    To save memory it narrows each strip, and then shortens the whole. The result is the same as from `fitted`.
    """
    new_height, new_width = size
    narrow_strips = []
    with opened(source) as (image, reading):
        if image is not source and image.width * image.height > _HALVED_ABOVE:
            image.draft(None, (image.width // 2, image.height // 2))
        image.load()  # which turns a TIFF upright by itself
        white = white_level(image)
        orientation = _orientation(image)
        width, height = _upright_size(image, orientation)
        scale = min(width / new_width, height / new_height)
        left = max(width - scale * new_width, 0) / 2
        top = max(height - scale * new_height, 0) / 2
        for strip in _upright_strips(image, orientation):
            rgba = reading.convert(strip if white is None else in_8_bits(strip, white))
            columns = (left, 0, width - left, strip.height)
            planes = [_resized(plane, (new_width, strip.height), columns) for plane in _planes(rgba, behind)]
            narrow_strips.append(planes)
    narrow = np.concatenate(narrow_strips, axis=1)
    rows = (0, top, new_width, height - top)
    return np.stack([_resized(plane, (new_width, new_height), rows) for plane in narrow]).clip(0, 1)


@lru_cache(maxsize=MAX_PICTURES)
def load_picture(picture: Picture, size: Size, behind: tuple[float, ...]) -> NDArray[np.float32]:
    return read_picture(picture.checked_path(), size, behind)
