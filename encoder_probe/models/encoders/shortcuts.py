"""Faster ways to run an encoder. Each is tried on the model at hand, and kept only if it gives the same embeddings."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from encoder_probe.models.devices import computing_in, timed
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.stimuli.scenes import Scene

Forward = Callable[[Tensor], Tensor]  # N×3 sRGB to N×D

# Relative to an embedding's length. Summing in another order moves it by some 1e-6, and a cut lies near 1e-2.
ROUNDING = 2e-5
# Compiling is taken to cost up to two minutes and to save a fifth.
COMPILE_ABOVE_SECONDS = 600.0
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


def _timed(forward: Forward, colors: Tensor, precision: str) -> tuple[Tensor, float]:
    """The second of two calls, since the first warms up or compiles."""
    with computing_in(precision, colors.device):
        forward(colors)
        return timed(lambda: forward(colors).clone(), colors.device)


def compiled_if_it_pays(encoder: Encoder, scene: Scene, colors: Tensor, precision: str, batches: float) -> Forward:
    """A compiled graph if `batches` like `colors` would repay it, and it proves faster and no less accurate."""
    forward = partial(encoder.embed_colors, scene=scene)
    with suppress(Exception):  # no compiler, no memory to spare, or a model that cannot be traced
        eager, eager_seconds = _timed(forward, colors, precision)
        if eager_seconds * batches > COMPILE_ABOVE_SECONDS:
            torch.compiler.reset()  # earlier models of this process count toward the limit on recompiling
            graph = torch.compile(partial(replace(encoder, flat_maps=False).embed_colors, scene=scene), dynamic=False)
            embeddings, seconds = _timed(graph, colors, precision)
            with computing_in("fp32", colors.device):
                true = forward(colors)
            if seconds < eager_seconds and relative_error(embeddings, true) <= max(
                relative_error(eager, true), ROUNDING
            ):
                return graph
    return forward
