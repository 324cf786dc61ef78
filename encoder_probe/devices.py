"""Choosing a device, and running at exactly the precision asked for."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from encoder_probe.errors import StopSweep

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def choose_device(setting: str) -> torch.device:
    if setting == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if setting == "cuda":
        raise StopSweep("device=cuda, but PyTorch sees no CUDA GPU here. Use device=cpu to run without one.")
    if os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"):
        raise StopSweep("SLURM gave this job a GPU, but PyTorch sees no CUDA device. Check its build and the driver.")
    return torch.device("cpu")


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def keep_freed_memory() -> None:
    """glibc gives a batch's activations back to the kernel, and the next batch faults them in again page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 512 << 20)
        mallopt(mmap_threshold, 32 << 20)


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator, cuDNN and cuBLAS raise a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory", "alloc_failed")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(p in str(error).lower() for p in phrases)


@contextmanager
def computing_in(precision: str, device: torch.device) -> Iterator[None]:
    """Autocast for the half types. TF32 has fp16's mantissa, so it is off: fp32 means fp32."""
    backends = torch.backends
    switches: tuple[Any, ...] = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul)  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    half = precision != "fp32"
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        with torch.no_grad(), torch.autocast(device.type, DTYPES[precision] if half else None, enabled=half):
            yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            switch.fp32_precision = value
