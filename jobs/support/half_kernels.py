"""Watches the kernels that PyTorch really runs, independently of our own interception of linear maps."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from encoder_probe.models.encoders.flat import FlatMap

aten = torch.ops.aten
_HALF = (torch.float16, torch.bfloat16)
_CONVOLUTIONS = ("convolution", "mkldnn_convolution", "_convolution_pointwise")  # oneDNN's may run linear layers


def _multiply_adds(op: Any, args: Any, result: Any) -> int:
    """Count the multiply-adds of linear maps, convolutions and LSTMs.

    Products of two activations, as in attention, are left out.
    """
    if op.overloadpacket.__name__ in _CONVOLUTIONS:
        return int(result.numel() * args[1].shape[1:].numel())
    if op in (aten.mm.default, aten.addmm.default) or (op is aten.bmm.default and args[1].stride(0) == 0):
        return int(result.numel() * args[-1].shape[-2])
    if op is aten.mkldnn_rnn_layer.default:
        return int(args[0].shape[:-1].numel() * (args[1].numel() + args[2].numel()))
    return 0


class HalfKernels(TorchDispatchMode):
    """Counts multiply-adds by type.

    With `emulate`, half operands are multiplied and summed in fp32 and the result is rounded to half. Half kernels
    compute just that, in some order, but several times slower on a CPU that has no instructions for them.
    """

    def __init__(self, *, emulate: bool = False) -> None:
        super().__init__()
        self._emulate = emulate
        self.multiply_adds: Counter[torch.dtype] = Counter()

    @property
    def in_half(self) -> int:
        return sum(self.multiply_adds[dtype] for dtype in _HALF)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if FlatMap in types:
            return NotImplemented  # it comes back with the smaller map
        is_product = op in (aten.convolution.default, aten.mm.default, aten.addmm.default, aten.bmm.default)
        if self._emulate and is_product and args[0].dtype in _HALF:
            in_fp32 = tree_map_only(Tensor, Tensor.float, args)
            result = op(*in_fp32, **(kwargs or {})).to(args[0].dtype)
        else:
            result = op(*args, **(kwargs or {}))
        count = _multiply_adds(op, args, result)
        if count and args[0].dtype != torch.float64:  # float64 is the rendering and the solver, not the model
            self.multiply_adds[args[0].dtype] += count
        return result
