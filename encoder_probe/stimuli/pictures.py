"""Reads the user's pictures, and the colours or images that a caller passes in, as sRGB in [0, 1]."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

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

_HEX = re.compile(r"#([0-9a-f]{3}){1,2}", re.IGNORECASE)
_WHITE = (1.0, 1.0, 1.0)  # behind what is transparent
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


@dataclass(frozen=True)
class Colors:
    srgb: NDArray[np.float32]  # N × 3

    @property
    def labels(self) -> list[str]:
        from matplotlib.colors import to_hex

        return list(map(to_hex, self.srgb.tolist()))


@dataclass(frozen=True)
class Images:
    labels: list[Any]
    items: Any  # files, PIL images or arrays; files are read one at a time, so a folder need not fit in memory

    def draw(self, place: int, size: Size) -> NDArray[np.float32]:
        """Return one as 3×H×W sRGB in [0, 1], cropped about its centre."""
        item = self.items[place]
        if isinstance(item, Path | Image.Image):
            return read_picture(item, size, _WHITE)
        return fitted(_channels_first(_unit_range(item)), size)

    def as_picture(self, place: int) -> Path | Image.Image:
        item = self.items[place]
        if isinstance(item, Path | Image.Image):
            return item
        pixels = np.moveaxis(_channels_first(_unit_range(item)), 0, 2)
        return Image.fromarray(np.round(255 * pixels).astype(np.uint8))


def _unit_range(values: Any) -> NDArray[np.float32]:
    """Convert an array, a tensor or nested lists to floats in [0, 1]."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point():
            values = values.float()
    try:
        array = np.asarray(values)
        # A plain [1, 0, 0] means red, and not nearly black.
        is_bytes = array.dtype == np.uint8 or (array.dtype.kind in "iu" and array.max(initial=0) > 1)
        array = array.astype(np.float32) / (255 if is_bytes else 1)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ProbeError(
            "Give colours as N×3 numbers or hex codes, and images as arrays, files or PIL images."
        ) from error
    if not array.size or not -1e-4 <= array.min() <= array.max() <= 1 + 1e-4:
        raise ProbeError("Give at least one colour or image, with floats from 0 to 1 or integers from 0 to 255.")
    return array.astype(np.float32, copy=False)


def _channels_first(image: NDArray[np.float32]) -> NDArray[np.float32]:
    if image.ndim != 3 or 3 not in (image.shape[0], image.shape[2]):
        raise ProbeError(f"An image must be 3×H×W or H×W×3, not {'×'.join(map(str, image.shape))}.")
    return image if image.shape[0] == 3 else np.moveaxis(image, 2, 0)


def _is_hex_code(item: object) -> bool:
    return isinstance(item, str) and bool(_HEX.fullmatch(item))


def _is_image_or_path(item: object) -> bool:
    return isinstance(item, str | Path | Image.Image) or getattr(item, "ndim", 0) == 3


def _listed_images(items: Iterable[Any]) -> Images:
    """Expand folders to their files. A file is labelled with its path, and any other image with its index."""
    images: list[Any] = []
    for item in items:
        if isinstance(item, str | Path):
            images += picture_files(Path(item).expanduser())
        else:
            images.append(item)
    labels = [str(image) if isinstance(image, Path) else index for index, image in enumerate(images)]
    return Images(labels, images)


def colors_or_images(inputs: Any) -> Colors | Images:
    """Interpret what a caller passes: one or many hex codes, sRGB triples, files, folders, PIL images or arrays."""
    from matplotlib.colors import to_rgb  # slow to import

    items = [inputs] if isinstance(inputs, str | Path | Image.Image) else inputs
    if isinstance(items, np.ndarray) and items.dtype.kind in "UO":  # of strings or of objects
        items = items.tolist()
    if isinstance(items, list | tuple) and items:
        if all(_is_hex_code(item) for item in items):
            return Colors(np.array([to_rgb(code) for code in items], dtype=np.float32))
        if any(_is_image_or_path(item) for item in items):
            return _listed_images(items)
    array = _unit_range(items)
    if array.ndim in (1, 2) and array.shape[-1] == 3:
        return Colors(array.reshape(-1, 3))
    if array.ndim not in (3, 4):
        raise ProbeError(
            f"Colours must be N×3, and images N×3×H×W or N×H×W×3; this is {'×'.join(map(str, array.shape))}."
        )
    images = array if array.ndim == 4 else array[None]
    return Images(list(range(len(images))), images)
