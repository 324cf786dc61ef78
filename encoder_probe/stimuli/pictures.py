"""The user's own pictures, as backgrounds in sRGB."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps

from encoder_probe.errors import ProbeError, describe
from encoder_probe.hashing import sha256
from encoder_probe.settings import as_path

MAX_PICTURES = 256  # all of them stay on the device
_READABLE = "png jpg jpeg jfif webp avif tif tiff bmp gif ppm pgm jp2"
_UNREADABLE = "heic heif jxl"  # listed so that these are refused, and not passed over
_SUFFIXES = {f".{each}" for each in f"{_READABLE} {_UNREADABLE}".split()}


@dataclass(frozen=True)
class Picture:
    """A study knows a picture by its bytes alone, so the file may move."""

    sha256: str
    path: Path | None = field(default=None, compare=False)


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ProbeError(f"protocol.image: there is no file or folder {path}.")
    files = [each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES and not each.name.startswith(".")]
    if not 0 < len(files) <= MAX_PICTURES:
        raise ProbeError(f"{path} has {len(files)} pictures directly in it; protocol.image takes 1 to {MAX_PICTURES}.")
    return sorted(files)


def find_pictures(items: Iterable[object]) -> tuple[Picture, ...]:
    """Each item is a file, a folder, or a picture as a study stores it."""
    found: list[Picture] = []
    for item in items:
        if isinstance(item, Mapping) and set(item) == {"sha256"}:
            found.append(Picture(item["sha256"]))
        else:
            found += [Picture(sha256(path.read_bytes()), path.absolute()) for path in _files(as_path(item))]
    return tuple(found)


def _in_srgb(image: Image.Image) -> Image.Image:
    """RGBA. A picture without a colour profile is taken as sRGB."""
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's own conversion would clip these at 255
        levels = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not 0 <= levels.min() <= levels.max() <= 1:
            raise ValueError("its values are outside 0 to 1, or outside 16 bits")
        image = Image.fromarray(np.round(255 * levels).astype(np.uint8))
    if image.mode == "LAB":
        source = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB"))
        alpha = Image.new("L", image.size, 255)
    elif profile:
        source, alpha = ImageCms.ImageCmsProfile(io.BytesIO(profile)), image.convert("RGBA").getchannel("A")
        image = image.convert({"GRAY": "L", "CMYK": "CMYK"}.get(source.profile.xcolor_space.strip(), "RGB"))
    else:
        return image.convert("RGBA")
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    converted = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), image.mode, "RGB", intent).apply(image)
    converted.putalpha(alpha)
    return converted


@lru_cache(maxsize=MAX_PICTURES)
def load_picture(picture: Picture, size: tuple[int, int], behind: tuple[float, ...]) -> NDArray[np.float32]:
    """3×H×W sRGB in [0, 1]: upright, cropped about its centre and resized, with the sRGB `behind` showing through."""
    if picture.path is None:
        raise ProbeError("protocol.image must name the pictures' files.")
    if sha256(content := picture.path.read_bytes()) != picture.sha256:
        raise ProbeError(f"{picture.path} has changed since this run began.")
    try:
        *channels, alpha = _in_srgb(ImageOps.exif_transpose(Image.open(io.BytesIO(content)))).split()
    except Exception as error:  # each format's decoder has errors of its own
        why = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else describe(error)
        raise ProbeError(f"{picture.path} cannot be read as a picture: {why}. Save it as PNG or JPEG.") from error
    cover, planes = np.asarray(alpha, dtype=np.float32) / 255, []
    for channel, level in zip(channels, behind, strict=True):
        plane = np.asarray(channel, dtype=np.float32) / 255 * cover + level * (1 - cover)
        planes.append(np.asarray(ImageOps.fit(Image.fromarray(plane), size[::-1], Image.Resampling.BICUBIC)))
    return np.stack(planes).clip(0, 1)
