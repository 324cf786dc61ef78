"""The distances that a solver has found so far, which can be saved at any moment, and their IoU."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.thresholds.held_out import CHECKS
from encoder_probe.stimuli.cells import Stimuli
from encoder_probe.store.results import Arrays


@dataclass
class Field:
    distance: NDArray[np.float32]  # cell × sample; NaN where not yet known
    measured: NDArray[np.bool_]  # cell × sample; false where interpolated
    checks: NDArray[np.void]  # cell; of held_out.CHECKS
    # Embeddings of unfinished cells, by palette index: the adaptive solver replays them when it resumes.
    embeddings: dict[int, NDArray[np.floating]] = field(default_factory=dict)

    @classmethod
    def empty(cls, stimuli: Stimuli) -> "Field":
        shape = stimuli.delta_e.shape
        distance = np.full(shape, np.nan, dtype=np.float32)
        return cls(distance, measured=np.zeros(shape, dtype=bool), checks=np.zeros(shape[0], CHECKS))

    @property
    def unfinished(self) -> NDArray[np.bool_]:
        return np.isnan(self.distance.max(axis=1))

    @property
    def interpolated_counts(self) -> NDArray[np.intp]:
        """Count each cell's samples that were not measured."""
        return (~self.measured).sum(axis=1)

    def forget(self, cells: NDArray[np.bool_]) -> None:
        self.distance[cells] = np.nan
        self.measured[cells] = False
        self.checks[cells] = 0

    def to_arrays(self) -> Arrays:
        return {
            "distance": self.distance,
            "measured": self.measured,
            "checks": self.checks,
            "colors": list(self.embeddings),
            "embeddings": list(self.embeddings.values()),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Field":
        colors = map(int, arrays.get("colors", ()))
        embeddings = dict(zip(colors, arrays.get("embeddings", ()), strict=True))
        return cls(arrays["distance"], arrays["measured"], arrays["checks"], embeddings)


def distinct_in_order(values: NDArray[Any], axis: int | None = None) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Give the distinct values in order of first use, and each value's index among them. `axis=0` compares rows."""
    _, first_use, sorted_index = np.unique(values, axis=axis, return_index=True, return_inverse=True)
    rank_by_first_use = np.argsort(np.argsort(first_use))
    return values[np.sort(first_use)], rank_by_first_use[sorted_index.ravel()]


@dataclass(frozen=True)
class Palette:
    """The distinct colours of the stimuli, in order of first use, references first."""

    srgb: NDArray[np.float32]  # colour × 3, or × 4 with its picture
    reference: NDArray[np.intp]  # cell; indexes srgb
    sample: NDArray[np.intp]  # cell × sample; indexes srgb

    @classmethod
    def of(cls, stimuli: Stimuli) -> "Palette":
        references, samples = stimuli.for_scene()
        cells = len(references)
        srgb, index = distinct_in_order(np.concatenate([references, *samples]), axis=0)
        return cls(srgb, reference=index[:cells], sample=index[cells:].reshape(cells, -1))

    def forward_passes(self, measured: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Count the distinct colours embedded for each cell, its reference included."""
        colors = np.sort(np.where(measured, self.sample, self.reference[:, None]), axis=1)
        is_new = np.diff(colors, axis=1, prepend=-1) != 0
        is_reference = colors == self.reference[:, None]
        return 1 + (is_new & ~is_reference).sum(axis=1)


def as_length(distance: NDArray[np.floating], metric: str) -> Floats:
    """Turn a cosine distance into the chord, which grows in proportion to a small step. Others are lengths already."""
    return np.sqrt(2 * distance.astype(float)) if metric == "cosine" else distance.astype(float)


def iou(distance: NDArray[np.floating], inside: NDArray[np.bool_]) -> Floats:
    """Compute IoU over the last axis (samples). NaN where any distance is not finite.

    As many samples are predicted as are inside. Samples tied at the cut share the places left.
    """
    distance, inside = np.broadcast_arrays(distance, inside)
    size = inside.sum(axis=-1, keepdims=True)
    cut = np.take_along_axis(np.sort(distance, axis=-1), size - 1, axis=-1)
    nearer = distance < cut
    tied = distance == cut
    places_left = size[..., 0] - nearer.sum(axis=-1)
    share = places_left / np.maximum(tied.sum(axis=-1), 1)
    overlap = (nearer & inside).sum(axis=-1) + share * (tied & inside).sum(axis=-1)
    union = 2 * size[..., 0] - overlap
    return np.where(np.isfinite(distance).all(axis=-1), overlap / union, np.nan)
