"""The length between an encoder's embeddings of each pair."""

from collections.abc import Iterator

import numpy as np

from encoder_probe.color.spaces import Floats
from encoder_probe.encoders.base import Encoder
from encoder_probe.encoders.measurement import Measurement
from encoder_probe.encoders.options import EncoderOptions


class PairMeasurement(Measurement):
    """The chord between unit embeddings: cosine distance is quadratic in a small step, and judgements are not."""

    def __init__(self, label: str, encoder: Encoder, options: EncoderOptions, srgb: Floats) -> None:
        super().__init__(label, encoder, options)
        self._colors, ends = np.unique(srgb.reshape(-1, 3).astype(np.float32), axis=0, return_inverse=True)
        self._ends = ends.reshape(-1, 2)

    def run(self) -> Iterator[float]:
        yield from self.embed_all(self._colors)
        points = self.embedded_points()
        self.arrays = {
            "length": np.array([np.linalg.norm(points[first] - points[second]) for first, second in self._ends])
        }
