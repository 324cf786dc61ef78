"""What a solver has found so far. It is whole at every moment, so it can be saved at any."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from encoder_probe.experiments.thresholds.held_out import CHECKS
from encoder_probe.stimuli.cells import Stimuli
from encoder_probe.store.result import Arrays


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
        return cls(np.full(shape, np.nan, dtype=np.float32), np.zeros(shape, dtype=bool), np.zeros(shape[0], CHECKS))

    def forget(self, cells: NDArray[np.bool_]) -> None:
        self.distance[cells], self.measured[cells], self.checks[cells] = np.nan, False, 0

    def to_arrays(self) -> Arrays:
        kept = {
            "colors": np.array(list(self.embeddings), dtype=int),
            "embeddings": np.array(list(self.embeddings.values())),
        }
        arrays = {"distance": self.distance, "measured": self.measured, "checks": self.checks}
        return arrays | (kept if self.embeddings else {})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Field":
        kept = zip(map(int, arrays.get("colors", ())), arrays.get("embeddings", ()), strict=True)
        distance, measured = (arrays[key].reshape(-1, arrays[key].shape[-1]) for key in ("distance", "measured"))
        return cls(distance, measured, arrays.get("checks", np.zeros(len(distance), CHECKS)), dict(kept))


@dataclass(frozen=True)
class Palette:
    """The distinct colours of the stimuli, in order of first use, references first."""

    srgb: NDArray[np.float32]  # colour × 3, or × 4 with its picture
    reference: NDArray[np.intp]  # cell; indexes srgb
    sample: NDArray[np.intp]  # cell × sample; indexes srgb

    @classmethod
    def of(cls, stimuli: Stimuli) -> "Palette":
        references, samples = stimuli.for_scene()
        cells, shown = len(references), np.concatenate([references, *samples])
        _, first, inverse = np.unique(shown, axis=0, return_index=True, return_inverse=True)
        index = np.argsort(np.argsort(first))[inverse.ravel()]
        return cls(shown[np.sort(first)], index[:cells], index[cells:].reshape(cells, -1))

    def forward_passes(self, measured: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Distinct colours embedded for each cell, its reference included."""
        colors = np.sort(np.where(measured, self.sample, self.reference[:, None]), axis=1)
        others = (np.diff(colors, axis=1, prepend=-1) != 0) & (colors != self.reference[:, None])
        return 1 + others.sum(axis=1)
