"""A model's identity: its embeddings of a few fixed images, folded to a short text. Stored studies depend on it."""

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.hashing import sha256

_WIDTH = 32
_SUMS = 4  # few, since each may fall on the edge of a step of rounding
_ROUNDING = 2e-5  # of a value: what another device or batch size may change
_CHANGE = 1e-4  # of the differences between the images' embeddings; a threshold is about 1e-2 of those
_OTHER_DEVICE = 0.2  # of the same: a chaotic untrained model magnifies another device's rounding to a tenth of this
_COLORS = ((0.5, 0.5, 0.5), (0.8, 0.3, 0.2), (0.25, 0.6, 0.3), (0.2, 0.4, 0.8), (0.7, 0.65, 0.15), (0.6, 0.25, 0.65))
_CORNERS = ((0, 0, 0), (1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1))  # where clipping and rescaling show
IMAGES = 13
BLACK, WHITE = 8, 9  # their places among the images


def images(size: tuple[int, int]) -> NDArray[np.float32]:
    """Draw IMAGES×3×H×W sRGB in [0, 1]: flat patches, and two with waves of colour, so that space matters too.

    New ones come last, since a stored fingerprint may have only the first.
    """
    y, x = np.meshgrid(*(np.linspace(0, 1, side, dtype=np.float32) for side in size), indexing="ij")
    flat = [np.add.outer(np.array(color, dtype=np.float32), 0 * x) for color in (*_COLORS, *_CORNERS)]
    waves = [[0.5 + 0.4 * np.sin(k * (c + 1) * x + k * (3 - c) * y * y + k + 2 * c) for c in range(3)] for k in (2, 9)]
    return np.array([*flat[: len(_COLORS)], *waves, *flat[len(_COLORS) :]], dtype=np.float32)


def fold(points: Floats) -> Floats:
    """Fold N×D to N×32. Every dimension is added into one column, with a sign that is fixed but has no pattern."""
    signed = points * np.where(np.arange(points.shape[1]) ** 2 % 65_521 < 32_760, 1, -1)
    return np.pad(signed, ((0, 0), (0, -points.shape[1] % _WIDTH))).reshape(len(points), -1, _WIDTH).sum(axis=1)


def gap(folded: Floats, expected: Floats) -> float:
    """Measure how far they differ beyond rounding, as a share of the differences between the rows of `expected`."""
    finite = np.isfinite(expected)
    if (np.isfinite(folded) != finite).any():
        return np.inf
    folded, expected = (np.where(finite, each, 0) for each in (folded, expected))
    typical = np.median(np.abs(expected[expected != 0])) if expected.any() else 0
    excess = (np.abs(folded - expected) - _ROUNDING * np.maximum(np.abs(expected), typical)).clip(0)
    return float(np.linalg.norm(excess) / (np.linalg.norm(expected - expected.mean(axis=0)) + 1e-30))


def differs(folded: Floats, expected: Floats) -> bool:
    return gap(folded, expected) > _CHANGE


def to_text(folded: Floats) -> str:
    return base64.b64encode(folded.astype("<f4").tobytes()).decode()


def from_text(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, _WIDTH).astype(float)


def rounded_hash(values: NDArray[Any]) -> str:
    """Hash values of about 1 in size, so that a change of 1e-4 shows and a machine's last bits do not."""
    sums = fold(values.reshape(1, -1).astype(float)).reshape(_SUMS, -1).sum(axis=1) * np.sqrt(_SUMS / values.size)
    return sha256(np.round(sums / _CHANGE).astype("<i8").tobytes())[:16]


def same(first: str, second: str, *, on_one_device: bool) -> bool | None:
    """Compare two fingerprints. Return None where their devices may explain the difference."""
    rows, other_rows = from_text(first), from_text(second)
    found = gap(rows[: len(other_rows)], other_rows[: len(rows)])
    if _CHANGE < found <= _OTHER_DEVICE and not on_one_device:
        return None
    return found <= _CHANGE
