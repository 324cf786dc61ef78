"""From neighbours and labels to precision, its intervals, and the choice of a head."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.search import MATCHES, WEIGHTS
from encoder_probe.experiments.search.neighbours import Places, folds_of

Neighbours = NDArray[np.int32]  # … × photo × rank

# With no kinds, nothing shows what the colour part costs, so it may not outweigh the embedding.
_MOST_WEIGHT_WITHOUT_KINDS = 1


@dataclass(frozen=True)
class Labelling:
    """The number of each photograph's colour, and of its kind if the table has kinds."""

    colors: Places
    kinds: Places | None

    def _classes(self, match: str) -> Places | None:
        if match == "color":
            return self.colors
        if self.kinds is None or match == "kind":
            return self.kinds
        return self.colors * (self.kinds.max() + 1) + self.kinds

    def chance(self) -> Floats:
        """Give, for each match, the share of the pairs of photographs that match."""
        photos = len(self.colors)
        chances = np.full(len(MATCHES), np.nan)
        for place, match in enumerate(MATCHES):
            if (classes := self._classes(match)) is not None:
                sizes = np.unique(classes, return_counts=True)[1]
                chances[place] = (sizes * (sizes - 1)).sum() / (photos * (photos - 1))
        return chances

    def by_photo(self, neighbours: Neighbours) -> Floats:
        """Give match × photo values whose mean is the precision, and whose spread gives its error.

        A photograph counts both as a query and as a neighbour, so its value has what it adds in both roles.
        """
        photos, k = neighbours.shape
        values = np.full((len(MATCHES), photos), np.nan)
        for place, match in enumerate(MATCHES):
            if (classes := self._classes(match)) is not None:
                hits = classes[neighbours] == classes[:, None]
                as_neighbour = np.bincount(neighbours.ravel(), (hits - hits.mean()).ravel(), photos) / k
                values[place] = hits.mean(axis=1) + as_neighbour
        return values

    def best_head(self, neighbours: Neighbours, counts: NDArray[np.bool_]) -> tuple[int, int]:
        """Choose the source and the weight, by the pairs of photographs that both count. A tie goes to the lighter."""
        classes = self._classes("color" if self.kinds is None else "both")
        assert classes is not None
        pairs = counts[:, None] & counts[neighbours]
        hits = pairs & (classes[neighbours] == classes[:, None])
        precision = hits.sum(axis=(2, 3)) / pairs.sum(axis=(2, 3)).clip(1)
        if self.kinds is None:
            precision[:, np.array(WEIGHTS) > _MOST_WEIGHT_WITHOUT_KINDS] = -1
        weight, source = np.unravel_index(precision.T.argmax(), precision.T.shape)
        return int(source), int(weight)

    def under_held_out_choice(self, neighbours: Neighbours) -> Neighbours:
        """Give each fold's neighbours under the head that the other folds choose."""
        folds = folds_of(len(self.colors))
        chosen = np.empty(neighbours.shape[2:], neighbours.dtype)
        for fold in np.unique(folds):
            chosen[folds == fold] = neighbours[self.best_head(neighbours, folds != fold)][folds == fold]
        return chosen

    def confusion(self, neighbours: Neighbours, names: int) -> Floats:
        """Give colour × retrieved shares."""
        counts = np.zeros((names, names))
        np.add.at(counts, (self.colors[:, None], self.colors[neighbours]), 1)
        return counts / counts.sum(axis=1, keepdims=True).clip(1)
