"""What one pass of a model uses: the tensors that reach its embedding, its multiply-adds, and any jump.

A head may even be run, and still not be among those tensors.
"""

from functools import partial
from itertools import chain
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
    multiply_adds: int  # of those in torch
    jump: str  # what can make the embedding jump with the image, if anything

    @property
    def parameters(self) -> int:
        return sum(each.numel() for each in self.tensors if isinstance(each, torch.nn.Parameter))


def multiply_adds(operation: str, args: Any, output: Any) -> int:
    """Count those of convolutions, matrix products and attention."""
    if operation in ("convolution", "_convolution"):
        return int(output.numel() * args[1][0].numel())
    if operation in ("mm", "addmm", "bmm", "baddbmm"):
        return int(output.numel() * args[-1].shape[-2])
    if "scaled_dot_product" in operation:
        return int(2 * args[0].numel() * args[1].shape[-2])
    if operation in _FUSED:
        weights = args[1:3] if operation == "mkldnn_rnn_layer" else args[1:]  # its states are matrices too
        matrices = (each for each in tensors_in(weights) if each.ndim == 2)
        return int(args[0].shape[:-1].numel() * sum(map(Tensor.numel, matrices)))
    return 0


class _Flow(DispatchMode):
    """Follows values from memory to memory, so views and in-place operations need no care. A source is one bit."""

    def __init__(self, sources: list[Tensor]) -> None:
        super().__init__()
        self._reaching = WeakIdKeyDictionary()
        self.touched = self.read_by_python = self.multiply_adds = 0
        for place, tensor in enumerate(sources):
            self._reaching[memory_of(tensor)] = self.reaching(tensor) | 1 << place

    def reaching(self, tensor: Tensor) -> int:
        return self._reaching.get(memory_of(tensor), 0)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        bits = 0
        for each in tensors_in((args, kwargs)):
            bits |= self.reaching(each)
        written = tensors_in(output)
        for each in written:
            self._reaching[memory_of(each)] = bits
        self.multiply_adds += multiply_adds(func.__name__.partition(".")[0], args, output)
        self.touched |= bits
        self.read_by_python |= 0 if written else bits
        return output


def usage(encoder: Encoder) -> Usage:
    """Follow one pass of a grey image, and of a word if it has a text tower."""
    own = list(chain(set_mode(encoder.model, training=False).parameters(), encoder.model.buffers()))
    image = torch.full((1, 3, *encoder.size), 0.5, device=encoder.normalise.offset.device)
    pixels = encoder.normalise(image).to([*own, image][0].device)
    tokens = encoder.text.tokens(["grey"], pixels.device) if encoder.text else {}
    with computing_in("fp32", pixels.device), uncompiled(), _Flow([*own, pixels]) as flow:
        output, jump = traced(partial(encoder.readout_fn, encoder.model), pixels)
        if encoder.text:
            words = encoder.text.forward(encoder.model, tokens)
            if words.shape != output.shape:
                widths = f"{words.shape[-1]} numbers for a prompt and {output.shape[-1]} for an image"
                raise ProbeError(f"It gives {widths}. Both must be in one space.")
            output = output + words
    bits = flow.reaching(output) | flow.read_by_python if isinstance(output, Tensor) else 0
    is_lost = not bits >> len(own)  # the image's own trail, as in a detour through numpy
    bits = flow.touched if is_lost else bits
    return Usage([each for place, each in enumerate(own) if bits >> place & 1], flow.multiply_adds, jump)


def used_tensors(encoder: Encoder) -> list[Tensor]:
    has_any = any(True for _ in chain(encoder.model.parameters(), encoder.model.buffers()))
    return usage(encoder).tensors if has_any else []
