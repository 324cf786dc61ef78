"""Embeds the images, their grey copies, and a few of them under every fault. So any row can serve as a control."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import NonFinite, is_out_of_memory
from encoder_probe.experiments.compare import CompareSettings, with_faults
from encoder_probe.experiments.compare.faults import VARIANTS, Images, changed, grey
from encoder_probe.experiments.compare.images import shown
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.store.results import Arrays

_WIDTH = 256  # of a folded embedding
_FOLDING_KEY = 9  # of the random stream
_EXAMPLES = 6
_EXAMPLE_SIZE = (72, 72)


def _folded(points: Floats) -> Floats:
    """Add N×D into N×256 with random signs, which keeps the lengths between many images to about 1%."""
    width = points.shape[1]
    signs = np.where(uniform(stream(0, _FOLDING_KEY), width) < 0.5, -1.0, 1.0)
    features = np.arange(width)
    folding = sparse.csr_array((signs, (features, features % _WIDTH)), shape=(width, _WIDTH))
    return points @ folding


def _points(embedder: Embedder, images: Images) -> Floats:
    """Embed images as N×D points. A colour space is given the colour in the middle of each image."""
    if embedder.encoder.takes_colors_only:
        middles = images[:, :, images.shape[2] // 2, images.shape[3] // 2]
        embeddings = torch.from_numpy(embedder.embed_finite(middles.clip(0, 1)))
    else:
        embeddings = embedder.embed_images(torch.from_numpy(images)).cpu()
    return embedder.points(embeddings).numpy()


def _points_under_fault(embedder: Embedder, images: Images) -> Floats:
    """Embed faulty images, which may leave [0, 1]. Clip them only if the model fails on that, as a server may."""
    if images.min() < 0 or images.max() > 1:
        try:
            points = _points(embedder, images)
            if np.isfinite(points).all():
                return points
        except Exception as error:
            if is_out_of_memory(error):
                raise
    return _points(embedder, images.clip(0, 1))


def _measure_without_faults(embedder: Embedder, images: Images) -> Arrays:
    points = _points(embedder, images)
    grey_points = _points(embedder, grey(images).clip(0, 1))
    if not np.isfinite([points, grey_points]).all():
        raise NonFinite
    return {
        "grey_length": np.linalg.norm(points - grey_points, axis=1),
        "between_length": squareform(pdist(points)).sum(axis=1) / (len(points) - 1),
        "width": points.shape[1],
        "point": [_folded(points[with_faults(len(points))])],
    }


def _examples(images: Images) -> NDArray[np.uint8]:
    """Shrink the first few images, to N×H×W×3 sRGB in 8 bits."""
    small = torch.nn.functional.interpolate(torch.from_numpy(images[:_EXAMPLES]), _EXAMPLE_SIZE, mode="area")
    return (255 * small).round().byte().permute(0, 2, 3, 1).numpy()


def measure(embedder: Embedder, settings: CompareSettings, arrays: Arrays) -> Iterator[float]:
    encoder = embedder.encoder
    images = shown(settings, _EXAMPLE_SIZE if encoder.takes_colors_only else encoder.size)
    chosen = with_faults(len(images))
    if not arrays:
        arrays |= _measure_without_faults(embedder, images)
    points = arrays["point"] = list(arrays["point"])
    for family, amount in VARIANTS[len(points) :]:
        passes_left = len(chosen) * (len(VARIANTS) - len(points))
        yield 1 - passes_left / settings.passes()
        faulty = changed(images[chosen], family, amount)
        points.append(_folded(_points_under_fault(embedder, faulty)))
    arrays["sent"] = _examples(images[chosen])
    arrays["point"] = np.array(points, np.float32)
