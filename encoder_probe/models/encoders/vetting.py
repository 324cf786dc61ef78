"""Checks that an encoder's embedding of an image depends on that image alone, and takes its fingerprint."""

import pickle
import random

import numpy as np
import torch

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.store import fingerprint

_REPEATS = 32  # for a model that draws random numbers, and may use them in only some of its calls
# Another batch size takes other kernels. A deep untrained model can magnify their rounding up to this gap,
_OTHER_KERNELS = 1e-2
# and a chaotic one further, but not as far as it does this step in sRGB.
_SMALL_STEP = 1e-4


def _random_states(device: torch.device) -> bytes:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    of_torch = [state.tolist() for state in (torch.get_rng_state(), *on_gpu)]
    return pickle.dumps((of_torch, random.getstate(), np.random.get_state()))


def vetted_fingerprint(embedder: Embedder) -> str:
    """Check an embedder in fp32, and give its fingerprint. It takes 19 passes, unless they give cause for more."""
    images = torch.from_numpy(fingerprint.images(embedder.encoder.size))
    every = list(range(fingerprint.IMAGES))
    black = fingerprint.BLACK
    white = fingerprint.WHITE

    def folded(rows: list[int], step: float = 0) -> Floats:
        return fingerprint.fold(embedder.points(embedder.embed_images(images[rows] + step)).cpu().numpy())

    def is_random(rows: list[int], repeats: int) -> bool:
        once = folded(rows)
        return any(fingerprint.differs(folded(rows), once) for _ in range(repeats))

    before = _random_states(embedder.device)
    first = folded(every)
    draws = _random_states(embedder.device) != before
    beside_extremes = fingerprint.gap(folded([white, 6, black, 1])[1::2], first[[6, 1]])
    regrouped = max(beside_extremes, fingerprint.gap(folded([6, 1]), first[[6, 1]]))
    if draws or regrouped:
        if is_random([6, 1], _REPEATS if draws else 2):
            raise ProbeError(
                "It gives other embeddings when it is shown the same images again, even in eval mode, so its distances "
                "would be random. Turn off dropout, noise, sampling, augmentation, and any state kept between calls."
            )
        # Every other image keeps its place among new neighbours, so the same kernels round it in the same way.
        beside_others = folded([(row, black, row, white)[row % 4] for row in every])
        rounding = max(_OTHER_KERNELS, fingerprint.gap(folded(every, _SMALL_STEP)[[6, 1]], first[[6, 1]]))
        if regrouped > rounding or fingerprint.differs(beside_others[::2], first[::2]):
            raise ProbeError(
                "Its embedding of an image depends on the other images in the batch, or on their order or number. "
                "Look for batch norm without running statistics, a mean or maximum over the batch, or attention "
                "without batch_first."
            )
    return fingerprint.to_text(first)
