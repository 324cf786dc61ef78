"""Measures one loaded encoder's thresholds: settles the precision, then runs the solver."""

from collections.abc import Iterator

import numpy as np
import torch

from encoder_probe.encoders.base import Encoder
from encoder_probe.encoders.measurement import Measurement
from encoder_probe.encoders.options import EncoderOptions
from encoder_probe.errors import NonFinite
from encoder_probe.store.result import Result
from encoder_probe.thresholds.adaptive import FEWEST_PASSES
from encoder_probe.thresholds.field import Field
from encoder_probe.thresholds.solvers import SOLVERS, guard_precision
from encoder_probe.thresholds.stimuli import Stimuli


def _may_use_half(device: torch.device) -> bool:
    return device.type == "cuda"


class ThresholdMeasurement(Measurement):
    def __init__(self, label: str, encoder: Encoder, stimuli: Stimuli, solver: str, options: EncoderOptions) -> None:
        self._stimuli, self._solver = stimuli, "exact" if encoder.euclidean else solver
        super().__init__(label, encoder, options, solver=self._solver, precision_guard="")
        self._guarded = options.precision == "auto" and _may_use_half(self.runner.device)
        self._field = Field.empty(stimuli)

    def result(self) -> Result:
        return Result(self._field.to_arrays(), self.provenance, self.stamps)

    def resume(self, earlier: Result) -> bool:
        if resumed := super().resume(earlier):
            self._field = Field.from_arrays(earlier.arrays)
        return resumed

    def behaves_as(self, earlier: Result) -> bool:
        """Measures a few of the earlier distances again."""
        field, runner, stimuli = Field.from_arrays(earlier.arrays), self.runner, self._stimuli
        cells, samples = np.nonzero(field.measured & ~np.isnan(field.distance))
        if not len(cells):
            return False
        spread = np.linspace(0, len(cells) - 1, 16).astype(int)
        cells, samples = cells[spread], samples[spread]
        colors = np.concatenate([stimuli.reference_srgb[cells], stimuli.srgb[cells, samples]])
        references, others = runner.points(runner.embed(torch.from_numpy(colors).to(runner.device))).chunk(2)
        now = runner.distance(torch.linalg.vector_norm(others - references, dim=1)).cpu().numpy()
        before = field.distance[cells, samples]
        tolerance = 1e-3 if earlier.provenance["precision"] == "fp32" else 0.1
        return bool(np.abs(now - before).max() <= tolerance * before.max())

    def run(self) -> Iterator[float]:
        if self._guarded and not self.provenance["precision_guard"]:
            self._restart(guard_precision(self._solver, self.runner, self._stimuli))
        self.runner.prepare_for(self._passes_left())
        try:
            yield from SOLVERS[self._solver](self.runner, self._stimuli, self._field)
        except NonFinite:
            if not self._guarded or self.runner.precision == "fp32":
                raise
            self.runner.precision = "fp32"
            self._restart("fp16 gave non-finite embeddings")
            yield from self.run()

    def _passes_left(self) -> int:
        """For the adaptive solver, the fewest that it can need."""
        unknown = np.isnan(self._field.distance)
        return int(unknown.sum() if self._solver == "exact" else unknown.any(axis=1).sum() * FEWEST_PASSES)

    def _restart(self, verdict: str) -> None:
        self._field = Field.empty(self._stimuli)
        self.provenance |= {"precision": self.runner.precision, "precision_guard": verdict}
