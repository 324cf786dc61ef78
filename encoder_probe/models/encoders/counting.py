"""Counts what a pass would take on a GPU, from its operations' shapes. It needs no GPU, and computes nothing."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.devices import computing_in
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.centring import Centring
from encoder_probe.models.encoders.embedder import automatic_batch_size
from encoder_probe.models.encoders.flat import FlatMap
from encoder_probe.models.encoders.usage import multiply_adds
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.private import DispatchMode, fake_tensors, tensors_in
from encoder_probe.models.weights import hub

# What we assume that an A100 sustains. Fused attention runs in fp32, partly on tensor cores.
_BYTES_PER_SECOND = 1.35e12
_FLOPS_IN_FP32 = 17e12
_FLOPS_IN_HALF = 220e12
_FLOPS_IN_ATTENTION = 25e12
_LAUNCH_SECONDS = 3e-6
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view")


@dataclass(frozen=True)
class Demand:
    """Counted from the architecture, for images that are not flat. The times are lower bounds for an A100."""

    file_mb: float  # its published weights in fp32, with the parts that we drop
    weights_mb: float  # of the part that is run
    batch: int  # the automatic size on a GPU
    image_mb: float  # the peak of the activations, for each image of a batch
    gflop: float  # for an image
    fp32_ms: float  # for an image
    centred_ms: float  # for an image, in centred half precision


def _flops_per_second(operation: str, output: Tensor) -> float:
    if operation.startswith("_scaled_dot_product"):
        return _FLOPS_IN_ATTENTION
    return _FLOPS_IN_HALF if output.element_size() == 2 else _FLOPS_IN_FP32


class Traffic(DispatchMode):
    """Adds up the cost of the operations that run inside it.

    An operation reads each input once and writes each output once. It takes as long as the slower of that and its
    arithmetic.
    """

    def __init__(self) -> None:
        super().__init__()
        self.launches = self.bytes = self.flops = self.peak_bytes = 0
        self.seconds = 0.0
        self._held_bytes = 0

    def _release(self, size: int) -> None:
        self._held_bytes -= size

    def _hold(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        self._held_bytes += storage.nbytes()
        self.peak_bytes = max(self.peak_bytes, self._held_bytes)
        weakref.finalize(storage, self._release, storage.nbytes())

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if FlatMap in types:
            return NotImplemented  # it comes back with the smaller map
        name = op.overloadpacket.__name__
        if name == "_local_scalar_dense":
            return 0  # there are no values to read
        result = op(*args, **(kwargs or {}))
        written = tensors_in(result)
        if not written or op.is_view or name.startswith(_NO_KERNEL):
            return result
        read = tensors_in(args)
        for tensor in written:
            if not any(tensor is argument for argument in read):
                self._hold(tensor)
        moved = sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in read + written)
        flops = 2 * multiply_adds(name, args, result)
        rate = _flops_per_second(name, written[0])
        self.launches += 1
        self.bytes += moved
        self.flops += flops
        self.seconds += max(moved / _BYTES_PER_SECOND, flops / rate, _LAUNCH_SECONDS)
        return result


def traffic_of(forward: Callable[[Tensor], Tensor], colors: Tensor) -> Traffic:
    with Traffic() as traffic:
        forward(colors)
    return traffic


def hollow(model: ModelSpec, options: EncoderOptions) -> Encoder:
    """Build its architecture offline, in memory that is never touched."""
    with hub.cache_only(), torch.device("meta"):
        encoder = registry.backend(model).load_untrained(model.name, options)
    encoder.model.to_empty(device="cpu")
    encoder.normalise.to_empty(device="cpu")
    side = options.input_size
    return encoder.at_size((side, side)) if side else encoder


def count(encoder: Encoder, file_bytes: int | None = None) -> Demand:
    """Count one batch in fp32 and one in centred half precision. `file_bytes` defaults to the weights that are run."""
    encoder.model.eval().requires_grad_(False)
    batch = automatic_batch_size(encoder, torch.device("cuda"))
    with fake_tensors(), computing_in("fp32", torch.device("cpu")):
        colors = torch.rand(batch, 3)
        plain = traffic_of(encoder.embed_colors, colors)
        with Traffic():  # its trial batches are not counted
            in_half = Centring(encoder.embed_colors, torch.rand(2, 3), torch.float16)
        centred = traffic_of(in_half, colors)
    weights_bytes = 4 * encoder.parameters
    return Demand(
        file_mb=(file_bytes or weights_bytes) / 1e6,
        weights_mb=weights_bytes / 1e6,
        batch=batch,
        image_mb=max(plain.peak_bytes, centred.peak_bytes) / batch / 1e6,
        gflop=plain.flops / batch / 1e9,
        fp32_ms=1e3 * plain.seconds / batch,
        centred_ms=1e3 * centred.seconds / batch,
    )
