"""What a picture's numbers mean: its colour profile, or the colour space that its tags state."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

from encoder_probe.color.spaces import Floats, linear_to_srgb, srgb_to_linear

# x and y of the white, and of the red, green and blue primaries.
Chromaticities = tuple[float, ...]
Curve = Callable[[Floats], Floats]  # from stored values in [0, 1] to linear light

_SRGB = (0.3127, 0.3290, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_ADOBE_RGB = (0.3127, 0.3290, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_ADOBE_GAMMA = 563 / 256
_GREY_MODES = ("1", "L", "LA", "I", "F")


def _power(gamma: float, values: Floats) -> Floats:
    return values**gamma


def _bt709(values: Floats) -> Floats:
    return np.where(values < 0.081, values / 4.5, ((values + 0.099) / 1.099) ** (1 / 0.45))


# By their numbers in ITU-T H.273, where 2 is "unspecified".
_PRIMARIES: dict[int, Chromaticities] = {
    1: _SRGB,
    2: _SRGB,
    5: (0.3127, 0.3290, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: (0.3127, 0.3290, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (0.3127, 0.3290, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (0.3127, 0.3290, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_CURVES: dict[int, Curve] = {
    **dict.fromkeys((1, 6, 14, 15), _bt709),
    **dict.fromkeys((2, 13), srgb_to_linear),
    4: partial(_power, 2.2),
    5: partial(_power, 2.8),
    8: partial(_power, 1),
}


@dataclass(frozen=True)
class Reading:
    """How a picture's pixels become sRGB."""

    convert: Callable[[Image.Image], Image.Image]  # any part of the picture, to 8-bit RGBA
    basis: str = ""  # what decides its colours, if not its ICC profile or plain sRGB; part of the picture's hash


_PLAIN_SRGB = Reading(lambda part: part.convert("RGBA"))


def _from_space(chromaticities: Chromaticities, curve: Curve, basis: str) -> Reading:
    if curve is srgb_to_linear and chromaticities == _SRGB:
        return _PLAIN_SRGB
    import colour  # slow to import, and few pictures need it

    white, *primaries = np.reshape(chromaticities, (4, 2))
    space = colour.RGB_Colourspace(basis, primaries, white)
    matrix = colour.matrix_RGB_to_RGB(space, "sRGB", "Bradford").astype(np.float32)
    # Look-up tables: from 8 stored bits to linear light, and from 16 bits of linear light to 8-bit sRGB.
    to_linear = curve(np.linspace(0, 1, 256)).astype(np.float32)
    linear_levels = np.linspace(0, 1, 65536)
    to_srgb = np.round(255 * linear_to_srgb(linear_levels)).astype(np.uint8)

    def convert(part: Image.Image) -> Image.Image:
        pixels = np.array(part.convert("RGBA"))
        linear = (to_linear[pixels[..., :3]] @ matrix.T).clip(0, 1)
        pixels[..., :3] = to_srgb[np.round(65535 * linear).astype(np.uint16)]
        return Image.fromarray(pixels)

    return Reading(convert, basis)


def _from_profile(profile: ImageCms.ImageCmsProfile, mode: str) -> Reading:
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB", intent)

    def convert(part: Image.Image) -> Image.Image:
        converted = transform.apply(part.convert(mode))
        converted.putalpha(255 if mode == "LAB" else part.convert("RGBA").getchannel("A"))
        return converted

    return Reading(convert)


def _from_code_points(primaries: int, curve: int, is_full_range: bool = True) -> Reading:
    if primaries not in _PRIMARIES or curve not in _CURVES or not is_full_range:
        kind = "HDR" if curve in (16, 18) else "a colour space that we cannot convert"
        raise ValueError(f"its cICP tag states {kind} (primaries {primaries}, transfer {curve})")
    return _from_space(_PRIMARIES[primaries], _CURVES[curve], f"cICP {primaries} {curve}")


def _png_code_points(header: bytes) -> bytes | None:
    """Find the cICP chunk, which Pillow does not keep."""
    start = 8  # after the signature
    while True:
        # A chunk has 4 bytes each for its length and its kind, then its data, then 4 bytes of checksum.
        length = int.from_bytes(header[start : start + 4])
        kind = header[start + 4 : start + 8]
        if kind in (b"IDAT", b""):
            return None
        if kind == b"cICP":
            return header[start + 8 : start + 12]
        start += 12 + length


def _is_adobe_rgb(image: Image.Image) -> bool:
    """Tell whether EXIF states Adobe RGB: by the interoperability index R03, or on a few cameras by colour space 2."""
    exif = Image.Image.getexif(image)  # PNG's own method would decode the whole picture
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    index = exif.get_ifd(ExifTags.IFD.Interop).get(1) if ExifTags.IFD.Interop in tags else None
    space = tags.get(ExifTags.Base.ColorSpace)
    return space == 2 or (index == "R03" and space != 1)


def _from_tags(image: Image.Image, header: bytes) -> Reading:
    """Read the colour space of a picture with no profile that fits it."""
    info = image.info
    if image.format == "AVIF":
        box = re.search(rb"colrnclx(..)(..)", header, re.DOTALL)
        if box:
            return _from_code_points(primaries=int.from_bytes(box[1]), curve=int.from_bytes(box[2]))
    if "srgb" in info:
        return _PLAIN_SRGB
    if "gamma" in info or "chromaticity" in info:
        gamma = 1 / (info.get("gamma") or 1 / 2.2)
        chromaticities = info.get("chromaticity", _SRGB)
        # Programs write a gamma of 2.2 with sRGB's chromaticities when they mean sRGB.
        if abs(gamma - 2.2) > 0.03 or not np.allclose(chromaticities, _SRGB, atol=0.002):
            return _from_space(chromaticities, partial(_power, gamma), "gAMA and cHRM")
    if image.mode != "CMYK" and _is_adobe_rgb(image):
        return _from_space(_ADOBE_RGB, partial(_power, _ADOBE_GAMMA), "Adobe RGB")
    return _PLAIN_SRGB


def _profile_fits(space: str, mode: str) -> bool:
    """Tell whether an ICC profile of this colour space can describe a picture in this mode of Pillow's."""
    mode = mode.partition(";")[0]
    if mode == "CMYK":
        return space == "CMYK"
    if mode in _GREY_MODES:
        return space in ("GRAY", "RGB")
    return space == "RGB"


def reading_of(image: Image.Image, header: bytes) -> Reading:
    """Decide how to read a picture from its tags, in PNG's order of precedence. `header` is its file's start."""
    if image.mode == "LAB":
        return _from_profile(ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")), "LAB")
    points = _png_code_points(header) if image.format == "PNG" else None
    if points:
        return _from_code_points(primaries=points[0], curve=points[1], is_full_range=bool(points[3]))
    if not image.info.get("icc_profile"):
        return _from_tags(image, header)
    profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
    space = profile.profile.xcolor_space.strip()
    if _profile_fits(space, image.mode):
        return _from_profile(profile, "L" if space == "GRAY" else space)
    # The profile is left over from before the picture changed its mode. Viewers ignore it too.
    return Reading(_from_tags(image, header).convert, f"without its {space} profile")


def white_level(image: Image.Image) -> float | None:
    """Return the value of white in a grey picture of over 8 bits, and None for any other."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return None
    if image.mode.startswith("I;16") or image.format == "PPM":
        (bits,) = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))
        return 1 if image.mode == "F" else 2**bits - 1
    # A 32-bit picture states no range, and holds whatever its array did. Take the smallest usual range that fits.
    least, most = np.array(image.getextrema(), dtype=float)
    usual_whites = (1, 255) if image.mode == "F" else (255, 65535)
    for white in usual_whites:
        if 0 <= least <= most <= white:
            return white
    raise ValueError(f"its values run from {least:g} to {most:g}, and nothing says which is white")


def in_8_bits(part: Image.Image, white: float) -> Image.Image:
    """Scale a grey picture's values, which Pillow's own conversion would clip at 255."""
    levels: NDArray[np.float64] = np.asarray(part) / white
    return Image.fromarray(np.round(255 * levels.clip(0, 1)).astype(np.uint8))
