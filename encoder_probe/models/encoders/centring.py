"""Centred half precision. Every linear map and convolution but the first becomes

    y = fp32(W·x₀ + b) + half(W·(x − x₀))

where x₀ is that layer's input for the batch's first image. Only the small difference is rounded. The identity holds
for any x₀, so a batch of unlike images costs accuracy and never correctness.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders.flat import core_of, is_whole_along, with_core
from encoder_probe.models.private import ATTENTION, open_attention

_CONVOLUTIONS = (F.conv1d, F.conv2d, F.conv3d)
_PRODUCTS = (torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__)


class Call(NamedTuple):
    """y = W·x + b. The first axis of `weight` runs over the output's channels."""

    function: Callable[..., Tensor]
    x: Tensor
    weight: Tensor
    bias: Tensor | None
    settings: tuple[Any, ...]  # a convolution's stride, padding and so on
    named_settings: dict[str, Any]

    def run(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return self.function(x, weight, bias, *self.settings, **self.named_settings)

    @property
    def free_axes(self) -> int:
        """Count the leading axes of `x` along which the same map is applied at every index."""
        return self.x.ndim - 1 if self.function is F.linear else 1


def _as_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    """Recognise a linear map, a convolution, or a product with a matrix."""
    if function is F.linear or function in _CONVOLUTIONS:
        named = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
        x = named.pop("input")
        weight = named.pop("weight")
        bias = named.pop("bias", None)
        return Call(function, x, weight, bias, args[3:], named)
    if function in _PRODUCTS and len(args) == 2 and not kwargs and getattr(args[1], "ndim", 0) == 2:
        x, matrix = args
        return Call(F.linear, x, matrix.T, None, (), {})
    return None


def _can_be_centred(call: Call) -> bool:
    if call.function is F.linear:
        has_batch = call.weight.ndim == 2 and call.x.ndim >= 2 and is_whole_along(call.x, -1)
    else:
        has_batch = call.x.ndim == call.weight.ndim
    in_fp32 = call.x.dtype == call.weight.dtype == torch.float32 and not torch.is_autocast_enabled(call.x.device.type)
    return has_batch and in_fp32 and call.x.numel() > 0


class Interception(TorchFunctionMode):
    """For one forward pass, offers each fp32 call to `handle`, under a key that is the same in every pass.

    Where `handle` returns None, and for every other operation, the model's own code runs.
    """

    def __init__(self, handle: Callable[[Hashable, Call], Tensor | None]) -> None:
        super().__init__()
        self._handle = handle
        self._seen: Counter[Hashable] = Counter()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is ATTENTION:
            with self:
                return open_attention(*args, **kwargs)
        call = _as_call(function, args, kwargs)
        if call and _can_be_centred(call):
            kind = (call.function, call.weight.shape, call.bias is None, repr((call.settings, call.named_settings)))
            self._seen[kind] += 1
            key = (kind, self._seen[kind])
            result = self._handle(key, call)
            if result is not None:
                return result
        return function(*args, **kwargs)


class BatchLayout(NamedTuple):
    """Where the images lie: `axis` is outer × images × inner, as a model may merge windows, heads or tokens into it."""

    axis: int
    outer: int
    inner: int

    def fits(self, call: Call, images: int) -> bool:
        """Tell whether a call has this layout, which a model whose shapes depend on its data may not keep."""
        return self.axis < call.free_axes and call.x.shape[self.axis] == self.outer * images * self.inner

    def split(self, tensor: Tensor) -> Tensor:
        return tensor.unflatten(self.axis, (self.outer, -1, self.inner))

    def join(self, tensor: Tensor) -> Tensor:
        return tensor.flatten(self.axis, self.axis + 2)

    def first(self, tensor: Tensor) -> Tensor:
        """Select the part that belongs to the first image."""
        return self.join(self.split(tensor).narrow(self.axis + 1, 0, 1))


def _layout(alone: Tensor, paired: Tensor) -> BatchLayout | None:
    """Compare a layer's input for one image with that for a batch of this image and another."""
    for axis, size in enumerate(alone.shape):
        doubled = (*alone.shape[:axis], 2 * size, *alone.shape[axis + 1 :])
        if paired.shape == doubled:
            layouts = [BatchLayout(axis, outer, size // outer) for outer in range(1, size + 1) if size % outer == 0]
            if len(layouts) > 1:
                layouts.sort(key=lambda layout: float(torch.dist(layout.first(paired), alone)))
            return layouts[0]
    return None


def find_layouts(forward: Callable[[Tensor], Tensor], two_inputs: Tensor) -> dict[Hashable, BatchLayout]:
    """Find, in running order, the calls whose input holds the batch along one axis. It runs three images in all."""
    alone: dict[Hashable, Tensor] = {}
    layouts: dict[Hashable, BatchLayout] = {}

    def record(key: Hashable, call: Call) -> None:
        alone[key] = core_of(call.x).clone()

    def compare(key: Hashable, call: Call) -> None:
        if key not in alone:
            return
        layout = _layout(alone.pop(key), core_of(call.x))
        if layout and layout.fits(call, 2):
            layouts[key] = layout

    with Interception(record):
        forward(two_inputs[:1])
    with Interception(compare):
        forward(two_inputs)
    return layouts


def _centred(call: Call, layout: BatchLayout, dtype: torch.dtype) -> Tensor:
    x = core_of(call.x)
    first = layout.first(x)
    difference = torch.empty_like(x, dtype=dtype)
    torch.sub(layout.split(x), layout.split(first), out=layout.split(difference))
    origin = call.run(with_core(call.x, first), call.weight, call.bias)
    change = call.run(with_core(call.x, difference), call.weight.to(dtype), None)
    total = layout.split(core_of(change)) + layout.split(core_of(origin))
    return with_core(change, layout.join(total))


class Centring:
    """A forward pass in one half type. Make and call it inside `computing_in("fp32")`."""

    def __init__(self, forward: Callable[[Tensor], Tensor], two_inputs: Tensor, dtype: torch.dtype) -> None:
        self._forward = forward
        self._dtype = dtype
        self._layouts = find_layouts(forward, two_inputs)
        if not self._layouts:
            raise ProbeError("it runs no fp32 linear map or convolution that can be centred")
        if len(self._layouts) > 1:  # rounding in the first acts like a change of the colour itself
            first_call = next(iter(self._layouts))
            del self._layouts[first_call]

    def __call__(self, inputs: Tensor) -> Tensor:
        def handle(key: Hashable, call: Call) -> Tensor | None:
            layout = self._layouts.get(key)
            if layout and layout.fits(call, len(inputs)):
                return _centred(call, layout, self._dtype)
            return None

        with Interception(handle):
            return self._forward(inputs)
