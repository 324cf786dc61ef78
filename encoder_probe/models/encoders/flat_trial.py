"""Tries flat maps on the model at hand. They are kept only if they give the same embeddings."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from encoder_probe.models.devices import computing_in
from encoder_probe.models.encoders.base import Encoder

# Relative to an embedding's length. Summing in another order moves it by some 1e-6, and a cut lies near 1e-2.
ROUNDING = 2e-5
_TRIAL_COLORS = ((0.8, 0.3, 0.2), (0.2, 0.45, 0.7))


def relative_error(embeddings: Tensor, expected: Tensor) -> float:
    """The largest difference of a row from `expected`, relative to its length. NaN if either is not finite."""
    return float(((embeddings.double() - expected.double()).norm(dim=1) / expected.double().norm(dim=1)).max())


def _set_memory_format(model: nn.Module, layout: torch.memory_format) -> None:
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=layout)


def try_flat_maps(encoder: Encoder, device: torch.device) -> bool:
    """Whether the model gives the same for FlatMaps. If so, its convolutions are left channels-last, as those are."""
    colors, agrees = torch.tensor(_TRIAL_COLORS, device=device), False
    # A fault that is the model's own comes again in the run itself.
    with computing_in("fp32", device), suppress(Exception):
        plain = replace(encoder, flat_maps=False).embed_colors(colors).clone()
        _set_memory_format(encoder.model, torch.channels_last)
        agrees = relative_error(replace(encoder, flat_maps=True).embed_colors(colors), plain) <= ROUNDING
    if not agrees:
        _set_memory_format(encoder.model, torch.contiguous_format)
    return agrees
