"""Embeds a list of colours, whose chords matter between given pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import NonFinite
from encoder_probe.experiments.encoder_base.measurement import Measurement
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.embedder import Colors
from encoder_probe.models.options import EncoderOptions
from encoder_probe.stimuli.scenes import Scene
from encoder_probe.store.result import Arrays


class PairMeasurement(Measurement):
    """`pairs` is pair × 2, and indexes the N×3 sRGB `colors`.

    A pair's chord is taken as soon as both its ends are embedded. Memory holds the ends of unfinished pairs only.
    """

    def __init__(
        self,
        spec: ModelSpec,
        encoder: Encoder,
        options: EncoderOptions,
        scene: Scene,
        colors: Colors,
        pairs: NDArray[np.intp],
    ) -> None:
        super().__init__(spec, encoder, options, scene)
        self._colors = colors[:, : self.embedder.scene.columns]  # a baseline is shown no picture
        self.pairs = pairs
        self.length = np.full(len(pairs), np.nan)
        self._held: dict[int, NDArray[Any]] = {}  # embeddings, by colour

    def needed(self) -> list[int]:
        """List the colours whose embeddings are still needed, pair by pair."""
        return list(dict.fromkeys(self.pairs[np.isnan(self.length)].ravel().tolist()))

    def _store(self, rows: list[int], embeddings: NDArray[Any]) -> None:
        self._held.update(zip(rows, map(np.array, embeddings), strict=True))  # a view would keep its batch
        for pair in np.flatnonzero(np.isnan(self.length) & np.isin(self.pairs, list(self._held)).all(axis=1)):
            self.length[pair] = np.linalg.norm(np.subtract(*self.points(self.pairs[pair])))
        self._held = {row: self._held[row] for row in self.needed() if row in self._held}

    def measure(self) -> Iterator[float]:
        embedder = self.embedder
        left = [row for row in self.needed() if row not in self._held]
        while left:
            rows, left = left[: embedder.step], left[embedder.step :]
            embeddings = embedder.embed(torch.from_numpy(self._colors[rows]).to(embedder.device))
            if not embedder.points(embeddings).isfinite().all():
                raise NonFinite
            self._store(rows, embeddings.cpu().numpy())
            yield 1 - len(left) / len(self._colors)

    def progress_arrays(self) -> Arrays:
        held = {"embedded": np.array(list(self._held), dtype=int), "embeddings": np.array(list(self._held.values()))}
        return held | {"length": self.length}

    def restore(self, arrays: Arrays) -> None:
        self.length = arrays.get("length", self.length)  # before 0.5, every embedding was kept instead
        if len(embeddings := arrays.get("embeddings", np.empty(0))):
            self._store(arrays.get("embedded", np.arange(len(embeddings))).tolist(), embeddings)  # 0.2 went in order

    def points(self, rows: NDArray[np.intp]) -> Floats:
        """Give these colours' embeddings, as the embedder's `points`."""
        return self.embedder.points(torch.from_numpy(np.array([self._held[row] for row in rows.tolist()]))).numpy()
