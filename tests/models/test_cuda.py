"""A GPU that is there but unusable. nvidia-smi is a script here, and PyTorch's own answers are stood in for."""

import os
import warnings

import pytest
import torch
import transformers

from encoder_probe import ProbeError, probe
from encoder_probe.models import cuda
from encoder_probe.models.devices import choose_device
from encoder_probe.models.weights import hub


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def set_up(listing="", build="13.0"):
        script = tmp_path / "nvidia-smi"
        script.write_text(f"#!/bin/sh\necho '{listing}'\n" if listing else "#!/bin/sh\necho 'No devices'\nexit 6\n")
        script.chmod(0o755)
        monkeypatch.setattr(torch.version, "cuda", build)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)
    return set_up


@pytest.mark.parametrize(
    ("driver", "build", "advice"),
    [
        ("550.54.15", "13.0", "needs driver 580 or newer.*pip install .*/whl/cu126"),
        ("525.60.13", None, "no CUDA.*pip install .*/whl/cu126"),
        ("580.65.06", None, "pip install .*/whl/cu130"),
        ("470.256.02", "13.0", "driver 525 or newer"),
        ("590.1", "12.6", "The build suits the driver"),
    ],
)
@pytest.mark.parametrize("setting", ["auto", "cuda"])
def test_the_error_gives_the_cure_for_that_driver(machine, setting, driver, build, advice):
    machine(f"NVIDIA A100-SXM4-80GB, {driver}", build)
    with pytest.raises(ProbeError, match=f"A100-SXM4-80GB, driver {driver}.*{advice}"):
        choose_device(setting)
    assert choose_device("cpu").type == "cpu"


def test_pytorchs_warning_is_enough(machine, monkeypatch):
    machine()
    too_old = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)."
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(warnings.warn(too_old, stacklevel=1)))
    with pytest.raises(ProbeError, match=r"too old.*cu126"):
        choose_device("auto")


@pytest.mark.parametrize(("capability", "build"), [((7, 0), "cu126"), ((12, 0), "driver 580 or newer.*cu130")])
def test_a_build_without_kernels_for_the_gpu(machine, monkeypatch, capability, build):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    for name, answer in {"is_available": True, "current_device": 0, "get_device_capability": capability}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(ProbeError, match=f"no kernel image.*{build}"):
        choose_device("auto")


def test_no_gpu_or_a_hidden_one_is_an_error_only_where_one_was_asked_for(machine, monkeypatch):
    machine()
    assert choose_device("auto").type == "cpu"
    with pytest.raises(ProbeError, match="no CUDA GPU"):
        probe("baseline:srgb", device="cuda")
    machine("NVIDIA A100, 550.54")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device("auto").type == "cpu"
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(ProbeError, match="SLURM gave this job a GPU"):
        probe("baseline:srgb")


def test_an_amd_gpu_is_never_passed_over_in_silence(machine, monkeypatch, tmp_path, caplog):
    machine()
    (tmp_path / "rocm-smi").touch(0o755)
    cuda._tell_of_other_gpus.cache_clear()
    assert [choose_device("auto").type for _ in range(2)] == ["cpu"] * 2
    assert caplog.text.count("AMD GPU") == 1
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(ProbeError, match="ROCm build"):
        choose_device("auto")
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert cuda.describe_torch().endswith("built for ROCm 7.0")


def test_the_doctor_and_a_sweep_both_stop_on_an_old_driver(machine, command, tmp_path):
    machine("NVIDIA A100, 550.54")
    for settings in (("stage=doctor",), ("encoder=python:toy_encoders:smooth", "array_task=0")):
        outcome = command(*settings, f"out={tmp_path / 'out'}")
        assert outcome.code
        assert "whl/cu126" in outcome.text


def test_transformers_fetches_no_kernels_unless_the_user_says_so(monkeypatch):
    from transformers.integrations.hub_kernels import _kernels_enabled

    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    transformers.logging.set_verbosity_warning()
    with hub.transformers_loading("model", False):
        assert not _kernels_enabled()
    assert _kernels_enabled()
    assert transformers.logging.get_verbosity() == transformers.logging.WARNING  # the user's process is as it was
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    with hub.transformers_loading("model", False):
        assert _kernels_enabled()
