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
_CANDIDATES_PER_NEIGHBOUR, _MIN_CANDIDATES = 4, 64


def nearest_by_embedding(points: Floats, count: int, *, on_gpu: bool) -> tuple[NDArray[np.int32], Floats]:
    """Find each point's `count` nearest others, nearest first, and their float64 lengths."""
    centred = (points - points.mean(axis=0)).astype(np.float32)  # which spares the dot products a large common part
    wanted = min(len(points), max(_MIN_CANDIDATES, _CANDIDATES_PER_NEIGHBOUR * count))
    _, candidates = nearest(centred, centred, wanted, on_gpu=on_gpu)
    neighbours = np.empty((len(points), count), dtype=np.int32)
    lengths = np.empty((len(points), count))
    for row, found in enumerate(candidates):
        others = np.sort(found[found != row])
        precise = np.linalg.norm(points[others] - points[row], axis=1)
        best = np.argsort(precise, kind="stable")[:count]
        neighbours[row], lengths[row] = others[best], precise[best]
    return neighbours, lengths


def measure(embedder: Embedder, settings: ConfusionSettings, arrays: Arrays) -> Iterator[float]:
    colors = lattice(settings.confusions.steps)
    embeddings = arrays["embeddings"] = list(arrays.get("embeddings", ()))
    while len(embeddings) < len(colors):
        embeddings.extend(embedder.embed_finite(colors[len(embeddings) :][: embedder.step]))
        yield len(embeddings) / len(colors)
    points = embedder.points(torch.from_numpy(np.array(embeddings))).numpy()
    neighbour, length = nearest_by_embedding(points, settings.confusions.neighbours, on_gpu=embedder.on_gpu)
    arrays.clear()
    arrays |= {"neighbour": neighbour, "length": length}
