"""Embeds the lattice, and finds each colour's neighbours."""

import numpy as np

from encoder_probe.experiments.confusions.config import ConfusionSettings
from encoder_probe.experiments.confusions.neighbours import lattice, nearest_by_embedding
from encoder_probe.experiments.encoder_base.pair_measurement import PairMeasurement
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.stimuli.scenes import Scene
from encoder_probe.store.result import Arrays


class LatticeMeasurement(PairMeasurement):
    """It has no pairs, and needs every embedding until the end."""

    def __init__(self, spec: ModelSpec, encoder: Encoder, settings: ConfusionSettings) -> None:
        steps, self._neighbours = settings.confusions.steps, settings.confusions.neighbours
        scene = Scene(settings.protocol.model_copy(update={"image": (settings.protocol.image or ())[:1]}))
        super().__init__(spec, encoder, settings, scene, lattice(steps), np.empty((0, 2), dtype=int))
        self._every = np.arange(steps**3)

    def needed(self) -> list[int]:
        return list(range(len(self._every)))

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays | {"length": self.length})  # before 0.7, it had pairs

    def final_arrays(self) -> Arrays:
        points = self.points(self._every)
        neighbour, length = nearest_by_embedding(points, self._neighbours, on_gpu=self.embedder.on_gpu)
        return {"neighbour": neighbour, "length": length}


start = LatticeMeasurement
