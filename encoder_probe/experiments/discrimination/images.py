"""Numbers the images of one variation, and says which object each has. That follows from the settings alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from encoder_probe.experiments.discrimination import ROUNDS, counts_of
from encoder_probe.experiments.discrimination.tracks import Shared, Tracks

UNITS = 20  # of the jackknife, at most
LEAST_PICTURES = 6  # for an interval
_PARTNERS = 32
_STRIDE = 11  # between the partners of one test image and those of the next

Numbers = NDArray[np.intp]


@dataclass(frozen=True)
class Images:
    """The numbers of a variation's images, by their purpose. The four kinds are shown in this order."""

    tracks: Tracks
    pictures: int  # 0 where the objects are generated
    references: Numbers  # distinct reference × view; in its own colour
    tests: Numbers  # round × track × view; a step along the track
    searched: Numbers  # object × colour of the palette
    gamut: Numbers  # in random colours on random backdrops, for the readout that is saved

    @classmethod
    def of(cls, shared: Shared, variation: str) -> "Images":
        tracks = Tracks.of(shared)
        counts = counts_of(shared, variation)
        shapes = [
            (len(tracks.references), counts.per_reference),
            (ROUNDS, len(tracks.length), counts.per_round),
            (counts.objects, counts.colors),
            (counts.gamut,),
        ]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        parts = np.split(np.arange(ends[-1]), ends[:-1])
        references, tests, searched, gamut = (part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))
        return cls(tracks, counts.pictures, references, tests, searched, gamut)

    @property
    def in_trials(self) -> int:
        """Count the images of the oddity trials, which come first."""
        return self.references.size + self.tests.size

    @cached_property
    def objects(self) -> Numbers:
        """Number each image's object. Each image has a new generated object, or else the next picture."""
        objects = np.arange(self.gamut[-1] + 1)
        # But a search shows each of its objects in every colour.
        objects[self.searched] = self.in_trials + np.arange(len(self.searched))[:, None]
        return objects % self.pictures if self.pictures else objects

    @property
    def units(self) -> int:
        """Count the units of the jackknife. An object's number decides its unit."""
        return min(self.pictures or UNITS, UNITS)

    @cached_property
    def folds(self) -> Numbers:
        """Give each image's fold, for cross-validating a readout. A single picture can only be split by view."""
        if self.pictures == 1:
            return np.arange(len(self.objects)) % 3
        fold_count = 2 if 1 < self.pictures < 9 else 3
        return self.objects % fold_count

    def test_rows(self, tests: Numbers) -> Numbers:
        """Give the places of these images in an array that has a row for each test image."""
        return tests - self.references.size

    def tests_of(self, reference: int, rounds: int = ROUNDS) -> Numbers:
        """List the test images of a distinct reference in the first rounds."""
        return self.tests[:rounds, self.tracks.origin == reference].ravel()


def partner_count(candidates: int) -> int:
    return min(_PARTNERS, candidates)


def partners(tests: Numbers, candidates: int) -> Numbers:
    """Choose each test image's partners, as test × partner places among the `candidates` images of its reference.

    A test image makes one trial with each pair of its partners.
    """
    offsets = np.arange(partner_count(candidates))
    return (_STRIDE * tests[:, None] + offsets) % candidates
