"""A model's identity: its embeddings of a few fixed images, folded to a short text. Stored studies depend on it."""

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.hashing import sha256

_WIDTH = 32
_SUMS = 4  # in a hash; few, since each may fall on the edge of a step of rounding
_ROUNDING = 2e-5  # the share of a value that another device or batch size may change
# The next two are shares of the differences between the images' embeddings. A threshold is about 1e-2 of those.
_CHANGE = 1e-4
_OTHER_DEVICE = 0.2  # a chaotic untrained model magnifies another device's rounding to a tenth of this
_COLORS = ((0.5, 0.5, 0.5), (0.8, 0.3, 0.2), (0.25, 0.6, 0.3), (0.2, 0.4, 0.8), (0.7, 0.65, 0.15), (0.6, 0.25, 0.65))
_CORNERS = ((0, 0, 0), (1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1))  # where clipping and rescaling show
IMAGES = 13
BLACK, WHITE = 8, 9  # their positions among the images


def images(size: tuple[int, int]) -> NDArray[np.float32]:
    """Draw IMAGES×3×H×W sRGB in [0, 1]: flat patches, and two with waves of colour, so that space matters too.

    New ones come last, since a stored fingerprint may have only the first.
    """
    y, x = np.meshgrid(*(np.linspace(0, 1, side, dtype=np.float32) for side in size), indexing="ij")

    def flat(color: tuple[float, float, float]) -> NDArray[np.float32]:
        return np.add.outer(np.array(color, dtype=np.float32), 0 * x)

    def waves(k: int) -> list[NDArray[Any]]:
        return [0.5 + 0.4 * np.sin(k * (c + 1) * x + k * (3 - c) * y * y + k + 2 * c) for c in range(3)]

    return np.array([*map(flat, _COLORS), waves(2), waves(9), *map(flat, _CORNERS)], dtype=np.float32)


def fold(points: Floats) -> Floats:
    """Fold N×D to N×32. Every dimension is added into one column, with a sign that is fixed but has no pattern."""
    count, dimensions = points.shape
    signs = np.where(np.arange(dimensions) ** 2 % 65_521 < 32_760, 1, -1)
    padded = np.pad(points * signs, ((0, 0), (0, -dimensions % _WIDTH)))
    return padded.reshape(count, -1, _WIDTH).sum(axis=1)


def gap(folded: Floats, expected: Floats) -> float:
    """Measure how far they differ beyond rounding, as a share of the differences between the rows of `expected`."""
    finite = np.isfinite(expected)
    if (np.isfinite(folded) != finite).any():
        return np.inf
    folded = np.where(finite, folded, 0)
    expected = np.where(finite, expected, 0)
    typical = np.median(np.abs(expected[expected != 0])) if expected.any() else 0
    rounding = _ROUNDING * np.maximum(np.abs(expected), typical)
    excess = (np.abs(folded - expected) - rounding).clip(0)
    spread = np.linalg.norm(expected - expected.mean(axis=0))
    return float(np.linalg.norm(excess) / (spread + 1e-30))


def differs(folded: Floats, expected: Floats) -> bool:
    return gap(folded, expected) > _CHANGE


def to_text(folded: Floats) -> str:
    return base64.b64encode(folded.astype("<f4").tobytes()).decode()


def from_text(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, _WIDTH).astype(float)


def rounded_hash(values: NDArray[Any]) -> str:
    """Hash values of about 1 in size, so that a change of 1e-4 shows and a machine's last bits do not."""
    folded = fold(values.reshape(1, -1).astype(float))
    sums = folded.reshape(_SUMS, -1).sum(axis=1) * np.sqrt(_SUMS / values.size)
    steps = np.round(sums / _CHANGE).astype("<i8")
    return sha256(steps.tobytes())[:16]


def same(first: str, second: str, *, on_one_device: bool) -> bool | None:
    """Compare two fingerprints, on the images that both have. Return None if their devices may explain the gap."""
    first_rows, second_rows = from_text(first), from_text(second)
    shared_images = min(len(first_rows), len(second_rows))
    distance = gap(first_rows[:shared_images], second_rows[:shared_images])
    if _CHANGE < distance <= _OTHER_DEVICE and not on_one_device:
        return None
    return distance <= _CHANGE
