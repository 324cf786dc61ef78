"""The adaptive solver's search in one cell: which colours to embed next, and when to stop.

It never sees which samples are inside the formula's region, only how many.
"""

import numpy as np

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.thresholds import held_out, surrogate
from encoder_probe.experiments.thresholds.field import Palette

# A cell is settled when the samples expected on the wrong side of the cut could move its IoU by this.
IOU_BUDGET = 0.005

SMOOTH_ROUNDS = (5, 4, 1, 1, 2, 2)  # new colours. A cell may settle after the second.
# A cell is rough where this many colours nearest the cut have an expected error of over this share of it.
_AT_THE_CUT, _SMOOTH = 50, 0.2
_ALONG_THE_CHORD = 0.35  # the share of an embedding's expected error that is taken to change its chord
_NEAR_CUT = 0.02  # of the cut: the least width of the band in which new colours are wanted

ROUGH_ROUND = 4  # new colours, at least
TESTS_KEPT = 8  # the latest new points, whose prediction errors measure the solver's own
_UNTESTED_ERROR = 0.03  # of the cut; it only steers where the first test is made
# A field that is unsettled with this share of its colours measured is too rough to interpolate.
GIVE_UP_SHARE = 0.5
MAX_KNOWN = 1024  # or with this many, since interpolating from more costs gigabytes


class CellSearch:
    """Asks for the embeddings of `wanted`, round after round, until it is `settled`.

    A row is one of the cell's distinct colours, and row 0 is the reference.
    """

    def __init__(self, index: int, palette: Palette, size: int, held: int) -> None:
        self.index = index
        self._size = size
        reference, samples = palette.reference[index], palette.sample[index]
        # In the samples' own order, since the palette's depends on other cells.
        ids = np.append(reference, samples)
        _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
        self.ids = ids[np.sort(first)]
        self.sample_rows = np.argsort(np.argsort(first))[inverse][1:]
        offsets = palette.srgb[self.ids, :3].astype(float) - palette.srgb[reference, :3]
        self._colors = offsets / max(np.linalg.norm(offsets, axis=1).max(), 1e-30)
        self._counts = np.bincount(self.sample_rows, minlength=len(self.ids))
        self.held = self.sample_rows[held_out.draw(palette.srgb[reference], len(samples), held)]

        self.known = [0]
        self.chords = self._roughness = np.zeros(len(self.ids))
        self.checks = (0, 0, 0.0)  # counted, misplaced, expected error
        self.settled = self.flagged = False
        self._smooth_rounds = list(SMOOTH_ROUNDS[1:])  # those left
        self._is_rough = False
        self._tests = np.zeros((2, 0))
        self._tested = 0
        self._extend(1, SMOOTH_ROUNDS[0])  # at the rim, so that no distance is extrapolated far

    @property
    def wanted(self) -> list[int]:
        """List colours of the palette."""
        return self.ids[[*self.known, *self.held]].tolist()

    @property
    def _cut(self) -> float:
        return surrogate.cut_between(self.chords, self._counts, self._size)

    def take(self, points: Floats) -> None:
        """Take the embeddings of `wanted`, and either settle or want more."""
        chords = np.linalg.norm(points - points[0], axis=1)
        points = points[: len(self.known)]
        self._held_chords = chords[len(self.known) :]
        if len(self.known) == len(self.ids):
            self.chords[self.known] = chords[: len(self.known)]
            self.settled = True
        elif self._is_rough:
            self._take_as_rough(points)
        else:
            self._take_as_smooth(points)
        if self.settled:
            self.chords[self.held] = self._held_chords

    def _take_as_smooth(self, points: Floats) -> None:
        self.chords, spread = surrogate.smooth_chords(self._colors, self.known, points)
        cut = self._cut
        error = _ALONG_THE_CHORD * spread
        is_first = len(self.known) <= 1 + SMOOTH_ROUNDS[0]
        doubt = self._doubt(error)
        at_the_cut = np.argsort(np.abs(self.chords - cut))[:_AT_THE_CUT]
        is_smooth = is_first or bool(np.median(spread[at_the_cut]) <= _SMOOTH * cut)
        if is_smooth and not is_first and self._is_within_budget(doubt):
            allowed = held_out.SMOOTH_MISS * cut + held_out.SPREADS * spread[self.held]
            self.settled = is_smooth = bool((np.abs(self.chords[self.held] - self._held_chords) <= allowed).all())
            self._check_held_out(doubt)
        if self.settled or self.flagged:
            return
        if is_smooth and self._smooth_rounds:
            self._extend(self._near_cut(np.maximum(error, _NEAR_CUT * cut)), self._smooth_rounds.pop(0))
        else:
            self._is_rough = True
            self._extend(1, ROUGH_ROUND)

    def _take_as_rough(self, points: Floats) -> None:
        earlier, earlier_roughness = self.chords, self._roughness
        self.chords, self._roughness = surrogate.rough_chords(self._colors, self.known, points)
        error: Floats | float = _UNTESTED_ERROR * self._cut
        if self._tested:
            new = self.known[self._tested :]
            missed_by = (earlier - self.chords)[new]
            tests = [missed_by, missed_by / earlier_roughness[new].clip(1e-100)]
            self._tests = np.hstack([self._tests, tests])[:, -max(TESTS_KEPT, len(new)) :]
            # The tests' own error everywhere, and more where the field is rougher than it was there.
            typical, per_roughness = np.sqrt(np.square(self._tests).mean(axis=1))
            error = np.maximum(typical, per_roughness * self._roughness)
        self._tested = len(self.known)
        doubt = self._doubt(error)
        if self._is_within_budget(doubt) and self._tests.shape[1] >= TESTS_KEPT:
            self.settled = True
            self._check_held_out(doubt)
        elif self._tested >= min(GIVE_UP_SHARE * len(self.ids), MAX_KNOWN):
            self.flagged = self._tested >= held_out.ROUGH_PASSES
            self._want_all()
        else:
            self._extend(doubt, max(ROUGH_ROUND, self._tested // 8))

    def _near_cut(self, width: Floats | float) -> Floats:
        return surrogate.wrong_side_probability(self.chords, self._cut, width)

    def _doubt(self, error: Floats | float) -> Floats:
        """Give, for each row, the samples expected on the wrong side of the cut."""
        doubt = self._near_cut(error) * self._counts
        doubt[self.known] = 0
        return doubt

    def _is_within_budget(self, doubt: Floats) -> bool:
        # Two samples on the wrong sides make one swap, and a swap moves IoU by at most 2 / size.
        return bool(doubt.sum() / self._size <= IOU_BUDGET)

    def _check_held_out(self, doubt: Floats) -> None:
        """Flag the cell, and want all of it, where one of them is far off."""
        predicted = self.chords[self.held]
        true = self._held_chords
        cut = self._cut
        counted = ~np.isin(self.held, self.known)
        misplaced = counted & ((predicted < cut) != (true < cut))
        self.checks = (counted.sum(), misplaced.sum(), doubt.sum() / self._size)
        allowed = np.where(misplaced, held_out.MISS_ACROSS_CUT * cut, held_out.MISS * np.maximum(predicted, cut))
        if (np.abs(predicted - true) > allowed).any():
            self.settled = False
            self.flagged = True
            self._want_all()

    def _extend(self, weights: Floats | float, count: int) -> None:
        self.known += surrogate.farthest_points(self._colors, self.known, weights, count)

    def _want_all(self) -> None:
        self.known += np.setdiff1d(np.arange(len(self.ids)), self.known).tolist()
