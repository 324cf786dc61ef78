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
    """Each array holds the numbers of some images, which are shown in this order."""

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
            (len(tracks.references), counts.of_reference),
            (ROUNDS, len(tracks.length), counts.in_round),
            (counts.objects, counts.colors),
            (counts.gamut,),
        ]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        parts = np.split(np.arange(ends[-1]), ends[:-1])
        return cls(tracks, counts.pictures, *(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)))

    @property
    def in_trials(self) -> int:
        """Count the images of the oddity trials, which come first."""
        return self.references.size + self.tests.size

    @cached_property
    def objects(self) -> Numbers:
        """Number each image's object. A generated one is new, except that a search has each in every colour."""
        objects = np.arange(self.gamut[-1] + 1)
        objects[self.searched] = self.in_trials + np.arange(len(self.searched))[:, None]
        return objects % self.pictures if self.pictures else objects

    @property
    def units(self) -> int:
        """Count the units of the jackknife. An object's number decides its unit."""
        return min(self.pictures or UNITS, UNITS)

    @cached_property
    def folds(self) -> Numbers:
        """Give each image's fold, which a readout is fitted without. A single picture can only be split by view."""
        if self.pictures == 1:
            return np.arange(len(self.objects)) % 3
        return self.objects % (2 if 1 < self.pictures < 9 else 3)

    def tests_of(self, reference: int, rounds: int = ROUNDS) -> Numbers:
        """List the test images of a distinct reference in the first rounds."""
        return self.tests[:rounds, self.tracks.origin == reference].ravel()


def partners(tests: Numbers, candidates: int) -> Numbers:
    """Choose test × partner among so many images of the reference. Their pairs make a test image's trials."""
    return (_STRIDE * tests[:, None] + np.arange(min(_PARTNERS, candidates))) % candidates
