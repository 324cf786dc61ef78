import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from toy_encoders import SMALL

from encoder_probe.experiments.thresholds import guard, self_test
from encoder_probe.models import cuda
from encoder_probe.models.encoders import centring
from encoder_probe.stimuli.scenes import Scene


@pytest.fixture
def doctor(command, tmp_path, monkeypatch):
    monkeypatch.setattr(self_test, "_SAMPLES", {"cpu": 4})
    return lambda *settings: command("stage=doctor", "device=cpu", f"out={tmp_path / 'out'}", *settings)


def test_a_sound_machine_passes_and_nothing_is_left_on_disk(doctor, tmp_path):
    outcome = doctor("encoder=baselines")
    assert outcome.code == 0
    headings = re.findall(r"^(\w+) {2,}", outcome.text, re.MULTILINE)
    assert headings == ["device", "driver", "torch", "disk", "cache", "SLURM", "test"]
    assert "Not checked: any GPU" in outcome.text or cuda.listed_gpus()
    assert re.findall(r"solver=(\w+) precision=(\w+)", outcome.text) == [("exact", "fp32"), ("adaptive", "auto")]
    assert not list(tmp_path.iterdir())


def test_it_runs_the_sweeps_own_solver_precision_and_scene(doctor, monkeypatch):
    scenes, draw = set(), Scene.__call__
    monkeypatch.setattr(Scene, "__call__", lambda self, *given: (scenes.add(self.is_flat), draw(self, *given))[1])
    outcome = doctor("solver=exact", "precision=fp16", "protocol.scene=disc")
    assert 0 < float(re.search(r"ran in fp16, ([\d.]+)% off fp32, \d+ colours/s", outcome.text)[1]) < 0.5
    assert (outcome.code, "adaptive" in outcome.text, False in scenes) == (0, False, True)


def test_wrong_arithmetic_fails_it(doctor, monkeypatch):
    embed = centring.Centring.__call__
    monkeypatch.setattr(centring.Centring, "__call__", lambda self, srgb: embed(self, srgb * 1.02))
    monkeypatch.setattr(guard, "TOLERANCE", float("inf"))
    outcome = doctor("precision=fp16")
    assert outcome.code == 2
    assert "Use precision=fp32" in outcome.text


def test_every_problem_is_named_with_its_cure(doctor, command, tmp_path, monkeypatch):
    command("encoder=baseline:srgb", *SMALL, "array_task=0", f"out={tmp_path / 'out'}")
    monkeypatch.setenv("PATH", "")
    outcome = doctor("encoder=timm:resnet19", "+cluster=slurm")
    assert outcome.code == 2
    for advice in ("Choose another out", "Did you mean resnet18", "Run it on a login node", "see disk, costs, SLURM"):
        assert advice in outcome.text
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1e6))
    assert "has 0.00 GB free" in doctor().text


def test_weights_that_cannot_be_had_fail_it_and_nothing_is_downloaded(tmp_path):
    script = (
        "import sys; from encoder_probe.cli import main as cli\n"
        "from encoder_probe.experiments.thresholds import self_test\n"
        "self_test.self_test = lambda options: iter(())\n"
        "sys.exit(cli.main(['stage=doctor', '+sweep=quick', 'device=cpu']))"
    )
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert done.returncode == 2
    assert "2 models would be downloaded" in done.stdout
    assert "Run stage=fetch" in done.stdout
    assert not list(tmp_path.iterdir())
