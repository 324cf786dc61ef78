"""Embeds a list of colours, whose chords matter between given pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import NonFinite
from encoder_probe.experiments.encoder_base.guarded import GuardedMeasurement
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.embedder import Colors
from encoder_probe.models.encoders.guard import SPOTS
from encoder_probe.models.options import CENTRED, EncoderOptions
from encoder_probe.stimuli.scenes import Scene
from encoder_probe.store.result import Arrays

PAIRS_PER_CELL = 48  # at most; a cell has at least half as many, so that its anchor is a small share of its passes
_MAX_RELATIVE_ANCHOR_DISTANCE = 30  # in sRGB; a pair beyond it is embedded in fp32


def _relative_anchor_distance(ends: NDArray[Any], anchors: NDArray[Any]) -> Floats:
    """From the pair × 2 × D `ends` to their anchors, in each pair's own length. Its chord's error grows with this."""
    way, length = np.linalg.norm(ends - anchors, axis=2).sum(axis=1), np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1)
    return np.divide(way, length, out=np.zeros_like(way), where=length > 0)


def near_groups(places: Floats, most: int) -> list[NDArray[np.intp]]:
    """Halves N×3 places along their longest side until no group has more than `most`. Gives each group's rows."""
    waiting, groups = [np.arange(len(places))], []
    while waiting:
        rows = waiting.pop()
        if len(rows) <= most:
            groups.append(rows)
        else:
            along = places[rows, np.ptp(places[rows], axis=0).argmax()]
            waiting += np.array_split(rows[np.argsort(along, kind="stable")], 2)
    return groups


class PairMeasurement(GuardedMeasurement):
    """`pairs` is pair × 2, and indexes every one of the N×3 sRGB `colors`. A cell is a group of near pairs."""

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
        colors = colors[:, : self.embedder.scene.columns]  # a baseline is shown no picture
        self._colors, self.pairs = colors, pairs
        self._cells = near_groups(colors[pairs].mean(axis=1, dtype=float), PAIRS_PER_CELL)
        self._cell_of_pair, self._first_cell = np.empty(len(pairs), dtype=int), np.empty(len(colors), dtype=int)
        self._anchors = np.empty(len(self._cells), dtype=int)  # indexes the colours
        for cell, rows in reversed(list(enumerate(self._cells))):
            self._cell_of_pair[rows] = self._first_cell[pairs[rows]] = cell
            own = pairs[rows].ravel()
            self._anchors[cell] = own[np.square(colors[own] - colors[own].mean(axis=0)).sum(axis=1).argmin()]
        self._anchor_of = self._anchors[self._first_cell]  # for each colour
        far = _relative_anchor_distance(colors[pairs], colors[self._anchor_of[pairs]]) > _MAX_RELATIVE_ANCHOR_DISTANCE
        self._too_far = np.isin(np.arange(len(colors)), pairs[far])
        self._done = np.zeros(len(colors), dtype=bool)
        self._table: NDArray[Any] = np.empty((len(colors), 0), dtype=np.float32)

    def _store(self, rows: NDArray[np.intp], embeddings: NDArray[Any]) -> None:
        if not self._table.size:
            # Zeros, since `spots` may look at an anchor that is not embedded yet. Its pairs then rank last.
            self._table = np.zeros((len(self._colors), embeddings.shape[1]), embeddings.dtype)
        self._table[rows] = embeddings
        self._done[rows] = True

    def measure(self) -> Iterator[float]:
        left = np.flatnonzero(~self._done)
        if self.embedder.precision not in CENTRED:
            yield from self._embed(left, centred=False)
            return
        yield from self._embed(left[self._too_far[left]], centred=False)
        left = left[~self._too_far[left]]
        yield from self._embed(left[np.argsort(self._first_cell[left], kind="stable")], centred=True)

    def _embed(self, left: NDArray[np.intp], *, centred: bool) -> Iterator[float]:
        embedder = self.embedder
        while len(left):
            rows, left = np.split(left, [embedder.step])
            srgb = torch.from_numpy(self._colors[rows]).to(embedder.device)
            embeddings = embedder.embed(srgb, self._colors[self._anchor_of[rows]] if centred else None)
            if not embedder.points(embeddings).isfinite().all():
                raise NonFinite
            self._store(rows, embeddings.cpu().numpy())
            yield float(self._done.mean())

    def finished(self) -> NDArray[np.bool_]:
        waiting = self._cell_of_pair[~self._done[self.pairs].all(axis=1)]
        return np.bincount(waiting, minlength=len(self._cells)) == 0

    def passes_left(self) -> int:
        return int((~self._done).sum())

    def cell_colors(self, cell: int) -> tuple[Colors, Colors]:
        return self._colors[self._anchors[cell]], self._colors[self.pairs[self._cells[cell]]]

    def spots(self, cell: int) -> tuple[Colors, Floats, int]:
        """Every other one is among the most at risk: a few pairs make most of a cell's error, and escape chance."""
        pairs = self.pairs[self._cells[cell]]
        ends, anchors = (self.points(rows) for rows in (pairs, self._anchor_of[pairs]))
        risk = _relative_anchor_distance(ends, anchors) * ~self._too_far[pairs].all(axis=1)
        by_turns = np.stack([np.argsort(-risk, kind="stable"), np.random.default_rng(cell).permutation(len(pairs))], 1)
        chosen = pairs[list(dict.fromkeys(by_turns.flat))[:SPOTS]]
        return self._colors[chosen], self.chords(torch.from_numpy(self._table[chosen.ravel()])), len(pairs)

    def forget(self, cells: NDArray[np.bool_]) -> None:
        self._done[self.pairs[cells[self._cell_of_pair]]] = False

    def progress_arrays(self) -> Arrays:
        return {"embedded": np.flatnonzero(self._done), "embeddings": self._table[self._done]}

    def restore(self, arrays: Arrays) -> None:
        if len(embeddings := arrays.get("embeddings", np.empty(0))):
            self._store(arrays.get("embedded", np.arange(len(embeddings))), embeddings)  # 0.2 embedded in order

    def points(self, rows: NDArray[np.intp] | slice = slice(None)) -> Floats:
        """These colours' embeddings, as the embedder's `points`."""
        return self.embedder.points(torch.from_numpy(self._table[rows])).numpy()
