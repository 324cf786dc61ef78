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

Places = NDArray[np.intp]

_MOST_FOLDS = 10
_LEAST_FOR_THREADS = 5000  # photographs; on fewer, the libraries' thread pools only wait for each other
_PENALTY = 0.5  # of the ridge, as a share of the embeddings' total variance


def folds_of(count: int) -> Places:
    return np.arange(count) % min(_MOST_FOLDS, count // 2)


def _variance(rows: Rows) -> float:
    return max(float(rows.var(axis=0, dtype=float).sum()), 1e-12)


class Ridge:
    """Fits the readout from embeddings to colour names, with some of the photographs left out."""

    def __init__(self, points: Rows, colors: Places, names: int) -> None:
        self._points = points
        self._targets = np.eye(names, dtype=np.float32)[colors]
        self._middle = points.mean(axis=0, dtype=float)
        self._penalty = _PENALTY * _variance(points)
        self._of_all = self._moments(np.arange(len(points)))

    def _moments(self, rows: Places) -> Floats:
        """Give the products of the features and a constant with themselves, and with the targets."""
        features = np.column_stack([self._points[rows] - self._middle, np.ones(len(rows))])
        return np.hstack([features.T @ features, features.T @ self._targets[rows]])

    def fit(self, without: Places) -> Tensors:
        """Give `weight` and `bias`, whose scores are 0 for the mean embedding."""
        width = self._points.shape[1]
        products, with_targets = np.hsplit(self._of_all - self._moments(without), [width + 1])
        products[range(width), range(width)] += self._penalty
        weight = solve(products, with_targets, assume_a="pos")[:width].T
        return {"weight": weight.astype(np.float32), "bias": (-weight @ self._middle).astype(np.float32)}


class Search:
    """`points` and `histograms` are photo × feature, of unit length."""

    def __init__(self, points: Rows, histograms: Rows, ridge: Ridge, k: int) -> None:
        self._points = points
        self._histograms = histograms - histograms.mean(axis=0)
        self._middle = points.mean(axis=0)
        self._ridge = ridge
        self._k = k
        # At a weight of 1. A readout's part is taken to vary by 1, so that no label reaches the scale.
        self.scales = np.sqrt(_variance(points) / np.array([1, _variance(histograms)]))
        shape = (len(SOURCES), len(WEIGHTS), len(points), k)
        self._lengths = np.full(shape, np.inf, np.float32)
        self.neighbours = np.zeros(shape, np.int32)  # source × weight × photo × rank

    def _parts(self, rows: Places, readout: Tensors) -> list[Rows]:
        return [readout_part(self._points[rows], readout), self._histograms[rows]]

    def _keep_nearest(self, setting: tuple[int, int], queries: Places, lengths: Rows, photos: Places) -> None:
        """Merge query × candidate lengths and photographs into the best so far."""
        lengths = np.where(photos == queries[:, None], np.inf, lengths)  # a query must not find itself
        lengths = np.hstack([self._lengths[setting][queries], lengths])
        photos = np.hstack([self.neighbours[setting][queries], photos])
        best = np.argsort(lengths, axis=1, kind="stable")[:, : self._k]
        self._lengths[setting][queries] = np.take_along_axis(lengths, best, axis=1)
        self.neighbours[setting][queries] = np.take_along_axis(photos, best, axis=1)

    def _look_among(self, queries: Places, gallery: Places, readout: Tensors) -> None:
        embeddings = [self._points[rows] - self._middle for rows in (queries, gallery)]
        parts = [self._parts(rows, readout) for rows in (queries, gallery)]
        for source, weight in np.ndindex(len(SOURCES), len(WEIGHTS)):
            if source and not weight:  # the same search as the first source's
                continue
            scale = float(self.scales[source] * np.sqrt(WEIGHTS[weight]))
            vectors = [np.hstack([rows, scale * part[source]]) for rows, part in zip(embeddings, parts, strict=True)]
            lengths, places = nearest(vectors[0], vectors[1], min(self._k + 1, len(gallery)))
            self._keep_nearest((source, weight), queries, lengths, gallery[places])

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
