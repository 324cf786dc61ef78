"""Identifies a user's experiment by running it on a fixed linear encoder, for its first few hundred images."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoder_probe.color.spaces import Floats
from encoder_probe.hashing import sha256
from encoder_probe.models.encoders.base import Encoder, Normalisation
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stage_settings.encoder import EncoderSettings
from encoder_probe.store import fingerprint
from encoder_probe.store.results import Arrays

_IMAGES = 512
_SIZE = (224, 224)


def _hash_of(arrays: list[Any]) -> str:
    return fingerprint.rounded_hash(np.concatenate([[1], *arrays]))


def _hash_of_measurements(arrays: Arrays) -> str:
    """Scale each array of numbers to about 1, by a power of two so that a change of its scale still shows."""
    exponents = []
    scaled = []
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        if array.dtype.kind not in "biuf":
            continue
        finite = np.nan_to_num(array.astype(float), posinf=0, neginf=0)
        _, exponent = np.frexp(1.1 * np.abs(finite).max(initial=0))
        exponents.append(exponent)
        scaled.append(np.ldexp(finite, -exponent).ravel())
    return _hash_of([exponents, *scaled])


def trial_run(
    measure: Callable[[Embedder, Any, Arrays], Iterator[float]], settings: EncoderSettings
) -> tuple[str, Arrays | None]:
    """Return a hash of what the experiment drew and measured, and its arrays if it came to its end."""
    batches: list[Floats] = []  # the images that it drew, each folded into a short vector

    def embed(_: nn.Module, images: Tensor) -> Tensor:
        folded = fingerprint.fold(images.flatten(1).double().numpy())
        batches.append(folded / np.sqrt(images[0].numel() / 32))
        return torch.from_numpy(1 + batches[-1])

    encoder = Encoder(nn.Identity(), Normalisation.of(_SIZE), "trial", embed, flat_maps=False)
    embedder = Embedder(encoder, torch.device("cpu"), "fp32", 16)
    arrays: Arrays = {}
    has_ended = True
    for _ in measure(embedder, settings, arrays):
        if sum(map(len, batches)) >= _IMAGES:
            has_ended = False
            break
    hashes = [_hash_of([batch.ravel() for batch in batches]), _hash_of_measurements(arrays)]
    digest = sha256(repr(hashes))[:16]
    return digest, arrays if has_ended else None
