"""Which of a model's tensors reach its embedding. A head may even be run, and still not be among them."""

from collections import defaultdict
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from encoder_probe.models.caller import uncompiled
from encoder_probe.models.devices import computing_in
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.module_state import set_mode


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


class _Flow(TorchDispatchMode):
    """Follows values from memory to memory, so views and in-place operations need no care. A source is one bit."""

    def __init__(self, sources: list[Tensor]) -> None:
        super().__init__()
        self.reaching: dict[int, int] = defaultdict(int)
        self.touched = self.read_by_python = 0
        for place, tensor in enumerate(sources):
            self.reaching[_memory(tensor)] |= 1 << place

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output, bits = func(*args, **(kwargs or {})), 0
        for each in tree_leaves((args, kwargs)):
            bits |= self.reaching[_memory(each)] if isinstance(each, Tensor) else 0
        written = [each for each in tree_leaves(output) if isinstance(each, Tensor)]
        self.reaching.update(dict.fromkeys(map(_memory, written), bits))
        self.touched |= bits
        self.read_by_python |= 0 if written else bits
        return output


def used_tensors(encoder: Encoder) -> list[Tensor]:
    """Parameters and buffers, from one pass of a grey image."""
    own = list(chain(set_mode(encoder.model, training=False).parameters(), encoder.model.buffers()))
    if not own:
        return []
    image = torch.full((1, 3, *encoder.size), 0.5, device=encoder.normalise.offset.device)
    pixels = encoder.normalise(image).to(own[0].device)
    with computing_in("fp32", pixels.device), uncompiled(), _Flow([*own, pixels]) as flow:
        output = encoder.readout_fn(encoder.model, pixels)
    bits = flow.reaching[_memory(output)] | flow.read_by_python if isinstance(output, Tensor) else 0
    if not bits >> len(own):  # the image's own trail was lost, as in a detour through numpy
        bits = flow.touched
    return [tensor for place, tensor in enumerate(own) if bits >> place & 1]


def used_parameters(encoder: Encoder) -> int:
    return sum(each.numel() for each in used_tensors(encoder) if isinstance(each, torch.nn.Parameter))
