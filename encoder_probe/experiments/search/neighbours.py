"""Each photograph's nearest others, under every source and weight of the colour part.

Two photographs are compared through a readout that has seen neither. With one that had seen just one of them, their
labels would leak into their distance, and shuffled labels would beat chance.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve
from threadpoolctl import ThreadpoolController

from encoder_probe.color.spaces import Floats
from encoder_probe.embedding.color_head import Rows, Tensors, readout_part
from encoder_probe.embedding.nearest import nearest
from encoder_probe.experiments.search import SOURCES, WEIGHTS

Indices = NDArray[np.intp]

_MOST_FOLDS = 10
_LEAST_FOR_THREADS = 5000  # photographs; on fewer, the libraries' thread pools only wait for each other
_PENALTY = 0.5  # of the ridge, as a share of the embeddings' total variance


def folds_of(count: int) -> Indices:
    return np.arange(count) % min(_MOST_FOLDS, count // 2)


def _variance(rows: Rows) -> float:
    return max(float(rows.var(axis=0, dtype=float).sum()), 1e-12)


class Ridge:
    """Fits the readout from embeddings to colour names, with some of the photographs left out."""

    def __init__(self, points: Rows, colors: Indices, color_count: int) -> None:
        self._points = points
        self._targets = np.eye(color_count, dtype=np.float32)[colors]
        self._mean = points.mean(axis=0, dtype=float)
        self._penalty = _PENALTY * _variance(points)
        self._all_moments = self._moments(np.arange(len(points)))

    def _moments(self, rows: Indices) -> Floats:
        """Give XᵀX beside XᵀY, where X is the centred embeddings with a column of ones, and Y is the targets."""
        features = np.column_stack([self._points[rows] - self._mean, np.ones(len(rows))])
        return np.hstack([features.T @ features, features.T @ self._targets[rows]])

    def fit(self, without: Indices) -> Tensors:
        """Give `weight` and `bias`, whose scores are 0 for the mean embedding."""
        width = self._points.shape[1]
        moments = self._all_moments - self._moments(without)
        products, with_targets = np.hsplit(moments, [width + 1])
        products[range(width), range(width)] += self._penalty
        weight = solve(products, with_targets, assume_a="pos")[:width].T
        return {"weight": weight.astype(np.float32), "bias": (-weight @ self._mean).astype(np.float32)}


class Search:
    """Finds each photograph's k nearest others. `points` and `histograms` are photo × feature, of unit length."""

    def __init__(self, points: Rows, histograms: Rows, ridge: Ridge, k: int) -> None:
        self._points = points
        self._histograms = histograms - histograms.mean(axis=0)
        self._mean = points.mean(axis=0)
        self._ridge = ridge
        self._k = k
        # The length of each source's part at a weight of 1.
        # The readout's part is taken to have a variance of 1, so that the labels cannot leak into the scale.
        self.scales = np.sqrt(_variance(points) / np.array([1, _variance(histograms)]))
        shape = (len(SOURCES), len(WEIGHTS), len(points), k)
        self._distances = np.full(shape, np.inf, np.float32)
        self.neighbours = np.zeros(shape, np.int32)  # source × weight × photo × rank

    def _parts(self, rows: Indices, readout: Tensors) -> list[Rows]:
        """Give the colour part from each of SOURCES."""
        return [readout_part(self._points[rows], readout), self._histograms[rows]]

    def _keep_nearest(self, setting: tuple[int, int], queries: Indices, distances: Rows, photos: Indices) -> None:
        """Merge query × candidate distances and photographs into the best so far, for one source and weight."""
        distances = np.where(photos == queries[:, None], np.inf, distances)  # a query must not find itself
        distances = np.hstack([self._distances[setting][queries], distances])
        photos = np.hstack([self.neighbours[setting][queries], photos])
        best = np.argsort(distances, axis=1, kind="stable")[:, : self._k]
        self._distances[setting][queries] = np.take_along_axis(distances, best, axis=1)
        self.neighbours[setting][queries] = np.take_along_axis(photos, best, axis=1)

    def _look_among(self, queries: Indices, gallery: Indices, readout: Tensors) -> None:
        query_points = self._points[queries] - self._mean
        gallery_points = self._points[gallery] - self._mean
        query_parts = self._parts(queries, readout)
        gallery_parts = self._parts(gallery, readout)
        candidates = min(self._k + 1, len(gallery))  # one more, since a query may find itself
        for source, weight in np.ndindex(len(SOURCES), len(WEIGHTS)):
            if source > 0 and weight == 0:  # with no colour part, this is the first source's search again
                continue
            scale = float(self.scales[source] * np.sqrt(WEIGHTS[weight]))
            query_vectors = np.hstack([query_points, scale * query_parts[source]])
            gallery_vectors = np.hstack([gallery_points, scale * gallery_parts[source]])
            distances, indices = nearest(query_vectors, gallery_vectors, candidates)
            self._keep_nearest((source, weight), queries, distances, gallery[indices])

    def steps(self) -> Iterator[float]:
        """Fill `neighbours`, a pair of folds at a time, and yield the share done."""
        folds = folds_of(len(self._points))
        members = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        pairs = list(combinations_with_replacement(members, 2))
        thread_pools = ThreadpoolController()
        threads = 1 if len(folds) < _LEAST_FOR_THREADS else None
        for done, (one, other) in enumerate(pairs, 1):
            with thread_pools.limit(limits=threads):
                readout = self._ridge.fit(without=np.union1d(one, other))
                self._look_among(one, other, readout)
                if one is not other:
                    self._look_among(other, one, readout)
            yield done / len(pairs)
        self.neighbours[1:, 0] = self.neighbours[0, 0]
