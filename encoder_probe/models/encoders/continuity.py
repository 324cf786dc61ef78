"""Traces one pass for anything that can make its output jump as its input changes.

Only operations on values that come from the input count. A model may round its position table as it likes.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from encoder_probe.models.private import DispatchMode, memory_of, tensors_in

_SMOOTH_TYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)
# These jump, though they can take and give floats.
_STEPS = re.compile(
    r"(round|floor|ceil|trunc|fix|frac|sign|sgn|copysign|remainder|fmod|floor_divide|frexp|heaviside|threshold"
    r"|hardshrink|atan2|angle|topk|mode|histc|histogram|eq|ne|lt|le|gt|ge|logical_\w+)_?"
    r"|\w*(quant|fbgemm|int[48]|_fq_)\w*"
)
_SHAPE_ONLY = re.compile(r"new_\w+|\w+_like")
_WAYS_OUT = ("numpy", "tolist", "data_ptr", "__array__", "__dlpack__")
OUTSIDE = "it computes outside torch"


def _is_step(operation: Any, types: Any, kwargs: dict[str, Any]) -> bool:
    is_opaque = operation.namespace != "aten" or bool(types)  # an extension's kernel, or a quantised tensor's
    if is_opaque or kwargs.get("rounding_mode"):
        return True
    return bool(_STEPS.fullmatch(operation.overloadpacket.__name__))


class _Trace(DispatchMode):
    def __init__(self, source: Tensor) -> None:
        super().__init__()
        self.jump = ""
        self._made_by = WeakIdKeyDictionary({memory_of(source): "the input"})

    def follows(self, tensor: Tensor) -> bool:
        """Tell whether the tensor's values come from the input."""
        return memory_of(tensor) in self._made_by

    def note(self, jump: str) -> None:
        self.jump = self.jump or jump

    def check_type(self, tensor: Tensor) -> None:
        """Call this when a value is used, not when it is made: pooling also returns indices that nothing reads."""
        if tensor.dtype not in _SMOOTH_TYPES:
            dtype = str(tensor.dtype).removeprefix("torch.")
            self.note(f"it uses {dtype} values from {self._made_by[memory_of(tensor)]}")

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        output = operation(*args, **kwargs)
        name = f"{operation.namespace}.{operation.overloadpacket.__name__}"
        followed = [tensor for tensor in tensors_in((args, kwargs)) if self.follows(tensor)]
        if not followed or _SHAPE_ONLY.fullmatch(operation.overloadpacket.__name__):
            return output
        for tensor in followed:
            self.check_type(tensor)
        if _is_step(operation, types, kwargs):
            self.note(f"it calls {name}")
        if isinstance(output, bool | int | float | complex):
            self.note("it reads a value in Python")
        for tensor in tensors_in(output):
            self._made_by[memory_of(tensor)] = name
        return output


class _WaysOut(TorchFunctionMode):
    """Sees values leave torch, which the dispatcher does not."""

    def __init__(self, trace: _Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _WAYS_OUT and self._trace.follows(args[0]):
            self._trace.note(OUTSIDE)
        return function(*args, **(kwargs or {}))


def traced(forward: Callable[[Tensor], Any], source: Tensor) -> tuple[Any, str]:
    """Give `forward(source)`, and a description of the first thing that can make it jump, or "" if nothing can."""
    trace = _Trace(source)
    with trace, _WaysOut(trace):
        output = forward(source)
    if isinstance(output, Tensor) and trace.follows(output):
        trace.check_type(output)
    else:
        trace.note(OUTSIDE)
    return output, trace.jump
