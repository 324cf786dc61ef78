"""Embeds the lattice, and finds each colour's neighbours through faiss."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats, lattice
from encoder_probe.embedding.nearest import nearest
from encoder_probe.experiments.confusions import ConfusionSettings
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.store.results import Arrays

# faiss compares in fp32 through dot products, which can misorder close neighbours; so ask it for more.
_CANDIDATES_PER_NEIGHBOUR = 4
_MIN_CANDIDATES = 64


def nearest_by_embedding(points: Floats, count: int, *, on_gpu: bool) -> tuple[NDArray[np.int32], Floats]:
    """Find each point's `count` nearest others, nearest first, and their float64 lengths."""
    centred = (points - points.mean(axis=0)).astype(np.float32)  # a large common part would cost precision
    wanted = max(_MIN_CANDIDATES, _CANDIDATES_PER_NEIGHBOUR * count)
    _, candidates_by_row = nearest(centred, centred, min(len(points), wanted), on_gpu=on_gpu)
    neighbours = np.empty((len(points), count), dtype=np.int32)
    lengths = np.empty((len(points), count))
    for row, candidates in enumerate(candidates_by_row):
        others = np.sort(candidates[candidates != row])
        precise = np.linalg.norm(points[others] - points[row], axis=1)
        best = np.argsort(precise, kind="stable")[:count]
        neighbours[row] = others[best]
        lengths[row] = precise[best]
    return neighbours, lengths


def measure(embedder: Embedder, settings: ConfusionSettings, arrays: Arrays) -> Iterator[float]:
    colors = lattice(settings.confusions.steps)
    embeddings = arrays["embeddings"] = list(arrays.get("embeddings", ()))
    while len(embeddings) < len(colors):
        done = len(embeddings)
        embeddings.extend(embedder.embed_finite(colors[done : done + embedder.step]))
        yield len(embeddings) / len(colors)
    points = embedder.points(torch.from_numpy(np.array(embeddings))).numpy()
    neighbour, length = nearest_by_embedding(points, settings.confusions.neighbours, on_gpu=embedder.on_gpu)
    arrays.clear()
    arrays |= {"neighbour": neighbour, "length": length}
