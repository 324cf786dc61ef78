"""What the measurements on the protocol's cells share: the choice of solver and arithmetic."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.encoder_base.measurement import Measurement
from encoder_probe.experiments.thresholds.adaptive import solve_adaptive
from encoder_probe.experiments.thresholds.config import ThresholdSettings
from encoder_probe.experiments.thresholds.exact import solve_exact
from encoder_probe.experiments.thresholds.guard import Guard
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.options import CENTRED
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.stimuli.scenes import Scene
from encoder_probe.store.result import Arrays, Result

SOLVERS = {"adaptive": solve_adaptive, "exact": solve_exact}
_SMALL_RUN = 1e12  # multiply-adds, which take a laptop some seconds


def choose_solver(setting: str, multiply_adds: float, *, on_gpu: bool) -> str:
    """Choose from the work of the whole exact run."""
    if setting != "auto":
        return setting
    return "exact" if on_gpu or multiply_adds < _SMALL_RUN else "adaptive"


def choose_half_type(setting: str, solver: str, *, on_gpu: bool) -> str | None:
    """Give the type to centre in, if any. Only the exact solver makes enough passes to repay it."""
    wanted = "fp16" if setting == "auto" and on_gpu else setting
    return wanted if solver == "exact" and wanted in CENTRED else None


class CellMeasurement(Measurement):
    """Half precision takes the cells one by one, and the solver then does those that are left in fp32."""

    def __init__(self, spec: ModelSpec, encoder: Encoder, settings: ThresholdSettings, stimuli: Stimuli | None) -> None:
        self.stimuli = stimuli or build_stimuli(settings.protocol)
        protocol = self.stimuli.protocol
        if spec.is_baseline:
            self.stimuli = replace(self.stimuli, protocol=protocol.model_copy(update={"scene": "flat"}))
        super().__init__(spec, encoder, settings, Scene(protocol, clips=protocol.gamut == "clip"), **settings.per_row())
        on_gpu, work = self.embedder.on_gpu, self.usage.multiply_adds * self.stimuli.inside.size
        solver = choose_solver("exact" if spec.is_baseline else settings.solver, work, on_gpu=on_gpu)
        self.provenance["solver"] = solver
        if half := choose_half_type(self.provenance["precision_setting"], solver, on_gpu=on_gpu):
            self.provenance |= {"precision": half, "precision_guard": ""}
        self.guard = self._new_guard()

    @property
    def solver(self) -> str:
        return str(self.provenance["solver"])

    @abstractmethod
    def finished(self) -> NDArray[np.bool_]:
        """Tell for each cell."""

    @abstractmethod
    def keep(self, cell: int, chords: Floats) -> None:
        """Finish a cell, from its sample × readout chords."""

    @abstractmethod
    def solve(self) -> Iterator[float]:
        """Run the solver on the unfinished cells."""

    def readouts(self, embeddings: Tensor) -> Sequence[Tensor]:
        return [embeddings]

    def _chords(self, embeddings: Tensor) -> Tensor:
        by_readout = map(self.embedder.points, self.readouts(embeddings))
        return torch.stack([torch.linalg.vector_norm(each[1:] - each[:1], dim=1) for each in by_readout], dim=1)

    def _new_guard(self) -> Guard | None:
        precision = self.provenance["precision"]
        return Guard(self.embedder, self.stimuli, precision, self._chords) if precision in CENTRED else None

    def _with_checks(self, arrays: Arrays) -> Arrays:
        return arrays | ({"centred": self.guard.passed, "chord_error": self.guard.error} if self.guard else {})

    def measure(self) -> Iterator[float]:
        if self.guard:
            yield from self.guard.run(~self.finished(), self.keep)
        if not self.finished().all():
            yield from self.solve()

    def checkpoint(self) -> Result:
        return Result(self._with_checks(self.progress_arrays()), self.provenance)

    def resume(self, earlier: Result) -> bool:
        """Go on with the checkpoint's solver and arithmetic."""
        if not super().resume(earlier):
            return False
        self.guard = self._new_guard()
        if self.guard:
            self.guard.error = earlier.arrays["chord_error"]
        return True

    def result(self) -> Result:
        what_ran = self.guard.facts() if self.guard else {}
        return Result(self._with_checks(self.final_arrays()), self.provenance | what_ran)
