"""Finds the linear maps and convolutions that a model runs, and where the batch lies in each one's input."""

from collections import Counter
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from encoder_probe.models.encoders.flat import FlatMap

_CONVOLUTIONS = (F.conv1d, F.conv2d, F.conv3d)
_PRODUCTS = (torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__)
# nn.MultiheadAttention hands its whole computation to a mode as one call. This copy does not, so its projections
# are seen. torch.overrides.redispatch_function does the same, but torch 2.11 lacks it.
_ATTENTION = F.multi_head_attention_forward
_open_attention = FunctionType(
    _ATTENTION.__code__, _ATTENTION.__globals__ | {"has_torch_function": lambda _: False}, None, _ATTENTION.__defaults__
)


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

    def output(self) -> Tensor:
        return self.run(self.x, self.weight, self.bias)


def _parse(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    if function is F.linear or function in _CONVOLUTIONS:
        named = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
        call = Call(function, named.pop("input"), named.pop("weight"), named.pop("bias", None), args[3:], named)
    elif function in _PRODUCTS and len(args) == 2 and not kwargs and getattr(args[1], "ndim", 0) == 2:
        call = Call(F.linear, args[0], args[1].T, None, (), {})
    else:
        return None
    if call.function is F.linear:
        has_batch = call.weight.ndim == 2 <= call.x.ndim and not isinstance(call.x, FlatMap)
    else:
        has_batch = call.x.ndim == call.weight.ndim
    in_fp32 = call.x.dtype == call.weight.dtype == torch.float32 and not torch.is_autocast_enabled(call.x.device.type)
    return call if has_batch and in_fp32 and call.x.numel() else None


class Interception(TorchFunctionMode):
    """For one forward pass, offers each fp32 call to `handle`, under a key that it has in every pass.

    Where `handle` returns None, and for every other operation, the model's own code runs.
    """

    def __init__(self, handle: Callable[[Hashable, Call], Tensor | None]) -> None:
        super().__init__()
        self._handle = handle
        self._seen: Counter[Hashable] = Counter()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is _ATTENTION:
            with self:
                return _open_attention(*args, **kwargs)
        if call := _parse(function, args, kwargs):
            kind = (call.function, call.weight.shape, call.bias is None, repr((call.settings, call.named_settings)))
            self._seen[kind] += 1
            if (result := self._handle((kind, self._seen[kind]), call)) is not None:
                return result
        return function(*args, **kwargs)


class BatchLayout(NamedTuple):
    """Along `axis` lie outer × images × inner places: a model may fold windows, heads or tokens into its batch."""

    axis: int
    outer: int
    inner: int

    def by_image(self, tensor: Tensor) -> Tensor:
        """A view whose first axis runs over the images."""
        if self == (0, 1, 1):
            return tensor
        return tensor.unflatten(self.axis, (self.outer, -1, self.inner)).movedim(self.axis + 1, 0)


def find_layout(alone: Tensor, paired: Tensor, axes: int) -> BatchLayout | None:
    """From a layer's input for one image, and for a batch of that image and another.

    None unless the batch lies along exactly one axis, which is among the first `axes`.
    """
    grown = [axis for axis, sides in enumerate(zip(alone.shape, paired.shape, strict=False)) if sides[0] != sides[1]]
    if alone.ndim != paired.ndim or len(grown) != 1 or grown[0] >= axes:
        return None
    axis, size = grown[0], alone.shape[grown[0]]
    if paired.shape[axis] != 2 * size:
        return None
    layouts = [BatchLayout(axis, outer, size // outer) for outer in range(1, size + 1) if size % outer == 0]
    if len(layouts) == 1:
        return layouts[0]
    misses = [torch.dist(layout.by_image(paired)[:1], layout.by_image(alone)) for layout in layouts]
    return layouts[int(torch.stack(misses).argmin())]
