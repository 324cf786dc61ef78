import subprocess
import sys
from pathlib import Path

import pytest
from toy_encoders import SMALL


def test_every_gpu_gets_a_worker_of_its_own(command, tmp_path, monkeypatch):
    # In the workers alone, torch counts two GPUs; the encoders still run on the CPU.
    (tmp_path / "sitecustomize.py").write_text(
        "import torch\ntorch.cuda.device_count = lambda: 2\ntorch.cuda.is_available = lambda: False"
    )
    (meeting := tmp_path / "meeting").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("TOY_MEETING", str(meeting))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    encoders = "encoder=python:toy_encoders:left,python:toy_encoders:right"
    assert command(encoders, *SMALL, "device=auto", f"out={tmp_path / 'out'}").code == 0
    assert [(meeting / name).read_text().split(",")[0] for name in ("left", "right")] == ["3", "5"]


@pytest.mark.slow
@pytest.mark.parametrize(("trouble", "busy"), [("full", "5"), ("held", "3"), ("full", "35"), ("held", "35")])
def test_a_busy_gpu_costs_no_model_while_another_is_free(command, tmp_path, monkeypatch, trouble, busy):
    (tmp_path / "sitecustomize.py").write_text(
        "import torch\ntorch.cuda.device_count = lambda: 2\ntorch.cuda.is_available = lambda: False"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("TOY_BUSY_GPUS", busy)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("TOY_TROUBLE", trouble)
    outcome = command(
        "encoder=python:toy_encoders:troubled,python:toy_encoders:also_troubled",
        *SMALL,
        "device=auto",
        "report=false",
        f"out={tmp_path / 'out'}",
    )
    assert outcome.code == (0 if busy != "35" else 1 if trouble == "full" else 2)
    assert "trying another GPU" in outcome.text


def test_a_missing_gpu_stops_the_sweep_at_once(command, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    outcome = command("encoder=baselines", *SMALL, "device=cuda", f"out={tmp_path}")
    assert outcome.code == 2
    assert outcome.text.count("no CUDA GPU") == 1


@pytest.mark.slow
def test_submitits_local_launcher_runs_a_sweep_with_hydras_environment(command, tmp_path, monkeypatch):
    monkeypatch.delenv("TOY_GATE", raising=False)
    launcher = ("hydra/launcher=submitit_local", f"+hydra.job.env_set.TOY_GATE={tmp_path / 'open'}")
    outcome = command("encoder=python:toy_encoders:gated", *SMALL, *launcher, f"out={tmp_path}")
    assert (outcome.code, "Submitted 1 tasks" in outcome.text) == (0, True)


@pytest.mark.slow
def test_a_short_run_of_the_fault_job():
    job = [sys.executable, "-m", "jobs.faults", "--kills=4", "--writers=2", "--solvers=adaptive", "--seed=1"]
    job += ["--no-locks", "--quick"]
    done = subprocess.run(job, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("survived") == 8
