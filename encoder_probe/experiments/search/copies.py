"""Finds the photographs that are copies of others, even if resized or compressed again."""

import numpy as np
from numpy.typing import NDArray

from encoder_probe.embedding.nearest import nearest

ORIGINAL = -1
# How far a copy's thumbnail of 16 px may differ, in 8-bit levels: on average, and in any one value.
# The second limit keeps a small product apart from itself in another colour.
_LARGEST_RMS = 2.5
_LARGEST_STEP = 20
_CANDIDATES = 8


def halved(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Average N×H×W×3 8-bit sRGB over 2×2 pixels. Flatten each image to a row of values from −127.5 to 127.5."""
    count, height, width, _ = thumbnails.shape
    blocks = thumbnails.reshape(count, height // 2, 2, width // 2, 2, 3)
    return blocks.mean(axis=(2, 4), dtype=np.float32).reshape(count, -1) - np.float32(127.5)


def copy_of(thumbnails: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Give for each photograph the number of an earlier one that it is a copy of, or ORIGINAL."""
    points = halved(thumbnails)
    points -= points.mean(axis=0)
    originals = np.full(len(points), ORIGINAL)
    while True:  # a photograph with many copies takes several rounds
        remaining = np.flatnonzero(originals == ORIGINAL)
        gallery = points[remaining]
        squared_distances, neighbours = nearest(gallery, gallery, min(_CANDIDATES, len(remaining)))
        is_near = squared_distances <= _LARGEST_RMS**2 * points.shape[1]
        is_earlier = neighbours < np.arange(len(remaining))[:, None]
        for later, rank in np.argwhere(is_near & is_earlier):
            earlier = neighbours[later, rank]
            if np.abs(gallery[later] - gallery[earlier]).max() <= _LARGEST_STEP:
                originals[remaining[later]] = remaining[earlier]
        if (originals[remaining] == ORIGINAL).all():
            return originals
