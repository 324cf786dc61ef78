"""IoU between the formula's region and the samples nearest the reference."""

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats


def as_length(distance: NDArray[np.floating], metric: str) -> Floats:
    """The chord for a cosine distance, which grows in proportion to a small step."""
    return np.sqrt(2 * distance.astype(float)) if metric == "cosine" else distance.astype(float)


def iou(distance: NDArray[np.floating], inside: NDArray[np.bool_]) -> Floats:
    """IoU over the last axis (samples). NaN where any distance is not finite.

    As many samples are predicted as are inside. Samples tied at the cut share the places left.
    """
    distance, inside = np.broadcast_arrays(distance, inside)
    size = inside.sum(axis=-1, keepdims=True)
    cut = np.take_along_axis(np.sort(distance, axis=-1), size - 1, axis=-1)
    nearer, tied = distance < cut, distance == cut
    share = (size[..., 0] - nearer.sum(axis=-1)) / np.maximum(tied.sum(axis=-1), 1)
    overlap = (nearer & inside).sum(axis=-1) + share * (tied & inside).sum(axis=-1)
    return np.where(np.isfinite(distance).all(axis=-1), overlap / (2 * size[..., 0] - overlap), np.nan)
