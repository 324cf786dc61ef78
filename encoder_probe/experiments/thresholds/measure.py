"""Measures one loaded encoder's thresholds."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.thresholds.cell_measurement import SOLVERS, CellMeasurement
from encoder_probe.experiments.thresholds.config import ThresholdSettings
from encoder_probe.experiments.thresholds.field import Field
from encoder_probe.experiments.thresholds.held_out import error_estimate
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.stimuli.cells import Stimuli
from encoder_probe.store.result import Arrays, Result


class ThresholdMeasurement(CellMeasurement):
    def __init__(
        self, spec: ModelSpec, encoder: Encoder, settings: ThresholdSettings, stimuli: Stimuli | None = None
    ) -> None:
        super().__init__(spec, encoder, settings, stimuli)
        self._field = Field.empty(self.stimuli)

    def solve(self) -> Iterator[float]:
        return SOLVERS[self.solver](self.embedder, self.stimuli, self._field)

    def finished(self) -> NDArray[np.bool_]:
        return ~np.isnan(self._field.distance.max(axis=1))

    def keep(self, cell: int, chords: Floats) -> None:
        self._field.measured[cell] = True
        self._field.distance[cell] = self.embedder.distance(torch.from_numpy(chords[:, 0])).numpy()

    def progress_arrays(self) -> Arrays:
        return self._field.to_arrays()

    def restore(self, arrays: Arrays) -> None:
        self._field = Field.from_arrays(arrays)

    def result(self) -> Result:
        result, interpolated = super().result(), (~self._field.measured).sum(axis=1)
        result.provenance |= error_estimate(self._field.checks, interpolated, self.stimuli.inside.sum(axis=1))
        return result

    def behaves_as(self, earlier: Result) -> bool | None:
        """Measures a few of the earlier distances again."""
        field, embedder, stimuli = Field.from_arrays(earlier.arrays), self.embedder, self.stimuli
        cells, samples = np.nonzero(field.measured & ~np.isnan(field.distance))
        if not len(cells):
            return None
        spread = np.linspace(0, len(cells) - 1, 16).astype(int)
        cells, samples = cells[spread], samples[spread]
        reference, shown = stimuli.for_scene(cells)
        colors = np.concatenate([reference, shown[np.arange(len(cells)), samples]])
        references, others = embedder.points(embedder.embed(torch.from_numpy(colors).to(embedder.device))).chunk(2)
        now = embedder.distance(torch.linalg.vector_norm(others - references, dim=1)).cpu().numpy()
        before = field.distance[cells, samples]
        tolerance = 1e-3 if earlier.provenance["precision"] == "fp32" else 0.1
        return bool(np.abs(now - before).max() <= tolerance * before.max())


start = ThresholdMeasurement
