"""Conversions between colour spaces, all under D65.

sRGB is gamma-encoded and nominally in [0, 1]; XYZ has Y = 1 for white; CIELAB has L* in [0, 100];
OKLab has L in [0, 1]. Nothing here clips.
"""

import hashlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Floats = NDArray[np.float64]

D65 = np.array([0.3127, 0.3290, 1 - 0.3127 - 0.3290]) / 0.3290
# IEC 61966-2-1. Its printed inverse is rounded and would not give the same colour back, so we invert.
XYZ_TO_LINEAR = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])
_LINEAR_TO_XYZ = np.linalg.inv(XYZ_TO_LINEAR)
# Ottosson's direct matrices for linear sRGB (2021).
_LINEAR_TO_LMS = np.array(
    [
        [0.4122214708, 0.5363325363, 0.0514459929],
        [0.2119034982, 0.6806995451, 0.1073969566],
        [0.0883024619, 0.2817188376, 0.6299787005],
    ]
)
_LMS_TO_OKLAB = np.array(
    [
        [0.2104542553, 0.7936177850, -0.0040720468],
        [1.9779984951, -2.4285922050, 0.4505937099],
        [0.0259040371, 0.7827717662, -0.8086757660],
    ]
)
SRGB_KNEE = 0.0031308
LAB_KNEE = 6 / 29
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the mean and standard deviation of its sRGB values


def channels(array: ArrayLike) -> Floats:
    """Move the channels to the first axis, so that they can be unpacked."""
    return np.moveaxis(np.asarray(array, dtype=float), -1, 0)


def linear_to_srgb(linear: ArrayLike) -> Floats:
    """Encode linear sRGB. Negative values continue the straight segment, as in colour-science."""
    x = np.asarray(linear, dtype=float)
    return np.where(x <= SRGB_KNEE, 12.92 * x, 1.055 * np.abs(x) ** (1 / 2.4) - 0.055)


def srgb_to_linear(srgb: ArrayLike) -> Floats:
    x = np.asarray(srgb, dtype=float)
    return np.where(x <= 12.92 * SRGB_KNEE, x / 12.92, ((np.abs(x) + 0.055) / 1.055) ** 2.4)


def srgb_to_xyz(srgb: ArrayLike) -> Floats:
    return srgb_to_linear(srgb) @ _LINEAR_TO_XYZ.T


def xyz_to_srgb(xyz: ArrayLike) -> Floats:
    return linear_to_srgb(np.asarray(xyz, dtype=float) @ XYZ_TO_LINEAR.T)


def lab_to_srgb(lab: ArrayLike) -> Floats:
    """Convert … × 3 CIELAB under D65 to sRGB, which runs from 0 to 1 inside the gamut and is not clipped.

    Examples
    --------
    >>> from encoder_probe.extend import lab_to_srgb
    >>> lab_to_srgb([50, 0, 0]).round(2).tolist()
    [0.47, 0.47, 0.47]
    """
    lightness, a, b = channels(lab)
    fy = (lightness + 16) / 116
    f = np.stack([fy + a / 500, fy, fy - b / 200], axis=-1)
    xyz = D65 * np.where(f > LAB_KNEE, f**3, 3 * LAB_KNEE**2 * (f - 4 / 29))
    return xyz_to_srgb(xyz)


def srgb_to_lab(srgb: ArrayLike) -> Floats:
    """Convert … × 3 sRGB from 0 to 1 to CIELAB under D65.

    Examples
    --------
    >>> from encoder_probe.extend import srgb_to_lab
    >>> srgb_to_lab([1, 0, 0]).round().tolist()
    [53.0, 80.0, 67.0]
    """
    ratio = srgb_to_xyz(srgb) / D65
    f = np.where(ratio > LAB_KNEE**3, np.cbrt(ratio), ratio / (3 * LAB_KNEE**2) + 4 / 29)
    fx, fy, fz = channels(f)
    return np.stack([116 * fy - 16, 500 * (fx - fy), 200 * (fy - fz)], axis=-1)


def srgb_to_oklab(srgb: ArrayLike) -> Floats:
    return np.cbrt(srgb_to_linear(srgb) @ _LINEAR_TO_LMS.T) @ _LMS_TO_OKLAB.T


def oklab_to_linear(oklab: ArrayLike) -> Floats:
    lms = (np.asarray(oklab, dtype=float) @ np.linalg.inv(_LMS_TO_OKLAB).T) ** 3
    return lms @ np.linalg.inv(_LINEAR_TO_LMS).T


def srgb_to_cam16ucs(srgb: ArrayLike) -> Floats:
    """Convert to J'a'b' with J' in [0, 100], under colour-science's default (sRGB) viewing conditions."""
    with warnings.catch_warnings(action="ignore"):
        import colour  # slow to import, and only this space needs it

        return np.asarray(colour.XYZ_to_CAM16UCS(srgb_to_xyz(srgb)))


def from_polar(lch: ArrayLike) -> Floats:
    """Convert (L, C, h°) to (L, a, b), for CIELAB or OKLab.

    Examples
    --------
    >>> from encoder_probe.extend import from_polar
    >>> from_polar([50, 20, 90]).round().tolist()
    [50.0, 0.0, 20.0]
    """
    lightness, chroma, hue = channels(lch)
    angle = np.radians(hue)
    return np.stack([lightness, chroma * np.cos(angle), chroma * np.sin(angle)], axis=-1)


def to_polar(lab: ArrayLike) -> Floats:
    """Convert (L, a, b) to (L, C, h°) with h in [0, 360).

    Examples
    --------
    >>> from encoder_probe.extend import to_polar
    >>> to_polar([50, 0, -20]).tolist()
    [50.0, 20.0, 270.0]
    """
    lightness, a, b = channels(lab)
    hue = np.degrees(np.arctan2(b, a)) % 360
    return np.stack([lightness, np.hypot(a, b), hue], axis=-1)


def in_gamut(rgb: ArrayLike, tolerance: float = 1e-9) -> NDArray[np.bool_]:
    """Tell which of … × 3 sRGB colours can be shown.

    Examples
    --------
    >>> from encoder_probe.extend import in_gamut
    >>> in_gamut([[0.5, 0.5, 1], [0.5, -0.1, 1]]).tolist()
    [True, False]
    """
    x = np.asarray(rgb, dtype=float)
    return np.asarray(((x >= -tolerance) & (x <= 1 + tolerance)).all(axis=-1))


def lattice(steps: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return an even grid over the sRGB cube, as steps³ × 3 in [0, 1]. Blue changes fastest."""
    indices = np.indices((steps, steps, steps)).reshape(3, -1).T
    return (indices / (steps - 1)).astype(dtype, order="C")


def lattice_blocks(srgb: ArrayLike, blocks: int = 3) -> NDArray[np.intp]:
    """Cut the sRGB cube into `blocks` along each channel, and return the block's number for each of N×3 colours."""
    along_channel = (np.asarray(srgb) * blocks).astype(np.intp).clip(0, blocks - 1)
    return along_channel @ blocks ** np.arange(3)


def hex_codes(srgb: Floats) -> list[str]:
    """Write N×3 sRGB in [0, 1] as codes such as #c68642."""
    levels = np.round(255 * srgb).astype(np.uint8)
    return [f"#{bytes(color).hex()}" for color in levels]


def _random(srgb: ArrayLike) -> Floats:
    """Hash each colour to 8 numbers in [0, 1), which have no structure and do not depend on batch, order or machine."""
    colors = np.asarray(srgb, dtype="<f4")
    digests = b"".join(hashlib.sha256(color.tobytes()).digest() for color in colors.reshape(-1, 3))
    return np.frombuffer(digests, dtype="<u4").reshape(*colors.shape[:-1], 8) / 2.0**32


BASELINES: dict[str, Callable[[ArrayLike], Floats]] = {
    "constant": lambda srgb: np.ones(np.shape(srgb)),
    "random": _random,
    "srgb": lambda srgb: np.asarray(srgb, dtype=float),
    "cielab": srgb_to_lab,
    "oklab": srgb_to_oklab,
    "cam16ucs": srgb_to_cam16ucs,
}
