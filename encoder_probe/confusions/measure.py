"""Embeds the lattice, and finds each colour's neighbours."""

from collections.abc import Iterator

from encoder_probe.confusions.neighbours import lattice, nearest_by_embedding
from encoder_probe.encoders.base import Encoder
from encoder_probe.encoders.measurement import Measurement
from encoder_probe.encoders.options import EncoderOptions


class LatticeMeasurement(Measurement):
    def __init__(self, label: str, encoder: Encoder, options: EncoderOptions, steps: int, neighbours: int) -> None:
        super().__init__(label, encoder, options)
        self._steps, self._neighbours = steps, neighbours

    def run(self) -> Iterator[float]:
        yield from self.embed_all(lattice(self._steps))
        on_gpu = self.runner.device.type == "cuda"
        neighbour, length = nearest_by_embedding(self.embedded_points(), self._neighbours, on_gpu=on_gpu)
        self.arrays = {"neighbour": neighbour, "length": length}
