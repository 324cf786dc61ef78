"""Choosing a device, and running at exactly the precision asked for."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import perf_counter
from typing import Any, TypeVar

import torch

from encoder_probe.errors import StopSweep
from encoder_probe.models import cuda
from encoder_probe.models.caller import is_guest

T = TypeVar("T")
DTYPES = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp16_plain": torch.float16,
    "bf16_plain": torch.bfloat16,
}
# mallopt's parameters, from malloc.h
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def choose_device(setting: str) -> torch.device:
    """Choose the device. `auto` takes the CPU only where there is no GPU: falling back would waste an allocation."""
    if setting == "cpu":
        return torch.device("cpu")
    if gpu := cuda.usable_gpu():
        return gpu
    if setting == "cuda":
        raise StopSweep("device=cuda, but PyTorch sees no CUDA GPU here. Use device=cpu to run without one.")
    return torch.device("cpu")


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def keep_freed_memory(device: torch.device) -> None:
    """Keep memory for the next batch.

    glibc gives a batch's activations back to the kernel, and the next batch faults them in again page by page.
    """
    if device.type == "cpu" and not is_guest.get() and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, (2 << 30) - 1)
        mallopt(_M_MMAP_MAX, 0)


def timed(work: Callable[[], T], device: torch.device) -> tuple[T, float]:
    """Give the result, and the seconds until the device had finished it."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return perf_counter()

    start = now()
    result = work()
    return result, now() - start


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Set torch's old switches and its new ones alike: where they disagree, `cudnn.flags()` and others raise."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    mkldnn = backends.mkldnn
    switches = (backends, cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    before = []
    for switch in switches:  # parents first, so that an inherited value is not saved as the child's own
        before.append(switch.fp32_precision)
        switch.fp32_precision = "none"
    # An old switch can be read only while the new ones agree with it. If any values agree, these do.
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32"
    old_matmul = torch.get_float32_matmul_precision()
    old_cudnn = False
    with suppress(RuntimeError):
        old_cudnn = cudnn.allow_tf32

    def set_all(matmul: str, allow_tf32: bool, values: list[str]) -> None:
        torch.set_float32_matmul_precision(matmul)
        cudnn.allow_tf32 = allow_tf32
        for switch, value in zip(switches, values, strict=True):
            switch.fp32_precision = value

    try:
        set_all("highest", False, ["ieee"] * len(switches))
        yield
    finally:
        set_all(old_matmul, old_cudnn, before)


@contextmanager
def _without_shortcuts() -> Iterator[None]:
    """Keep cuDNN from choosing kernels by timing them, and cuBLAS from summing in half precision."""
    matmul = torch.backends.cuda.matmul
    switches = [
        (torch.backends.cudnn, "benchmark"),
        (matmul, "allow_fp16_accumulation"),
        (matmul, "allow_fp16_reduced_precision_reduction"),
        (matmul, "allow_bf16_reduced_precision_reduction"),
    ]
    with ExitStack() as undo:
        for owner, name in switches:
            if getattr(owner, name):
                undo.callback(setattr, owner, name, True)
                setattr(owner, name, False)
        yield


@contextmanager
def computing_in(precision: str, device: torch.device) -> Iterator[None]:
    """Compute in fp32, or under autocast for the plain half types. TF32 has fp16's mantissa, so it is off."""
    is_half = precision != "fp32"
    autocast = torch.autocast(device.type, dtype=DTYPES[precision] if is_half else None, enabled=is_half)
    with _without_tf32(), _without_shortcuts(), torch.no_grad(), autocast:
        yield
