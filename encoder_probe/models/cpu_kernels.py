"""Runs a model's layers through the fastest fp32 kernels that torch has for this CPU. The model is not changed.

Fixed rules choose the kernels; nothing is timed.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from encoder_probe.models.private import ATTENTION, open_attention, packed_convolution, packed_weights, state_of

MOST_PACKED_BYTES = 1 << 30  # packed weights are copies
_MIN_WEIGHTS = 1 << 14  # in a smaller layer, oneDNN's setting up costs more than it gains
_MANY_ROWS = 64  # fewer do not repay the packing that oneDNN does at every call
_GELU_SLOPE = math.sqrt(8 / math.pi)
ONE_BY_ONE = ([0, 0], [1, 1], [1, 1], 1)  # padding, stride, dilation and groups
_LINEAR = (F.linear, torch.ops.aten.linear.default)  # the second is an exported module's


def prefers_onednn() -> bool:
    """Tell whether this is an AMD CPU on which torch gives linear layers to MKL, which is tuned for Intel's."""
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return has_both and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def has_avx512() -> bool:
    """Without it MKL is as fast as oneDNN on many rows, and three times as fast on a layer of 4,096 inputs."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def _suits_onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Check for an ordinary fp32 layer. Any other is left to torch, so that a wrong one gets torch's own error."""
    tensors = [inputs, weight] if bias is None else [inputs, weight, bias]
    for tensor in tensors:
        if tensor.dtype != torch.float32 or tensor.layout != torch.strided or tensor.is_nested:
            return False
    if weight.ndim != 2 or weight.numel() < _MIN_WEIGHTS or torch.is_autocast_enabled("cpu"):
        return False
    return inputs.shape[-1:] == weight.shape[1:] and (bias is None or bias.shape == weight.shape[:1])


def _fused_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor | None:
    """Give the query and the mask four axes, which torch needs for its fused kernel. None leaves the call as it is."""
    if query.ndim > 4 and attn_mask is None and query.shape[:-3] == key.shape[:-3] == value.shape[:-3]:
        leading = query.shape[:-3]
        query, key, value = (tensor.flatten(0, -4) for tensor in (query, key, value))
        return F.scaled_dot_product_attention(query, key, value, None, *args, **kwargs).unflatten(0, leading)
    if query.ndim == 4 and attn_mask is not None and attn_mask.ndim == 3:
        return F.scaled_dot_product_attention(query, key, value, attn_mask[None], *args, **kwargs)
    return None


def _tanh_gelu(input: Tensor, approximate: str = "none") -> Tensor | None:
    """Compute it through the sigmoid, since ½(1 + tanh u) = σ(2u), and torch's tanh is far slower."""
    if approximate != "tanh" or input.dtype != torch.float32 or input.requires_grad:
        return None
    gate = torch.addcmul(input.new_full((), _GELU_SLOPE), input, input, value=0.044715 * _GELU_SLOPE)
    return gate.mul_(input).sigmoid_().mul_(input)


class CpuKernels(TorchFunctionMode):
    """Enter it around each pass of one model. It keeps packed copies of weights from one pass to the next."""

    def __init__(self) -> None:
        super().__init__()
        self._takes_linear = prefers_onednn()
        self._takes_many_rows = has_avx512()
        self._last_call: dict[Tensor, object] = {}
        self._packed: dict[Tensor, tuple[object, Tensor]] = {}
        self._free_bytes = MOST_PACKED_BYTES

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = None
        if function in _LINEAR and self._takes_linear and not torch.compiler.is_compiling():
            result = self._linear(*args, **kwargs)
        elif function is F.scaled_dot_product_attention:
            result = _fused_attention(*args, **kwargs)
        elif function is F.gelu and "out" not in kwargs:
            result = _tanh_gelu(*args, **kwargs)
        elif function is ATTENTION and not torch.compiler.is_compiling():
            with self:
                result = open_attention(*args, **kwargs)
        return function(*args, **kwargs) if result is None else result

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
        """Run it as a 1×1 convolution of one column of pixels. None leaves the call to torch."""
        if not {type(input), type(weight)} <= {Tensor, nn.Parameter}:
            return NotImplemented  # which leaves it to the subclass; a flat map comes back with its core
        if not _suits_onednn(input, weight, bias):
            return None
        rows = input.shape[:-1].numel()
        if rows < 2 or (rows >= _MANY_ROWS and not self._takes_many_rows):
            return None
        column = input.reshape(1, rows, 1, -1).contiguous().permute(0, 3, 1, 2)
        if rows >= _MANY_ROWS:
            result = torch.mkldnn_convolution(column, weight[:, :, None, None], bias, *ONE_BY_ONE)
        else:
            packed = self._packed_for(weight, column)
            if packed is None:
                return None
            result = packed_convolution(column, packed, bias, *ONE_BY_ONE)
        return result.permute(0, 2, 3, 1).contiguous().view(*input.shape[:-1], -1)

    def _packed_for(self, weight: Tensor, column: Tensor) -> Tensor | None:
        """Pack the weights once they meet one shape twice in a row, as in decoding. The layout depends on the shape.

        Give None in training, for weights that are computed afresh in each pass, and once MOST_PACKED_BYTES are used.
        """
        if not isinstance(weight, nn.Parameter) or weight.is_inference() or torch.is_grad_enabled():
            return None
        call = (state_of(weight), column.shape)
        packed_for, packed = self._packed.get(weight, (None, None))
        is_repeated = self._last_call.get(weight) == call
        self._last_call[weight] = call
        if packed_for == call:
            return packed
        more_bytes = weight.nbytes if packed is None else 0
        if not is_repeated or more_bytes > self._free_bytes:
            return None
        self._free_bytes -= more_bytes
        packed = packed_weights(weight[:, :, None, None], *ONE_BY_ONE, column.shape)
        self._packed[weight] = (call, packed)
        return packed


def cpu_kernels(device: torch.device) -> AbstractContextManager[object]:
    return CpuKernels() if device.type == "cpu" else nullcontext()
