"""Whether this machine's GPU can be used, and what to install where it cannot."""

import os
import shlex
import subprocess
import sys
import warnings
from typing import NamedTuple

import torch

from encoder_probe.errors import StopSweep, describe

# NVIDIA's least driver for each major version of CUDA, and PyTorch's build for it.
_BUILDS = {13: (580, "cu130"), 12: (525, "cu126")}
_FIRST_CAPABILITY_OF_CUDA_13 = (7, 5)


class Gpu(NamedTuple):
    name: str
    driver: str


def listed_gpus() -> list[Gpu]:
    """As the driver lists them, whatever PyTorch makes of them."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    return [Gpu(*line.rsplit(", ", 1)) for line in lines if ", " in line]


def _install(cuda: int) -> str:
    index = f"https://download.pytorch.org/whl/{_BUILDS[cuda][1]}"
    pip = f"{shlex.quote(sys.executable)} -m pip install --force-reinstall torch torchvision --index-url {index}"
    return f"Install the CUDA {cuda} build: `{pip}`."


def _advice_for(driver: str) -> str:
    """Where PyTorch does not see the GPU at all. An unknown driver gets the build that suits the most."""
    major = driver.partition(".")[0]
    runs = [cuda for cuda, (least, _) in _BUILDS.items() if int(major) >= least] if major.isdecimal() else [12]
    built_for = int((torch.version.cuda or "0").partition(".")[0])
    if not runs:
        return f"No PyTorch build that we can use runs on it. Ask for driver {_BUILDS[12][0]} or newer."
    if built_for in runs:
        return "The build suits the driver, so check CUDA_VISIBLE_DEVICES, the job's GPU request and the node itself."
    needs = f"That build needs driver {_BUILDS[built_for][0]} or newer. " if built_for in _BUILDS else ""
    return needs + _install(max(runs))


def build() -> str:
    return f"{torch.__version__}, built for {f'CUDA {torch.version.cuda}' if torch.version.cuda else 'no CUDA'}"


def _try_a_kernel() -> torch.device:
    try:
        device = torch.device("cuda", torch.cuda.current_device())
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        advice = "Another process may hold it."
        if "no kernel image" in str(error):
            advice = _install(13 if torch.cuda.get_device_capability() >= _FIRST_CAPABILITY_OF_CUDA_13 else 12)
        raise StopSweep(f"PyTorch {build()}, sees a GPU but cannot run on it ({describe(error)}). {advice}") from error
    return device


def usable_gpu() -> torch.device | None:
    """None where there is no GPU, or the user has hidden it. One that is there but unusable raises StopSweep."""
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
        return None
    found = "SLURM gave this job a GPU" if allocated else "This machine has a GPU"
    which = f" ({gpus[0].name}, driver {gpus[0].driver})" if gpus else ""
    said = f' It says: "{complaints[0][:200]}".' if complaints and not gpus else ""
    advice = _advice_for(gpus[0].driver if gpus else "")
    raise StopSweep(f"{found}{which}, but PyTorch {build()}, cannot use it.{said} {advice} Or add device=cpu.")
