"""Centred half precision. Every linear map and convolution but the first becomes

    y = fp32(W·x₀ + b) + half(W·(x − x₀))

where x₀ is that layer's input for the batch's first image. Only the small difference is rounded. The identity holds
for any x₀, so a batch of unlike images costs accuracy and never correctness.
"""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.flat import core_of, with_core
from encoder_probe.models.encoders.linear_maps import BatchLayout, Call, Interception, find_layouts


def _centred(call: Call, layout: BatchLayout, dtype: torch.dtype) -> Tensor:
    x = core_of(call.x)
    first, difference = layout.first(x), torch.empty_like(x, dtype=dtype)
    torch.sub(layout.split(x), layout.split(first), out=layout.split(difference))
    origin = call.run(with_core(call.x, first), call.weight, call.bias)
    change = call.run(with_core(call.x, difference), call.weight.to(dtype), None)
    return with_core(change, layout.join(layout.split(core_of(change)) + layout.split(core_of(origin))))


class Centring:
    """A forward pass in one half type. Make and call it inside `computing_in("fp32")`."""

    def __init__(self, forward: Callable[[Tensor], Tensor], two_inputs: Tensor, dtype: torch.dtype) -> None:
        self._forward, self._dtype = forward, dtype
        self._layouts = find_layouts(forward, two_inputs)
        if not self._layouts:
            raise ProbeError("it runs no fp32 linear map or convolution that can be centred")
        if len(self._layouts) > 1:  # rounding in the first acts like a change of the colour itself
            del self._layouts[next(iter(self._layouts))]

    def __call__(self, inputs: Tensor) -> Tensor:
        def handle(key: Hashable, call: Call) -> Tensor | None:
            layout = self._layouts.get(key)
            return _centred(call, layout, self._dtype) if layout and layout.fits(call, len(inputs)) else None

        with Interception(handle):
            return self._forward(inputs)
