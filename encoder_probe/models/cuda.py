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

# NVIDIA's least driver for each major version of CUDA, and PyTorch's build for it.
_BUILDS = {13: (580, "cu130"), 12: (525, "cu126")}
_FIRST_CAPABILITY_OF_CUDA_13, _FIRST_CAPABILITY_BEYOND_CUDA_12 = (7, 5), (10, 0)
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
    index = f"https://download.pytorch.org/whl/{_BUILDS[cuda][1]}"
    pip = f"{shlex.quote(sys.executable)} -m pip install --force-reinstall torch torchvision --index-url {index}"
    return f"Install the CUDA {cuda} build: `{pip}`."


def _advice_for(driver: str) -> str:
    """Say what to install where PyTorch does not see the GPU. An unknown driver gets the build that suits the most."""
    major = driver.partition(".")[0]
    runs = [cuda for cuda, (least, _) in _BUILDS.items() if int(major) >= least] if major.isdecimal() else [12]
    built_for = int((torch.version.cuda or "0").partition(".")[0])
    if not runs:
        return f"No PyTorch build that we can use runs on it. Ask for driver {_BUILDS[12][0]} or newer."
    if built_for in runs:
        return "The build suits the driver, so check CUDA_VISIBLE_DEVICES, the job's GPU request and the node itself."
    needs = f"That build needs driver {_BUILDS[built_for][0]} or newer. " if built_for in _BUILDS else ""
    return needs + _install(max(runs))


def _advice_without_kernels() -> str:
    capability = torch.cuda.get_device_capability()
    needs = (
        f"This GPU needs driver {_BUILDS[13][0]} or newer. " if capability >= _FIRST_CAPABILITY_BEYOND_CUDA_12 else ""
    )
    return needs + _install(13 if capability >= _FIRST_CAPABILITY_OF_CUDA_13 else 12)


def build() -> str:
    version = torch.version
    built_for = f"ROCm {version.hip}" if version.hip else f"CUDA {version.cuda}" if version.cuda else "no CUDA"
    return f"{torch.__version__}, built for {built_for}"


def _try_a_kernel() -> torch.device:
    try:
        device = torch.device("cuda", torch.cuda.current_device())
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        advice = _advice_without_kernels() if "no kernel image" in str(error) else "Another process may hold it."
        cause = f"PyTorch {build()}, sees a GPU but cannot run on it ({describe(error)})."
        raise UnusableGpu(f"{cause} {advice}") from error
    return device


def _has_amd_gpu() -> bool:
    return Path("/dev/kfd").exists() or any(map(shutil.which, ("amd-smi", "rocm-smi", "rocminfo")))


def _amd_advice() -> str:
    return "Check the job's GPU request, and the permissions of /dev/kfd." if torch.version.hip else _ROCM


@cache
def _tell_of_other_gpus() -> None:
    """Tell, once. It is no error, since most laptops have one."""
    if _has_amd_gpu():
        notice(f"Running on the CPU: PyTorch {build()}, cannot use this machine's AMD GPU. {_amd_advice()}")
    elif (sys.platform, platform.machine()) == ("darwin", "arm64"):
        notice("Running on the CPU: Apple's GPU lacks the float64 that the measurement needs.")


def usable_gpu() -> torch.device | None:
    """Give the GPU, or None where there is none or it is hidden. One that is there but unusable raises StopSweep."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if available:
        return _try_a_kernel()
    allocated = os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")
    if not allocated and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    gpus = listed_gpus()
    complaints = [" ".join(str(each.message).split()) for each in caught if "driver" in str(each.message)]
    if not (gpus or allocated or complaints):
        _tell_of_other_gpus()
        return None
    found = "SLURM gave this job a GPU" if allocated else "This machine has a GPU"
    which = f" ({gpus[0].name}, driver {gpus[0].driver})" if gpus else ""
    said = f' It says: "{complaints[0][:200]}".' if complaints and not gpus else ""
    advice = _amd_advice() if not gpus and _has_amd_gpu() else _advice_for(gpus[0].driver if gpus else "")
    raise StopSweep(f"{found}{which}, but PyTorch {build()}, cannot use it.{said} {advice} Or add device=cpu.")
