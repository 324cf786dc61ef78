"""From neighbours and labels to precision, its intervals, and the choice of a head."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.search import MATCHES, WEIGHTS
from encoder_probe.experiments.search.neighbours import Indices, folds_of

Neighbours = NDArray[np.int32]  # … × photo × rank

# With no kinds, nothing shows what the colour part costs, so it may not outweigh the embedding.
_MOST_WEIGHT_WITHOUT_KINDS = 1


@dataclass(frozen=True)
class Labelling:
    """The number of each photograph's colour, and of its kind if the table has kinds."""

    colors: Indices
    kinds: Indices | None

    def _classes(self, match: str) -> Indices | None:
        """Number the photographs so that two share a number if they match. None if that needs kinds and has none."""
        if match == "color":
            return self.colors
        if self.kinds is None:
            return None
        if match == "kind":
            return self.kinds
        return self.colors * (self.kinds.max() + 1) + self.kinds

    def chance(self) -> Floats:
        """Give, for each match, the share of the pairs of photographs that match."""
        photos = len(self.colors)
        chances = np.full(len(MATCHES), np.nan)
        for index, match in enumerate(MATCHES):
            classes = self._classes(match)
            if classes is not None:
                _, sizes = np.unique(classes, return_counts=True)
                chances[index] = (sizes * (sizes - 1)).sum() / (photos * (photos - 1))
        return chances

    def by_photo(self, neighbours: Neighbours) -> Floats:
        """Give match × photo values whose mean is the precision, and whose spread gives its error.

        A photograph counts both as a query and as a neighbour, so its value has what it adds in both roles.
        """
        photos, k = neighbours.shape
        values = np.full((len(MATCHES), photos), np.nan)
        for index, match in enumerate(MATCHES):
            classes = self._classes(match)
            if classes is not None:
                hits = classes[neighbours] == classes[:, None]
                above_average = hits - hits.mean()
                as_neighbour = np.bincount(neighbours.ravel(), weights=above_average.ravel(), minlength=photos) / k
                values[index] = hits.mean(axis=1) + as_neighbour
        return values

    def best_head(self, neighbours: Neighbours, is_included: NDArray[np.bool_]) -> tuple[int, int]:
        """Give the indices of the best source and weight. A tie goes to the smaller weight.

        A query and its neighbour count only if both are included.
        """
        classes = self._classes("color" if self.kinds is None else "both")
        assert classes is not None
        pairs = is_included[:, None] & is_included[neighbours]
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
            in_fold = folds == fold
            source, weight = self.best_head(neighbours, ~in_fold)
            chosen[in_fold] = neighbours[source, weight][in_fold]
        return chosen

    def confusion(self, neighbours: Neighbours, color_count: int) -> Floats:
        """Give the share of each colour's neighbours that have each colour, as query colour × retrieved colour."""
        counts = np.zeros((color_count, color_count))
        np.add.at(counts, (self.colors[:, None], self.colors[neighbours]), 1)
        return counts / counts.sum(axis=1, keepdims=True).clip(1)
