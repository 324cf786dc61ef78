"""A module from torch.export may take only the image size and the batch size that it was exported with."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.module_state import is_exported
from encoder_probe.models.options import EXPORTED_READOUT


def _fixed_shape(module: Any) -> list[int | None]:
    """Read the shape of its first input, with None for an axis that is free."""
    example = next(iter(module.graph.find_nodes(op="placeholder"))).meta["val"]
    return [side if isinstance(side, int) else None for side in example.shape]


def _in_batches_of(size: int, forward: Callable[[nn.Module, Tensor], Tensor]) -> Callable[[nn.Module, Tensor], Tensor]:
    def run(model: nn.Module, images: Tensor) -> Tensor:
        padded = torch.cat([images, images[-1:].expand(-len(images) % size, *images.shape[1:])])
        return torch.cat([forward(model, batch) for batch in padded.split(size)])[: len(images)]

    return run


def fitted(encoder: Encoder, input_size: int | None) -> Encoder:
    """Fit the user's own encoder to its exported part, if it has one."""
    if (part := next(filter(is_exported, encoder.model.modules()), None)) is None:
        return encoder
    batch, *_, height, width = [*_fixed_shape(part), None, None][:4]
    if part is encoder.model and height and width:
        if input_size not in (None, max(height, width)):
            raise ProbeError(f"It was exported for images of {height}×{width} px. Leave out input_size.")
        encoder = replace(encoder, readout=EXPORTED_READOUT).at_size((height, width))
    forward = _in_batches_of(batch, encoder.readout_fn) if batch else encoder.readout_fn
    return replace(encoder, readout_fn=forward, last_layer=forward)
