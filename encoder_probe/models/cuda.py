"""Whether this machine's GPU can be used, and what to install where it cannot."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from encoder_probe.console import notice
from encoder_probe.errors import StopSweep, UnusableGpu, describe

# By major version of CUDA: NVIDIA's oldest driver that runs it, and PyTorch's build for it.
_OLDEST_DRIVERS = {13: 580, 12: 525}
_BUILDS = {13: "cu130", 12: "cu126"}
_FIRST_CAPABILITY_OF_CUDA_13 = (7, 5)
_FIRST_CAPABILITY_BEYOND_CUDA_12 = (10, 0)
_ROCM = "Install PyTorch's ROCm build (https://pytorch.org/get-started/locally), with which encoder_probe is untested."


class Gpu(NamedTuple):
    name: str
    driver: str


def listed_gpus() -> list[Gpu]:
    """List the GPUs as the driver does, whatever PyTorch makes of them."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    return [Gpu(*line.rsplit(", ", 1)) for line in lines if ", " in line]


def memory_of_gpus() -> list[int]:
    """Give the bytes of each GPU that PyTorch sees."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_properties(index).total_memory for index in range(count)]


def _install(cuda: int) -> str:
    index = f"https://download.pytorch.org/whl/{_BUILDS[cuda]}"
    pip = f"{shlex.quote(sys.executable)} -m pip install --force-reinstall torch torchvision --index-url {index}"
    return f"Install the CUDA {cuda} build: `{pip}`."


def _cuda_versions_for(driver: str) -> list[int]:
    """List the major versions of CUDA that a driver runs. An unknown driver gets the one that suits most machines."""
    major = driver.partition(".")[0]
    if not major.isdecimal():
        return [12]
    return [cuda for cuda, oldest in _OLDEST_DRIVERS.items() if int(major) >= oldest]


def _advice_for(driver: str) -> str:
    """Say what to install when PyTorch does not see the GPU."""
    supported = _cuda_versions_for(driver)
    built_for = int((torch.version.cuda or "0").partition(".")[0])
    if not supported:
        return f"No PyTorch build that we can use runs on it. Ask for driver {_OLDEST_DRIVERS[12]} or newer."
    if built_for in supported:
        return "The build suits the driver, so check CUDA_VISIBLE_DEVICES, the job's GPU request and the node itself."
    install = _install(max(supported))
    if built_for in _OLDEST_DRIVERS:
        return f"That build needs driver {_OLDEST_DRIVERS[built_for]} or newer. {install}"
    return install


def _advice_without_kernels() -> str:
    capability = torch.cuda.get_device_capability()
    install = _install(13 if capability >= _FIRST_CAPABILITY_OF_CUDA_13 else 12)
    if capability >= _FIRST_CAPABILITY_BEYOND_CUDA_12:
        return f"This GPU needs driver {_OLDEST_DRIVERS[13]} or newer. {install}"
    return install


def describe_torch() -> str:
    """Describe the installed PyTorch."""
    if torch.version.hip:
        built_for = f"ROCm {torch.version.hip}"
    elif torch.version.cuda:
        built_for = f"CUDA {torch.version.cuda}"
    else:
        built_for = "no CUDA"
    return f"{torch.__version__}, built for {built_for}"


def _try_a_kernel() -> torch.device:
    try:
        device = torch.device("cuda", torch.cuda.current_device())
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        advice = _advice_without_kernels() if "no kernel image" in str(error) else "Another process may hold it."
        cause = f"PyTorch {describe_torch()}, sees a GPU but cannot run on it ({describe(error)})."
        raise UnusableGpu(f"{cause} {advice}") from error
    return device


def _has_amd_gpu() -> bool:
    return Path("/dev/kfd").exists() or any(map(shutil.which, ("amd-smi", "rocm-smi", "rocminfo")))


def _amd_advice() -> str:
    return "Check the job's GPU request, and the permissions of /dev/kfd." if torch.version.hip else _ROCM


@cache
def _tell_of_other_gpus() -> None:
    """Say once that an AMD or Apple GPU goes unused. That is not an error, since most laptops have one."""
    if _has_amd_gpu():
        notice(f"Running on the CPU: PyTorch {describe_torch()}, cannot use this machine's AMD GPU. {_amd_advice()}")
    elif (sys.platform, platform.machine()) == ("darwin", "arm64"):
        notice("Running on the CPU: Apple's GPU lacks the float64 that the measurement needs.")


def _why_unusable(gpus: list[Gpu], driver_warnings: list[str], *, is_allocated: bool) -> str:
    """Explain that PyTorch does not see a GPU that is there, and say what to do."""
    evidence = "SLURM gave this job a GPU" if is_allocated else "This machine has a GPU"
    quote = ""
    if gpus:
        evidence += f" ({gpus[0].name}, driver {gpus[0].driver})"
        advice = _advice_for(gpus[0].driver)
    else:
        if driver_warnings:
            quote = f' It says: "{driver_warnings[0][:200]}".'
        advice = _amd_advice() if _has_amd_gpu() else _advice_for("")
    return f"{evidence}, but PyTorch {describe_torch()}, cannot use it.{quote} {advice} Or add device=cpu."


def usable_gpu() -> torch.device | None:
    """Give the GPU, or None where there is none or it is hidden. One that is there but unusable raises StopSweep."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if available:
        return _try_a_kernel()
    is_allocated = bool(os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"))
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if is_hidden and not is_allocated:
        return None
    gpus = listed_gpus()
    messages = [str(warning.message) for warning in caught]
    driver_warnings = [" ".join(message.split()) for message in messages if "driver" in message]
    if gpus or is_allocated or driver_warnings:
        raise StopSweep(_why_unusable(gpus, driver_warnings, is_allocated=is_allocated))
    _tell_of_other_gpus()
    return None
