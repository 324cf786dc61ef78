"""Checks centred half precision against fp32 while a run goes on. docs/precision.md has the method.

A cell is a set of pairs of colours that share an anchor. Its error is the root mean square of their chords'
relative errors; with several readouts, the worst one's.
"""

from collections.abc import Callable
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.models.encoders.embedder import Colors
from encoder_probe.store.result import Arrays

TOLERANCE = 0.005
TIME_SHARE = 0.04  # of the run, for checks, as long as no cell has failed
SPOTS = 8  # pairs kept for each cell
_PASSES_PER_SPOT = 100  # within that share even where half is four times as fast
_PASSES_PER_SPOT_AFTER_A_FAILURE = 5  # whatever the time
_SHORT_CHORD = 0.1  # of the cell's typical one
_PREFIX = "guard_"
_SAVED = ("_pairs", "_chords", "_errors", "_kept", "_checked", "_passes", "in_half", "error", "stopped", "closed")


def _relative_errors(chords: Floats, true: Floats, typical: Floats) -> Floats:
    """pair × readout. A chord of nearly nothing, as clipping makes, counts against a tenth of a `typical` one."""
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.abs(chords - true) / np.maximum(true, _SHORT_CHORD * typical)
    agree = (chords == true) | (np.isnan(chords) & np.isnan(true))  # a layer with no direction has none in either
    return np.where(agree, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))


def _root_mean_square(values: Floats) -> Floats:
    return np.sqrt(np.square(values).mean(axis=0))


def cell_error(chords: Floats, true: Floats) -> Floats:
    """For each column of pair × column chords: a readout's, or a cell's."""
    return _root_mean_square(_relative_errors(chords, true, _root_mean_square(true)))


class Guard:
    """`true_chords` gives pair × readout fp32 chords for pair × 2 × 3 sRGB."""

    def __init__(self, cells: int, readouts: int, true_chords: Callable[[Colors], Floats], columns: int = 3) -> None:
        self._true_chords = true_chords
        self._pairs = np.zeros((cells, SPOTS, 2, columns), dtype=np.float32)
        self._chords, self._errors = np.zeros((2, cells, SPOTS, readouts))
        self._kept, self._checked, self._passes = np.zeros((3, cells), dtype=int)  # pairs, pairs and colours
        self.in_half = np.zeros(cells, dtype=bool)  # finished in half, whether or not they then failed
        self.error = np.full(cells, np.nan)  # NaN where not checked
        self.stopped = np.array("")  # why half precision was given up before the end
        self.closed = np.array(False)  # all checks are made, and what is left runs in fp32
        self._order = np.random.default_rng(0).permutation(cells)
        self._start, self._cells_timed = perf_counter(), 0
        self.seconds = 0.0  # spent on checks, since this process took the run up

    def to_arrays(self) -> Arrays:
        return {_PREFIX + name: getattr(self, name) for name in _SAVED}

    @staticmethod
    def fits(arrays: Arrays, cells: int) -> bool:
        """Not where a later release has grouped the work into other cells."""
        return len(arrays.get(_PREFIX + "in_half", range(cells))) == cells

    def restore(self, arrays: Arrays) -> None:
        """Takes its own entries out of `arrays`."""
        for name in _SAVED:
            setattr(self, name, arrays.pop(_PREFIX + name, getattr(self, name)))

    @property
    def failed(self) -> NDArray[np.bool_]:
        """A cell fails only on all its pairs, since a few can mislead."""
        return (self.error > TOLERANCE) & (self._checked == self._kept)

    @property
    def passed(self) -> NDArray[np.bool_]:
        """The cells whose half-precision results stand."""
        return self.in_half & ~self.failed

    def note(self, cell: int, pairs: Colors, chords: Floats, passes: int) -> None:
        """Of a finished cell: at most SPOTS of its pairs, their chords as measured, and how many passes it took."""
        self._pairs[cell, : len(pairs)], self._chords[cell, : len(pairs)] = pairs, chords
        self._kept[cell], self._passes[cell] = len(pairs), passes
        self.in_half[cell] = True

    def check(self, at_least: int = 0) -> None:
        """Checks as many finished cells as the allowance covers, in random order, and after a failure all.

        New cells wait until `at_least` pairs can share a batch. The run's last call waits for none.
        """
        while True:
            alarmed = bool(self.failed.any() or self.stopped.item())
            closer_look = np.maximum(self._passes // _PASSES_PER_SPOT_AFTER_A_FAILURE, SPOTS // 2)
            wanted = np.minimum(closer_look if alarmed else self._first_look, self._kept)
            wanted = np.where(self.error > TOLERANCE / 2, self._kept, wanted)
            due = self._order[(self._checked < wanted)[self._order]]
            if not alarmed:
                begun, new = due[self._checked[due] > 0], due[self._checked[due] == 0]
                new = new[: self._allowance(new)]
                due = np.append(begun, new) if wanted[new].sum() >= at_least else begun
            if not len(due):
                break
            self._compare(due, wanted)
        if self.failed.sum() > max(3, self.in_half.sum() / 2) and not self.in_half.all():
            self.stop("most cells failed")

    @property
    def _first_look(self) -> NDArray[np.intp]:
        return np.clip(self._passes // _PASSES_PER_SPOT, 1, SPOTS // 2)

    def _allowance(self, cells: NDArray[np.intp]) -> int:
        """How many of these new cells may be checked now: by the passes made, or more if time allows. One always is."""
        spots = self._passes.sum() // _PASSES_PER_SPOT - self._first_look[self._checked > 0].sum()
        by_passes = int((self._first_look[cells].cumsum() <= spots).sum())
        if not self.seconds:
            return max(by_passes, 1)
        spare = TIME_SHARE * (perf_counter() - self._start) - self.seconds
        return max(by_passes, int(min(spare * self._cells_timed / self.seconds, len(cells))))

    def _compare(self, cells: NDArray[np.intp], wanted: NDArray[np.intp]) -> None:
        start, spot = perf_counter(), np.arange(SPOTS)
        self._cells_timed += int((self._checked[cells] == 0).sum())
        new = (self._checked[cells, None] <= spot) & (spot < wanted[cells, None])
        true = np.split(self._true_chords(self._pairs[cells][new]), new.sum(axis=1).cumsum()[:-1])
        for cell, own, own_true in zip(cells, new, true, strict=True):
            typical = _root_mean_square(self._chords[cell, : self._kept[cell]])
            self._errors[cell, own] = _relative_errors(self._chords[cell, own], own_true, typical)
            self.error[cell] = _root_mean_square(self._errors[cell, : wanted[cell]]).max()
        self._checked[cells] = wanted[cells]
        self.seconds += perf_counter() - start

    def stop(self, why: str) -> None:
        self.stopped = np.array(self.stopped.item() or why)

    @property
    def largest_error(self) -> float:
        """Among the cells that stand."""
        return float(np.nanmax(self.error[self.passed], initial=0))

    def summary(self, precision: str) -> str:
        checked, failed = int((~np.isnan(self.error)).sum()), int(self.failed.sum())
        parts = [f"checked {checked} of {self.in_half.sum()} cells in {precision}"] if self.in_half.any() else []
        if failed:
            parts.append(f"redid {failed} in fp32, which were off by up to {np.nanmax(self.error):.2%}")
        if why := self.stopped.item():
            parts.append(f"gave up {precision}, and ran {(~self.in_half).sum()} cells in fp32: {why}")
        return "; ".join(parts)
