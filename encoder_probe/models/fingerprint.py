"""A model's identity: its embeddings of a few fixed images, folded to a short text. Stored studies depend on it."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

IMAGES = 8
_WIDTH = 32
_ROUNDING = 2e-5  # of a value: what another device or batch size may change
_CHANGE = 1e-4  # of the differences between the images' embeddings; a threshold is about 1e-2 of those
_OTHER_DEVICE = 0.2  # of the same: a chaotic untrained model magnifies another device's rounding to a tenth of this
_COLORS = ((0.5, 0.5, 0.5), (0.8, 0.3, 0.2), (0.25, 0.6, 0.3), (0.2, 0.4, 0.8), (0.7, 0.65, 0.15), (0.6, 0.25, 0.65))


def images(size: tuple[int, int]) -> NDArray[np.float32]:
    """IMAGES×3×H×W sRGB in [0, 1]: flat patches, and two with waves of colour, so that space matters too."""
    y, x = np.meshgrid(*(np.linspace(0, 1, side, dtype=np.float32) for side in size), indexing="ij")
    flat = [np.add.outer(np.array(color, dtype=np.float32), 0 * x) for color in _COLORS]
    waves = [[0.5 + 0.4 * np.sin(k * (c + 1) * x + k * (3 - c) * y * y + k + 2 * c) for c in range(3)] for k in (2, 9)]
    return np.array([*flat, *waves], dtype=np.float32)


def fold(points: Floats) -> Floats:
    """N×D to N×32. Every dimension is added into one column, with a sign that is fixed but has no pattern."""
    signed = points * np.where(np.arange(points.shape[1]) ** 2 % 65_521 < 32_760, 1, -1)
    return np.pad(signed, ((0, 0), (0, -points.shape[1] % _WIDTH))).reshape(len(points), -1, _WIDTH).sum(axis=1)


def gap(folded: Floats, expected: Floats) -> float:
    """How far they differ beyond rounding, as a share of the differences between the rows of `expected`."""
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


def same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool | None:
    """Compare the fingerprints in two rows' provenance. None where their devices may explain the difference."""
    found = gap(from_text(first["fingerprint"]), from_text(second["fingerprint"]))
    if _CHANGE < found <= _OTHER_DEVICE and first["device"] != second["device"]:
        return None
    return found <= _CHANGE
