"""Nearest neighbours on a lattice over the sRGB cube: the encoder's, through faiss, and those by ΔE00."""

import sys
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, srgb_to_lab

# faiss compares in fp32 through dot products, which can misorder close neighbours; so ask it for more.
_CANDIDATES_PER_NEIGHBOUR, _MIN_CANDIDATES = 4, 64


def lattice(steps: int) -> NDArray[np.float32]:
    """steps³ × 3 sRGB in [0, 1], blue fastest."""
    return (np.indices((steps,) * 3).reshape(3, -1).T / (steps - 1)).astype(np.float32, order="C")


def _candidates(points: NDArray[np.float32], count: int, *, on_gpu: bool) -> NDArray[np.int64]:
    if sys.platform == "darwin":  # faiss and torch each bring an OpenMP there, and the two crash one process
        import torch

        table = torch.from_numpy(points)
        return torch.cat([torch.cdist(rows, table).topk(count, largest=False)[1] for rows in table.split(1024)]).numpy()
    import faiss

    index: faiss.Index = faiss.IndexFlatL2(points.shape[1])
    if on_gpu and hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus():
        index = faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, index)
    index.add(points)
    return np.asarray(index.search(points, count)[1])


def nearest_by_embedding(points: Floats, count: int, *, on_gpu: bool) -> tuple[NDArray[np.int32], Floats]:
    """Each point's `count` nearest others, nearest first, and their float64 lengths."""
    centred = (points - points.mean(axis=0)).astype(np.float32)  # which spares the dot products a large common part
    wanted = min(len(points), max(_MIN_CANDIDATES, _CANDIDATES_PER_NEIGHBOUR * count))
    candidates = _candidates(centred, wanted, on_gpu=on_gpu)
    neighbours, lengths = np.empty((len(points), count), dtype=np.int32), np.empty((len(points), count))
    for row, found in enumerate(candidates):
        others = np.sort(found[found != row])
        precise = np.linalg.norm(points[others] - points[row], axis=1)
        best = np.argsort(precise, kind="stable")[:count]
        neighbours[row], lengths[row] = others[best], precise[best]
    return neighbours, lengths


@lru_cache(maxsize=1)
def formula_radius(steps: int, count: int) -> Floats:
    """For each lattice colour, the ΔE00 of its `count`-th nearest other."""
    lab = srgb_to_lab(lattice(steps))
    reach = np.empty(len(lab))
    for row, color in enumerate(lab):
        # Those nearest in CIELAB bound the reach, and ΔE00 is at least |ΔL*| / 1.75, so few others need a look.
        near = np.argpartition(((lab - color) ** 2).sum(axis=1), count)[: count + 1]
        possible = np.abs(lab[:, 0] - color[0]) <= 1.75 * ciede2000(color, lab[near]).max()
        reach[row] = np.partition(ciede2000(color, lab[possible]), count)[count]
    return reach
