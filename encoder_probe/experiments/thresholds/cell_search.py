"""The adaptive solver's search in one cell: which colours to embed next, and when to stop.

A colour's chord is the length from the reference's embedding to its own. The cut is the chord that divides the samples
predicted inside the formula's region from the rest. The search never sees which samples are inside, only how many.
"""

import numpy as np

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.thresholds import held_out, surrogate
from encoder_probe.experiments.thresholds.field import Palette, distinct_in_order

# A cell is settled when the samples expected on the wrong side of the cut could move its IoU by this much at most.
IOU_BUDGET = 0.005

SMOOTH_ROUNDS = (5, 4, 1, 1, 2, 2)  # new colours in each round. A cell may settle after the second.
_COLORS_AT_THE_CUT = 50  # those nearest to it decide whether the cell is smooth
_MAX_SMOOTH_ERROR = 0.2  # of the cut; the cell is rough if their median expected error is larger
_ALONG_THE_CHORD = 0.35  # the share of an embedding's expected error that is taken to change its chord
_MIN_BAND = 0.02  # of the cut: the least width of the band around it from which new colours are picked

ROUGH_ROUND = 4  # new colours, at least
TESTS_KEPT = 8  # the solver's error is estimated from how well it predicted this many of the latest colours
_UNTESTED_ERROR = 0.03  # of the cut; it only steers where the first test is made
# A field that is unsettled with this share of its colours measured is too rough to interpolate.
GIVE_UP_SHARE = 0.5
MAX_KNOWN = 1024  # or with this many, since interpolating from more costs gigabytes


class CellSearch:
    """Asks for the embeddings of `wanted`, round after round, until it is `settled`.

    A row is one of the cell's distinct colours, and row 0 is the reference. The search first takes the field to be
    smooth, and moves to the interpolator for rough fields if that does not settle it.
    """

    def __init__(self, index: int, palette: Palette, region_size: int, held_out_count: int) -> None:
        self.index = index
        self._region_size = region_size  # in samples
        reference = palette.reference[index]
        samples = palette.sample[index]
        # Rows follow the order of the samples, since the palette's order depends on other cells.
        self.palette_indices, rows = distinct_in_order(np.append(reference, samples))
        self.sample_rows = rows[1:]
        self._row_count = len(self.palette_indices)
        self._samples_per_row = np.bincount(self.sample_rows, minlength=self._row_count)
        offsets = palette.srgb[self.palette_indices, :3].astype(float) - palette.srgb[reference, :3]
        self._colors = offsets / max(np.linalg.norm(offsets, axis=1).max(), 1e-30)
        self.held_rows = self.sample_rows[held_out.draw(palette.srgb[reference], len(samples), held_out_count)]

        self.known_rows = [0]  # those that the others are interpolated from
        self.chords = np.zeros(self._row_count)
        self.checks = (0, 0, 0.0)  # counted, misplaced and expected error, as in held_out.CHECKS
        self.settled = False
        self.flagged = False
        self._smooth_rounds_left = list(SMOOTH_ROUNDS[1:])
        self._is_rough = False
        self._roughness = np.zeros(self._row_count)
        self._misses = np.zeros((2, 0))  # of the latest predictions: the error, and the error over the roughness
        self._known_before = 0  # how many rows were known in the previous rough round
        self._want_more(1, SMOOTH_ROUNDS[0])  # at the rim, so that no distance is extrapolated far

    @property
    def embedded_rows(self) -> list[int]:
        return [*self.known_rows, *self.held_rows]

    @property
    def wanted(self) -> list[int]:
        """List the colours whose embeddings `take` needs, as indices of the palette."""
        return self.palette_indices[self.embedded_rows].tolist()

    @property
    def _cut(self) -> float:
        return surrogate.cut_between(self.chords, self._samples_per_row, self._region_size)

    def take(self, points: Floats) -> None:
        """Take the embeddings of `wanted`. The cell then either settles or wants more."""
        known_count = len(self.known_rows)
        measured_chords = np.linalg.norm(points - points[0], axis=1)
        self._held_chords = measured_chords[known_count:]
        if known_count == self._row_count:
            self.chords[self.known_rows] = measured_chords[:known_count]
            self.settled = True
        elif self._is_rough:
            self._take_as_rough(points[:known_count])
        else:
            self._take_as_smooth(points[:known_count])
        if self.settled:
            self.chords[self.held_rows] = self._held_chords

    def _take_as_smooth(self, points: Floats) -> None:
        self.chords, spread = surrogate.smooth_chords(self._colors, self.known_rows, points)
        cut = self._cut
        error = _ALONG_THE_CHORD * spread
        doubt = self._doubt(error)
        is_first_round = len(self.known_rows) <= 1 + SMOOTH_ROUNDS[0]
        is_smooth = is_first_round or self._is_smooth_at(cut, spread)
        if is_smooth and not is_first_round and self._is_within_budget(doubt):
            is_smooth = self._predicts_held_out(cut, spread)
            self.settled = is_smooth
            self._check_held_out(doubt)
        if self.settled or self.flagged:
            return
        if is_smooth and self._smooth_rounds_left:
            band = np.maximum(error, _MIN_BAND * cut)
            self._want_more(self._wrong_side_probability(band), self._smooth_rounds_left.pop(0))
        else:
            self._is_rough = True
            self._want_more(1, ROUGH_ROUND)

    def _is_smooth_at(self, cut: float, spread: Floats) -> bool:
        nearest_rows = np.argsort(np.abs(self.chords - cut))[:_COLORS_AT_THE_CUT]
        return bool(np.median(spread[nearest_rows]) <= _MAX_SMOOTH_ERROR * cut)

    def _predicts_held_out(self, cut: float, spread: Floats) -> bool:
        """Tell whether every held-out chord is as near to its prediction as the smooth interpolator expects."""
        missed_by = np.abs(self.chords[self.held_rows] - self._held_chords)
        allowed = held_out.SMOOTH_MISS * cut + held_out.SPREADS * spread[self.held_rows]
        return bool((missed_by <= allowed).all())

    def _take_as_rough(self, points: Floats) -> None:
        previous_chords = self.chords
        previous_roughness = self._roughness
        self.chords, self._roughness = surrogate.rough_chords(self._colors, self.known_rows, points)
        if self._known_before:
            self._record_misses(previous_chords, previous_roughness)
            doubt = self._doubt(self._rough_error())
        else:
            doubt = self._doubt(_UNTESTED_ERROR * self._cut)
        known_count = len(self.known_rows)
        self._known_before = known_count
        if self._is_within_budget(doubt) and self._misses.shape[1] >= TESTS_KEPT:
            self.settled = True
            self._check_held_out(doubt)
        elif known_count >= min(GIVE_UP_SHARE * self._row_count, MAX_KNOWN):
            self.flagged = known_count >= held_out.ROUGH_PASSES
            self._want_all()
        else:
            self._want_more(doubt, max(ROUGH_ROUND, known_count // 8))

    def _record_misses(self, previous_chords: Floats, previous_roughness: Floats) -> None:
        """Record how far off the previous round was for the rows that have been measured since."""
        new_rows = self.known_rows[self._known_before :]
        missed_by = (previous_chords - self.chords)[new_rows]
        new_misses = [missed_by, missed_by / previous_roughness[new_rows].clip(1e-100)]
        latest = max(TESTS_KEPT, len(new_rows))
        self._misses = np.hstack([self._misses, new_misses])[:, -latest:]

    def _rough_error(self) -> Floats:
        """Expect the latest predictions' error in every row, and more where the field is rougher than it was there."""
        typical, per_roughness = np.sqrt(np.square(self._misses).mean(axis=1))
        return np.maximum(typical, per_roughness * self._roughness)

    def _wrong_side_probability(self, error: Floats | float) -> Floats:
        return surrogate.wrong_side_probability(self.chords, self._cut, error)

    def _doubt(self, error: Floats | float) -> Floats:
        """Give, for each row, the number of samples expected on the wrong side of the cut."""
        doubt = self._wrong_side_probability(error) * self._samples_per_row
        doubt[self.known_rows] = 0
        return doubt

    def _expected_iou_error(self, doubt: Floats) -> float:
        # Two samples on the wrong sides make one swap, and a swap moves IoU by at most 2 / the region's size.
        return float(doubt.sum() / self._region_size)

    def _is_within_budget(self, doubt: Floats) -> bool:
        return self._expected_iou_error(doubt) <= IOU_BUDGET

    def _check_held_out(self, doubt: Floats) -> None:
        """Record how the held-out samples fared. If one is far off, flag the cell and measure all of it."""
        predicted = self.chords[self.held_rows]
        measured = self._held_chords
        cut = self._cut
        counted = ~np.isin(self.held_rows, self.known_rows)
        misplaced = counted & ((predicted < cut) != (measured < cut))
        self.checks = (counted.sum(), misplaced.sum(), self._expected_iou_error(doubt))
        allowed = np.where(misplaced, held_out.MISS_ACROSS_CUT * cut, held_out.MISS * np.maximum(predicted, cut))
        if (np.abs(predicted - measured) > allowed).any():
            self.settled = False
            self.flagged = True
            self._want_all()

    def _want_more(self, weights: Floats | float, count: int) -> None:
        self.known_rows += surrogate.farthest_points(self._colors, self.known_rows, weights, count)

    def _want_all(self) -> None:
        self.known_rows += np.setdiff1d(np.arange(self._row_count), self.known_rows).tolist()
