"""Runs the solver at each layer, a few cells at a time. All layers share the forward passes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import NonFinite
from encoder_probe.experiments.layers.config import LayerSettings
from encoder_probe.experiments.layers.taps import Taps, choose_layers
from encoder_probe.experiments.thresholds.cell_measurement import SOLVERS, CellMeasurement
from encoder_probe.experiments.thresholds.field import Field
from encoder_probe.experiments.thresholds.held_out import CHECKS, error_estimate
from encoder_probe.experiments.thresholds.scoring import iou
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.store.result import Arrays, Result

OUTPUT = "(output)"
_SAMPLES_IN_FLIGHT = {"cuda": 8000, "cpu": 500}  # which bounds the features held


class LayerMeasurement(CellMeasurement):
    def __init__(self, spec: ModelSpec, encoder: Encoder, settings: LayerSettings) -> None:
        super().__init__(spec, encoder, settings, None)
        depths = {} if spec.is_baseline else choose_layers(self.embedder, settings.layers.names, settings.layers.count)
        self._taps = Taps(self.embedder, list(depths))
        shape = (len(depths) + 1, settings.protocol.cells)
        self.arrays = {
            "layer_name": np.array([*depths, OUTPUT]),
            "depth": np.array([*depths.values(), 1.0]),
            "iou": np.full(shape, np.nan),
            "done": np.zeros(settings.protocol.cells, dtype=bool),
            "checks": np.zeros(shape, CHECKS),
            "interpolated": np.zeros(shape, dtype=int),
        }

    def solve(self) -> Iterator[float]:
        """A layer with an all-zero or non-finite feature has no direction, and scores NaN there."""
        scores, done = self.arrays["iou"], self.arrays["done"]
        wanted = max(1, _SAMPLES_IN_FLIGHT[self.embedder.device.type] // self.stimuli.protocol.samples)
        while cells := np.flatnonzero(~done)[:wanted].tolist():
            self._taps.forget()
            few = self.stimuli.take(cells)
            for layer in range(len(scores)):
                field, view = Field.empty(few), self._taps.view(layer)
                with suppress(NonFinite):
                    for _ in SOLVERS[self.solver](view, few, field):
                        yield float(done.mean())
                    scores[layer, cells] = iou(field.distance, few.inside)
                    self.arrays["checks"][layer, cells] = field.checks
                    self.arrays["interpolated"][layer, cells] = (~field.measured).sum(axis=1)
            if np.isnan(scores[-1, cells]).any():
                raise NonFinite
            done[cells] = True
            yield float(done.mean())

    def restore(self, arrays: Arrays) -> None:
        self.arrays["interpolated"][:, arrays["done"]] = self.solver == "adaptive"  # before 0.5, with no checks
        self.arrays |= {name: arrays[name] for name in self.arrays if name in arrays}

    def result(self) -> Result:
        """With the error estimate of the layer where it is largest."""
        by_layer = zip(self.arrays["checks"], self.arrays["interpolated"], strict=True)
        estimates = pd.DataFrame([error_estimate(*each, self.stimuli.inside.sum(axis=1)) for each in by_layer])
        result = super().result()
        result.provenance |= estimates.max(skipna=False).to_dict()
        return result

    def finished(self) -> NDArray[np.bool_]:
        return self.arrays["done"]

    def readouts(self, embeddings: Tensor) -> Sequence[Tensor]:
        return self._taps.split(embeddings)

    def keep(self, cell: int, chords: Floats) -> None:
        distance = self.embedder.distance(torch.from_numpy(chords.T)).numpy()
        self.arrays["iou"][:, cell] = iou(distance, self.stimuli.inside[cell])
        self.arrays["done"][cell] = True


start = LayerMeasurement
