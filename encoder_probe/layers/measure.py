"""Runs the solver at each layer, a few cells at a time. All layers share the forward passes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from encoder_probe.encoders.base import Encoder
from encoder_probe.encoders.measurement import Measurement
from encoder_probe.encoders.options import EncoderOptions
from encoder_probe.errors import NonFinite
from encoder_probe.layers.taps import LayerView, Taps, choose_layers
from encoder_probe.thresholds.field import Field
from encoder_probe.thresholds.scoring import iou
from encoder_probe.thresholds.solvers import SOLVERS
from encoder_probe.thresholds.stimuli import Stimuli

OUTPUT = "(output)"
_SAMPLES_IN_FLIGHT = {"cuda": 8000, "cpu": 500}  # which bounds the features held


class LayerMeasurement(Measurement):
    def __init__(
        self,
        label: str,
        encoder: Encoder,
        options: EncoderOptions,
        stimuli: Stimuli,
        names: Sequence[str] | None,
        count: int,
        **settings: str,
    ) -> None:
        super().__init__(label, encoder, options, **settings)
        if encoder.euclidean:
            self.provenance["solver"], depths = "exact", {}
        else:
            depths = choose_layers(self.runner, names, count)
        self._stimuli, self._taps = stimuli, Taps(self.runner, list(depths))
        self.arrays = {
            "layer_name": np.array([*depths, OUTPUT]),
            "depth": np.array([*depths.values(), 1.0]),
            "iou": np.full((len(depths) + 1, len(stimuli.srgb)), np.nan),
            "done": np.zeros(len(stimuli.srgb), dtype=bool),
        }

    def run(self) -> Iterator[float]:
        """A layer with an all-zero or non-finite feature has no direction, and scores NaN there."""
        scores, done = self.arrays["iou"], self.arrays["done"]
        at_once = max(1, _SAMPLES_IN_FLIGHT[self.runner.device.type] // self._stimuli.protocol.samples)
        while cells := np.flatnonzero(~done)[:at_once].tolist():
            few = self._stimuli.take(cells)
            for layer in range(len(scores)):
                field = Field.empty(few)
                with suppress(NonFinite):
                    for _ in SOLVERS[self.provenance["solver"]](LayerView(self._taps, layer), few, field):
                        yield float(done.mean())
                    scores[layer, cells] = iou(field.distance, few.inside)
            done[cells] = True
            self._taps.forget()
        if np.isnan(scores[-1]).any():
            raise NonFinite
