"""Exhaustive nearest neighbours through faiss, which never holds the whole matrix of distances."""

import sys

import numpy as np
import torch
from numpy.typing import NDArray

Points = NDArray[np.float32]


def _nearest_with_torch(queries: Points, gallery: Points, count: int) -> tuple[Points, NDArray[np.int64]]:
    distances = []
    indices = []
    for block in torch.from_numpy(queries).split(1024):
        best = torch.cdist(block, torch.from_numpy(gallery)).topk(count, largest=False)
        distances.append(best.values)
        indices.append(best.indices)
    return torch.cat(distances).numpy() ** 2, torch.cat(indices).numpy()


def nearest(queries: Points, gallery: Points, count: int, *, on_gpu: bool = False) -> tuple[Points, NDArray[np.int64]]:
    """Give query × count squared distances and indices into the gallery, nearest first. Centre the points first."""
    if sys.platform == "darwin":  # there faiss and torch each bring their own OpenMP, and the two together crash
        return _nearest_with_torch(queries, gallery, count)
    import faiss

    index: faiss.Index = faiss.IndexFlatL2(gallery.shape[1])
    if on_gpu and hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus():
        index = faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, index)
    index.add(gallery)
    return index.search(queries, count)
