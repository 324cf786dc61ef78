import subprocess
import sys
from pathlib import Path

import pytest
from toy_encoders import SMALL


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
