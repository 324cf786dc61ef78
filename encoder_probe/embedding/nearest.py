"""Exhaustive nearest neighbours through faiss, which never holds the whole matrix of lengths."""

import sys

import numpy as np
import torch
from numpy.typing import NDArray

Points = NDArray[np.float32]


def nearest(queries: Points, gallery: Points, count: int, *, on_gpu: bool = False) -> tuple[Points, NDArray[np.int64]]:
    """Give query × count squared lengths and places in the gallery, nearest first. Centre the points beforehand."""
    if sys.platform == "darwin":  # faiss and torch each bring an OpenMP there, and the two crash one process
        blocks = torch.from_numpy(queries).split(1024)
        best = [torch.cdist(block, torch.from_numpy(gallery)).topk(count, largest=False) for block in blocks]
        lengths, places = (torch.cat(each).numpy() for each in zip(*best, strict=True))
        return lengths**2, places
    import faiss

    index: faiss.Index = faiss.IndexFlatL2(gallery.shape[1])
    if on_gpu and hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus():
        index = faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, index)
    index.add(gallery)
    return index.search(queries, count)
