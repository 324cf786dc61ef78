"""What `precision=auto` means for one encoder on one device: the fastest arithmetic that is accurate enough."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import describe
from encoder_probe.models.devices import timed
from encoder_probe.models.encoders.embedder import Colors, Embedder
from encoder_probe.models.encoders.guard import TOLERANCE, cell_error

TRIAL_CELLS, TRIAL_PAIRS = 4, 4
# Below either, half precision cannot repay its trial and its extra operations.
FEWEST_PASSES, FEWEST_PARAMETERS = 160, 100_000
_LEAST_GAIN = 1.15  # which pays for the anchors and the checks
_GPU_BATCH_SECONDS = 0.1  # a shorter batch times the launching of kernels, and not the kernels


class Trial:
    """A cell is its anchor and a few pair × 2 × 3 sRGB. `chords` takes those pairs' embeddings, end after end."""

    def __init__(
        self, embedder: Embedder, cells: Sequence[tuple[Colors, Colors]], chords: Callable[[Tensor], Floats]
    ) -> None:
        self._runner, self._cells = embedder, len(cells)
        self._cell_of_pair = np.repeat(np.arange(len(cells)), [len(pairs) for _, pairs in cells])
        self._ends = np.concatenate([pairs.reshape(2 * len(pairs), -1) for _, pairs in cells])
        self._anchors = np.stack([anchor for anchor, _ in cells])[self._cell_of_pair.repeat(2)]
        self._chords, self._true = chords, np.empty(0)
        self._batch_size = min(embedder.batch_size, TRIAL_CELLS * TRIAL_PAIRS)

    def _error(self) -> float:
        """Of the worst cell, at the embedder's precision."""
        embedder = self._runner
        measured = self._chords(embedder.embed(torch.from_numpy(self._ends).to(embedder.device), self._anchors))
        if not self._true.size:
            self._true = self._chords(embedder.embed_in_fp32(self._ends))
        cells = (self._cell_of_pair == cell for cell in range(self._cells))
        return max(cell_error(measured[pairs], self._true[pairs]).max() for pairs in cells)

    def _seconds(self, *, centred: bool) -> float:
        """Of one batch, from the cells whose anchors are still held. An anchor itself would only be looked up."""
        embedder = self._runner
        held = self._cell_of_pair.repeat(2) >= self._cells - embedder.cells_at_once(self._cells)
        rows = np.sort(np.resize(np.flatnonzero(held & (self._ends != self._anchors).any(axis=1)), self._batch_size))
        colors = torch.from_numpy(self._ends[rows]).to(embedder.device)
        embed = partial(embedder.embed, colors, self._anchors[rows] if centred else None)
        if embedder.on_gpu:
            embed()  # a new shape is planned first
        return timed(embed, embedder.device)[1]

    def _seconds_in_fp32(self) -> float:
        """Also settles the size of the timed batch."""
        embedder, seconds = self._runner, self._seconds(centred=False)
        while embedder.on_gpu and seconds < _GPU_BATCH_SECONDS and self._batch_size < embedder.batch_size:
            self._batch_size = min(4 * self._batch_size, embedder.batch_size)
            seconds = self._seconds(centred=False)
        return seconds

    def choose(self, candidates: Sequence[str]) -> str:
        """Leaves the embedder at the precision chosen. Returns why each other candidate was turned down."""
        embedder, encoder = self._runner, self._runner.encoder
        best, least, against = ("fp32", encoder.flat_maps), 0.0, []
        # Flat maps save a GPU's arithmetic at the price of the host's time, which half precision may not repay.
        options = [(name, encoder.flat_maps) for name in candidates]
        if embedder.on_gpu and encoder.flat_maps:
            options.insert(1, (candidates[0], False))
        for option in options:
            embedder.precision, encoder.flat_maps = option
            name = embedder.precision + ("" if option[1] == options[0][1] else " without flat maps")
            try:
                error = self._error()
                least, spent = least or self._seconds_in_fp32(), self._seconds(centred=True)
            except Exception as fault:  # one that is the model's own comes again in fp32
                against.append(f"{name} failed: {describe(fault)}")
                continue
            if spent * _LEAST_GAIN > least:
                against.append(f"{name} is no faster than {best[0]}")
            elif error > TOLERANCE:
                against.append(f"{name} was off by {error:.2%} in a trial")
            else:
                best, least = option, spent
        if (embedder.precision, encoder.flat_maps) != best:  # setting the precision drops the anchors
            embedder.precision, encoder.flat_maps = best
        return "; ".join(against)
