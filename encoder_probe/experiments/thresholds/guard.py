"""Measures whole cells in centred half precision, and checks each against fp32.

docs/reference/precision.md has the method.
"""

from collections.abc import Callable, Generator, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import describe
from encoder_probe.models.devices import DTYPES, computing_in
from encoder_probe.models.encoders.centring import Centring
from encoder_probe.models.encoders.embedder import TRIAL_COLORS, Batches, Colors, Embedder
from encoder_probe.stimuli.cells import Stimuli
from encoder_probe.store.results import Arrays, Facts

TOLERANCE = 0.005
CHECKED = 7  # samples of each cell, which make a batch of 8 with the reference
_SHORT_CHORD = 0.1  # of the cell's typical one


def cell_error(chords: Floats, true: Floats) -> float:
    """Give the root mean square of the relative errors of sample × readout chords, in the worst readout.

    A chord of nearly nothing, as clipping makes, counts against a tenth of a typical one.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.abs(chords - true) / np.maximum(true, _SHORT_CHORD * np.sqrt(np.square(true).mean(axis=0)))
    agree = (chords == true) | (np.isnan(chords) & np.isnan(true))  # a layer with no direction has none in either
    errors = np.where(agree, 0, np.where(np.isnan(errors), np.inf, errors))
    return float(np.sqrt(np.square(errors).mean(axis=0)).max())


class Guard:
    """`split` cuts N×D embeddings into those of several readouts, each of which is checked."""

    def __init__(
        self,
        embedder: Embedder,
        stimuli: Stimuli,
        precision: str,
        split: Callable[[Tensor], Sequence[Tensor]] | None = None,
    ) -> None:
        self._embedder = embedder
        self._stimuli = stimuli
        self._precision = precision
        self._split = split
        self._batches = Batches(embedder.batch_size)  # its own, since half precision needs more memory than fp32
        self.error = np.full(len(stimuli.inside), np.nan)  # of each cell; NaN until it has been tried
        self._given_up = ""

    @property
    def passed(self) -> NDArray[np.bool_]:
        return self.error <= TOLERANCE

    def _chords(self, embeddings: Tensor) -> Tensor:
        """Give (N − 1) × readout chords from N×D embeddings, of which the reference's is the first."""
        by_readout = map(self._embedder.points, self._split(embeddings) if self._split else [embeddings])
        return torch.stack([torch.linalg.vector_norm(each[1:] - each[:1], dim=1) for each in by_readout], dim=1)

    @cached_property
    def _centring(self) -> Centring:
        inputs = torch.tensor([(*each, 0) for each in TRIAL_COLORS], device=self._embedder.device)
        return Centring(self._embedder.forward, inputs[:, : self._embedder.scene.columns], DTYPES[self._precision])

    def in_half(self, reference: Colors, samples: Colors) -> Floats:
        """Give unchecked sample × readout chords. Every batch begins with the reference."""
        first, others = (torch.from_numpy(each).to(self._embedder.device) for each in (reference[None], samples))
        with computing_in("fp32", self._embedder.device):
            chords = self._batches.run(lambda batch: self._chords(self._centring(torch.cat([first, batch]))), others)
        return chords.cpu().numpy()

    def uncentred(self, reference: Colors, samples: Colors) -> Floats:
        colors = torch.from_numpy(np.vstack([reference, samples])).to(self._embedder.device)
        return self._chords(self._embedder.embed(colors)).cpu().numpy()

    def _measure(self, cell: int) -> Floats:
        reference, samples = self._stimuli.for_scene(cell)
        colors, places = np.unique(samples, axis=0, return_inverse=True)
        differs = (colors != reference).any(axis=1)  # clipping can give a sample the reference's own colour
        checked = np.random.default_rng(cell).permutation(np.flatnonzero(differs) if differs.any() else 1)[:CHECKED]
        chords = self.in_half(reference, colors)
        true = self.uncentred(reference, colors[checked])
        has_overflowed = (~np.isfinite(chords) & np.isfinite(true).all(axis=0)).any() or np.isnan(chords[:, -1]).any()
        self.error[cell] = np.inf if has_overflowed else cell_error(chords[checked], true)
        return chords[places.ravel()]

    def run(
        self, cells: NDArray[np.bool_], keep: Callable[[int, Floats], None], arrays: Arrays
    ) -> Generator[float, None, Facts]:
        """Try these cells, and `keep` the chords of each that passes. The others are left for fp32."""
        self.error = arrays.setdefault("chord_error", self.error)
        for cell in np.flatnonzero(cells & np.isnan(self.error)).tolist():
            if (self.error > TOLERANCE).sum() > max(3, self.passed.sum()):
                break
            try:
                chords = self._measure(cell)
            except Exception as error:  # a fault that is the model's own comes again in fp32
                self._given_up = describe(error)
                break
            if self.passed[cell]:
                keep(cell, chords)
            yield float(self.passed.mean())
        arrays["centred"] = self.passed
        return self._facts()

    def _facts(self) -> Facts:
        """Say, for the provenance, what ran."""
        name = self._precision
        failed = (self.error > TOLERANCE).sum()
        untried = np.isnan(self.error).sum()
        parts = [f"{self.passed.sum()} of {len(self.error)} cells passed their check in {name}"]
        if failed:
            parts.append(f"redid {failed} in fp32, which were off by up to {np.nanmax(self.error):.2%}")
        if untried:
            parts.append(f"gave up {name}, and ran {untried} in fp32: {self._given_up or 'most cells failed'}")
        return {
            "precision": name if self.passed.any() else "fp32",
            "precision_guard": "; ".join(parts),
            "precision_error": float(self.error[self.passed].max(initial=0)),
        }
