"""What one pass of a model uses: the tensors that reach its embedding, its multiply-adds, and any jump.

A head that runs, but whose output is dropped, is not among those tensors.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from encoder_probe.errors import ProbeError
from encoder_probe.models.caller import set_mode, uncompiled
from encoder_probe.models.devices import computing_in
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.continuity import traced
from encoder_probe.models.private import DispatchMode, memory_of, tensors_in

_FUSED = ("_native_multi_head_attention", "_transformer_encoder_layer_fwd", "mkldnn_rnn_layer", "_cudnn_rnn")


class Usage(NamedTuple):
    tensors: list[Tensor]  # parameters and buffers
    multiply_adds: int  # of the operations that run in torch
    jump: str  # what can make the embedding jump with the image, if anything

    @property
    def parameters(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors if isinstance(tensor, torch.nn.Parameter))


def multiply_adds(operation: str, args: Any, output: Any) -> int:
    """Count the multiply-adds of a convolution, a matrix product, attention or a fused layer. Others count as 0."""
    if operation in ("convolution", "_convolution"):
        return int(output.numel() * args[1][0].numel())
    if operation in ("mm", "addmm", "bmm", "baddbmm"):
        return int(output.numel() * args[-1].shape[-2])
    if "scaled_dot_product" in operation:
        return int(2 * args[0].numel() * args[1].shape[-2])
    if operation in _FUSED:
        weights = args[1:3] if operation == "mkldnn_rnn_layer" else args[1:]  # its states are matrices too
        per_token = sum(tensor.numel() for tensor in tensors_in(weights) if tensor.ndim == 2)
        tokens = args[0].shape[:-1].numel()
        return int(tokens * per_token)
    return 0


class _Flow(DispatchMode):
    """Tracks which of the source tensors each value was computed from, as a mask with one bit for each source.

    A mask belongs to a tensor's storage, so views and in-place operations need no special care.
    """

    def __init__(self, sources: list[Tensor]) -> None:
        super().__init__()
        self._masks = WeakIdKeyDictionary()
        self.touched = 0  # the sources that any operation read
        self.read_by_python = 0  # the sources of values that left torch as Python numbers
        self.multiply_adds = 0
        for index, tensor in enumerate(sources):
            self._masks[memory_of(tensor)] = self.sources_of(tensor) | (1 << index)

    def sources_of(self, tensor: Tensor) -> int:
        return self._masks.get(memory_of(tensor), 0)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        mask = 0
        for tensor in tensors_in((args, kwargs)):
            mask |= self.sources_of(tensor)
        written = tensors_in(output)
        for tensor in written:
            self._masks[memory_of(tensor)] = mask
        if not written:
            self.read_by_python |= mask
        self.touched |= mask
        self.multiply_adds += multiply_adds(func.__name__.partition(".")[0], args, output)
        return output


def _tensors_of(model: torch.nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


def usage(encoder: Encoder) -> Usage:
    """Follow one pass of a grey image, and of a word if it has a text tower."""
    set_mode(encoder.model, training=False)
    tensors = _tensors_of(encoder.model)
    image = torch.full((1, 3, *encoder.size), 0.5, device=encoder.normalise.offset.device)
    device = tensors[0].device if tensors else image.device
    pixels = encoder.normalise(image).to(device)
    tokens = encoder.text.tokens(["grey"], device) if encoder.text else {}
    with computing_in("fp32", device), uncompiled(), _Flow([*tensors, pixels]) as flow:
        output, jump = traced(partial(encoder.readout_fn, encoder.model), pixels)
        if encoder.text:
            words = encoder.text.forward(encoder.model, tokens)
            if words.shape != output.shape:
                widths = f"{words.shape[-1]} numbers for a prompt and {output.shape[-1]} for an image"
                raise ProbeError(f"It gives {widths}. Both must be in one space.")
            output = output + words

    mask = 0
    if isinstance(output, Tensor):
        mask = flow.sources_of(output) | flow.read_by_python
    image_bit = 1 << len(tensors)
    if not mask & image_bit:  # the trail was lost, as in a detour through numpy, so count everything that was read
        mask = flow.touched
    used = [tensor for index, tensor in enumerate(tensors) if mask & (1 << index)]
    return Usage(used, flow.multiply_adds, jump)


def used_tensors(encoder: Encoder) -> list[Tensor]:
    if not _tensors_of(encoder.model):
        return []
    return usage(encoder).tensors
