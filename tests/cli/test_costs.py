"""What `--plan` and `stage=doctor` say of a sweep's costs, with an empty cache and no network."""

import re
import shutil
from types import SimpleNamespace

import pytest

from encoder_probe.models.encoders import registry

SD3 = "diffusers:stabilityai/stable-diffusion-3-medium-diffusers"
AIM = "timm:aimv2_1b_patch14_224.apple_pt"


@pytest.fixture
def plan(command, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.get_token", lambda: None)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e12))
    monkeypatch.setattr("encoder_probe.runner.cluster.Launcher.check", lambda _: None)
    return lambda *settings: command("--plan", *settings, f"out={tmp_path / 'out'}")


def row(text, label):
    """Its download, gating, host and GPU memory, and the two times."""
    return re.split(r" {2,}", re.search(rf"^ +{re.escape(label)}  +(.*\S)", text, re.MULTILINE)[1])


def test_the_roster_has_every_figure_and_a_script_still_reads_the_plan(plan):
    outcome = plan("+sweep=all", "+cluster=slurm")
    assert outcome.code == 0
    assert not any("?" in row(outcome.text, label) for label in registry.roster())
    assert row(outcome.text, AIM)[:2] == ["4.9", "no"]  # 1.23 billion parameters
    assert row(outcome.text, SD3)[1] == "yes"
    assert 20 < float(row(outcome.text, "all")[0]) < 25
    assert "Estimated, not measured: on A100s, with 16 at a time" in outcome.text
    assert re.findall("PROBLEM: (.*?):", outcome.text) == ["Gated, and you are not logged in"]
    assert all(re.fullmatch(r"\d+ \S+", line) for line in outcome.out.splitlines()[1:])


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        (["hydra.launcher.mem_gb=8"], f"PROBLEM: {AIM} needs up to 12.4 GB of memory, and a task has 8.6 GB"),
        (["hydra.launcher.timeout_min=2"], f"so requeued to go on: {AIM}"),
        (["hydra.launcher.timeout_min=2", "hydra.launcher.max_num_timeout=0"], "would not end within its requeues"),
        (["batch_size=4096"], "the batch may be halved"),
        (["hydra.launcher.gres=gpu:t4:1"], "Not known offline: the memory of the jobs' GPU"),
        (["hydra.launcher.gres=null"], "on the CPU, with 16 at a time"),
    ],
)
def test_the_costs_are_held_against_the_jobs_limits(plan, settings, told):
    assert told not in plan(f"encoder={AIM}", "+cluster=slurm").text
    assert told in plan(f"encoder={AIM}", "+cluster=slurm", *settings).text


def test_the_download_is_held_against_the_disk_and_counted_once(plan, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3e9))
    assert "The downloads need about 4.9 GB, and" in plan(f"encoder={AIM}", "stage=thresholds,human").text


def test_another_architecture_is_counted_and_what_is_unknown_is_said(plan):
    text = plan("encoder=timm:resnet34.a1_in1k,hf:lab/unseen,python:toy_encoders:smooth").text
    assert row(text, "timm:resnet34.a1_in1k")[:2] == ["0.09", "?"]  # 21.8 million parameters
    assert row(text, "hf:lab/unseen") == ["?"] * 6
    assert "the time for hf:lab/unseen and python:toy_encoders:smooth" in text


def test_a_gated_model_without_a_login_fails_the_doctor(plan, command, tmp_path, monkeypatch):
    monkeypatch.setattr("encoder_probe.experiments.thresholds.self_test.self_test", lambda _: iter(()))
    monkeypatch.setattr("encoder_probe.models.weights.hub.check_reachable", lambda _: None)
    settings = ("stage=doctor", f"encoder={SD3}", f"out={tmp_path}")
    assert "A sweep would stop: see costs." in command(*settings).text
    monkeypatch.setattr("huggingface_hub.get_token", lambda: "a token")
    outcome = command(*settings)
    assert (outcome.code, f"whether the hub lets you have {SD3}" in outcome.text) == (0, True)
