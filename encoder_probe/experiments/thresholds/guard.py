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
_FAILURES_ALLOWED = 3  # half precision is given up once more cells than this have failed, and more than have passed


def _root_mean_square(values: Floats) -> Floats:
    return np.sqrt(np.square(values).mean(axis=0))


def cell_error(chords: Floats, true: Floats) -> float:
    """Give the root mean square of the relative errors of sample × readout chords, in the worst readout.

    Clipping can make a chord nearly 0. The error of such a one is taken relative to a tenth of a typical chord.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.abs(chords - true) / np.maximum(true, _SHORT_CHORD * _root_mean_square(true))
    errors = np.where(np.isnan(errors), np.inf, errors)
    agree = (chords == true) | (np.isnan(chords) & np.isnan(true))  # a layer with no direction is NaN in both
    errors = np.where(agree, 0, errors)
    return float(_root_mean_square(errors).max())


def _has_overflowed(chords: Floats, true: Floats) -> bool:
    """Tell whether half precision is not finite in a readout where fp32 is, or is NaN in the last readout."""
    is_finite_in_fp32 = np.isfinite(true).all(axis=0)
    return bool((~np.isfinite(chords) & is_finite_in_fp32).any() or np.isnan(chords[:, -1]).any())


class Guard:
    """Tries cells in centred half precision, and records each one's error against fp32.

    `split` cuts N×D embeddings into those of several readouts, each of which is checked.
    """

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
        self._why_given_up = ""

    @property
    def passed(self) -> NDArray[np.bool_]:
        return self.error <= TOLERANCE

    @property
    def failed(self) -> NDArray[np.bool_]:
        return self.error > TOLERANCE

    def _on_device(self, colors: Colors) -> Tensor:
        return torch.from_numpy(colors).to(self._embedder.device)

    def _chords(self, embeddings: Tensor) -> Tensor:
        """Give (N − 1) × readout chords from N×D embeddings, of which the reference's is the first."""
        readouts = self._split(embeddings) if self._split else [embeddings]
        chords = []
        for readout in readouts:
            points = self._embedder.points(readout)
            chords.append(torch.linalg.vector_norm(points[1:] - points[:1], dim=1))
        return torch.stack(chords, dim=1)

    @cached_property
    def _centring(self) -> Centring:
        inputs = torch.tensor([(*color, 0) for color in TRIAL_COLORS], device=self._embedder.device)
        return Centring(self._embedder.forward, inputs[:, : self._embedder.scene.columns], DTYPES[self._precision])

    def in_half(self, reference: Colors, samples: Colors) -> Floats:
        """Give unchecked sample × readout chords. Every batch begins with the reference."""
        reference_row = self._on_device(reference[None])
        sample_rows = self._on_device(samples)

        def chords_of(batch: Tensor) -> Tensor:
            embeddings = self._centring(torch.cat([reference_row, batch]))
            return self._chords(embeddings)

        with computing_in("fp32", self._embedder.device):
            chords = self._batches.run(chords_of, sample_rows)
        return chords.cpu().numpy()

    def uncentred(self, reference: Colors, samples: Colors) -> Floats:
        """Give sample × readout chords in the embedder's own precision."""
        colors = self._on_device(np.vstack([reference, samples]))
        return self._chords(self._embedder.embed(colors)).cpu().numpy()

    def _measure(self, cell: int) -> Floats:
        """Give a cell's sample × readout chords in half precision, and record its error."""
        reference, samples = self._stimuli.for_scene(cell)
        colors, color_of_sample = np.unique(samples, axis=0, return_inverse=True)
        differs = (colors != reference).any(axis=1)  # clipping can give a sample the reference's own colour
        candidates = np.flatnonzero(differs) if differs.any() else np.array([0])
        checked = np.random.default_rng(cell).permutation(candidates)[:CHECKED]
        chords = self.in_half(reference, colors)
        true = self.uncentred(reference, colors[checked])
        self.error[cell] = np.inf if _has_overflowed(chords, true) else cell_error(chords[checked], true)
        return chords[color_of_sample.ravel()]

    def run(
        self, cells: NDArray[np.bool_], keep: Callable[[int, Floats], None], arrays: Arrays
    ) -> Generator[float, None, Facts]:
        """Try these cells, and `keep` the chords of each that passes. The others are left for fp32."""
        self.error = arrays.setdefault("chord_error", self.error)
        for cell in np.flatnonzero(cells & np.isnan(self.error)).tolist():
            if self.failed.sum() > max(_FAILURES_ALLOWED, self.passed.sum()):
                break
            try:
                chords = self._measure(cell)
            except Exception as error:  # if the model itself is at fault, fp32 will raise it again
                self._why_given_up = describe(error)
                break
            if self.passed[cell]:
                keep(cell, chords)
            yield float(self.passed.mean())
        arrays["centred"] = self.passed
        return self._facts()

    def _facts(self) -> Facts:
        """Describe what ran in which precision, for the provenance."""
        name = self._precision
        failed = self.failed.sum()
        untried = np.isnan(self.error).sum()
        parts = [f"{self.passed.sum()} of {len(self.error)} cells passed their check in {name}"]
        if failed:
            parts.append(f"redid {failed} in fp32, which were off by up to {np.nanmax(self.error):.2%}")
        if untried:
            parts.append(f"gave up {name}, and ran {untried} in fp32: {self._why_given_up or 'most cells failed'}")
        return {
            "precision": name if self.passed.any() else "fp32",
            "precision_guard": "; ".join(parts),
            "precision_error": float(self.error[self.passed].max(initial=0)),
        }
