"""Checks that an encoder's embedding of an image depends on that image alone, and takes its fingerprint."""

import pickle
import random
from collections.abc import Callable

import numpy as np
import torch

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.store import fingerprint

_REPEATS = 32  # for a model that draws random numbers, and may use them in only some of its calls
# Another batch size takes other kernels, which round differently. A deep untrained model can magnify that to this gap.
_OTHER_KERNELS = 1e-2
# A chaotic model magnifies it further, but never as far as it magnifies this step in sRGB.
_SMALL_STEP = 1e-4
_PAIR = [6, 1]  # two of the fingerprint's images, which are shown again in other batches

Embed = Callable[..., Floats]  # from indices of the fingerprint's images, and a `step` in sRGB, to folded embeddings


def _random_states(device: torch.device) -> bytes:
    torch_states = [torch.get_rng_state().tolist()]
    if device.type == "cuda":
        torch_states.append(torch.cuda.get_rng_state(device).tolist())
    return pickle.dumps((torch_states, random.getstate(), np.random.get_state()))


def _gap_in_other_batches(embed: Embed, embeddings: Floats) -> float:
    """Measure how far the pair's embeddings move when it is shown between white and black, and alone."""
    between_extremes = embed([fingerprint.WHITE, _PAIR[0], fingerprint.BLACK, _PAIR[1]])[1::2]
    alone = embed(_PAIR)
    expected = embeddings[_PAIR]
    return max(fingerprint.gap(between_extremes, expected), fingerprint.gap(alone, expected))


def _check_repeatable(embed: Embed, repeats: int) -> None:
    first = embed(_PAIR)
    for _ in range(repeats):
        if fingerprint.differs(embed(_PAIR), first):
            raise ProbeError(
                "It gives other embeddings when it is shown the same images again, even in eval mode, so its distances "
                "would be random. Turn off dropout, noise, sampling, augmentation, and any state kept between calls."
            )


def _check_independent_of_batch(embed: Embed, embeddings: Floats, gap_in_other_batches: float) -> None:
    every_image = list(range(fingerprint.IMAGES))
    # The even images keep their positions among new neighbours, so the same kernels round them in the same way.
    new_batch = every_image.copy()
    for index in every_image[1::2]:
        new_batch[index] = fingerprint.BLACK if index % 4 == 1 else fingerprint.WHITE
    among_others = embed(new_batch)
    stepped = embed(every_image, _SMALL_STEP)
    rounding = max(_OTHER_KERNELS, fingerprint.gap(stepped[_PAIR], embeddings[_PAIR]))
    if gap_in_other_batches > rounding or fingerprint.differs(among_others[::2], embeddings[::2]):
        raise ProbeError(
            "Its embedding of an image depends on the other images in the batch, or on their order or number. "
            "Look for batch norm without running statistics, a mean or maximum over the batch, or attention "
            "without batch_first."
        )


def vetted_fingerprint(embedder: Embedder) -> str:
    """Check an embedder in fp32, and give its fingerprint. It embeds 19 images, and more if those look suspect."""
    images = torch.from_numpy(fingerprint.images(embedder.encoder.size))

    def embed(indices: list[int], step: float = 0) -> Floats:
        points = embedder.points(embedder.embed_images(images[indices] + step))
        return fingerprint.fold(points.cpu().numpy())

    states_before = _random_states(embedder.device)
    embeddings = embed(list(range(fingerprint.IMAGES)))
    draws_random_numbers = _random_states(embedder.device) != states_before
    gap = _gap_in_other_batches(embed, embeddings)
    if draws_random_numbers or gap:
        _check_repeatable(embed, _REPEATS if draws_random_numbers else 2)
        _check_independent_of_batch(embed, embeddings, gap)
    return fingerprint.to_text(embeddings)
