"""Every stage gives on a GPU what it gives on the CPU."""

import shutil

import numpy as np
import pytest
import timm
import torch
from tiny_clips import save_tiny_clip
from toy_encoders import tinting

from encoder_probe import probe
from encoder_probe.experiments import STAGES
from encoder_probe.search_example import write_catalogue
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.replies import read_replies

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_workers")]
CELLS = {"hues": [80, 280], "chromas": [20], "samples": 100}
# Each stage's settings, a variable of its cube, and how far that may be off.
ON_ENCODERS = {
    "thresholds": (CELLS, "iou", 0.04),
    "robustness": (CELLS | {"scenes": ["disc", "texture", "mondrian"]}, "iou", 0.04),
    "layers": (CELLS, "iou", 0.04),
    "human": ({"datasets": ["witt"]}, "stress", 0.01),
    "confusions": ({"steps": 4}, "delta_e", 1e-4),
    "spatial": ({"tests": ["gabor_yv", "masking_incoherent", "matching"]}, "score", 0.01),
    "discrimination": ({"hues": [0], "directions": 2, "variations": ["place"]}, "overall_accuracy", 0.05),
    "compare": ({}, "color_weight", 1e-3),
    "search": ({}, "precision_at_k", 0.02),
    "roundtrip": ({"steps": 3}, "delta_e", 1e-3),
    "words": ({}, "similarity", 1e-4),
}
ON_VLMS = {
    "naming": ("limit=2",),
    "colorbench": ("colorbench.families=lightness", "limit=2"),
    "plates": ("plates.size=5", "limit=2"),
    "psychometric": ("psychometric.hues=[0]", "psychometric.directions=1", "psychometric.trials=8"),
    "finetune": ("plates.size=12", "limit=2", "finetune.max_steps=2"),
}


def small_resnet():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=0, zero_init_last=False)


def test_no_stage_is_left_out():
    assert {*ON_ENCODERS, *ON_VLMS} == set(STAGES)


@pytest.mark.parametrize("stage", ON_ENCODERS)
def test_a_stage_on_encoders_agrees_with_the_cpu(stage, tmp_path):
    settings, variable, tolerance = ON_ENCODERS[stage]
    model = tinting() if stage == "roundtrip" else small_resnet()
    if stage == "words":
        save_tiny_clip(tmp_path)
        model = f"hf:{tmp_path}"
    if stage == "search":
        write_catalogue(tmp_path, each=2)
        settings = {"pictures": tmp_path / "photos", "labels": tmp_path / "labels.csv"}
    on_gpu, on_cpu = (probe(model, stage, device=device, input_size=32, **settings) for device in ("cuda", "cpu"))
    assert all(each.startswith("cuda") for each in on_gpu.device.values.ravel())
    assert on_gpu[variable].notnull().any()
    np.testing.assert_allclose(on_gpu[variable], on_cpu[variable], rtol=0, atol=tolerance)


@pytest.mark.parametrize("stage", ON_VLMS)
def test_a_stage_on_vlms_runs_to_its_end(stage, command, tiny_vlm, published, tmp_path):
    shutil.copytree(published, tmp_path / "colorbench-questions")
    short = () if stage == "psychometric" else ("generation.max_tokens=30",)
    outcome = command(f"stage={stage}", f"vlm=hf:{tiny_vlm}", *ON_VLMS[stage], *short, "device=cuda", f"out={tmp_path}")
    assert outcome.code == 0, outcome.text
    replies = [each for path in tmp_path.glob("*-replies/*.jsonl") for each in read_replies(path).values()]
    in_half = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    assert {each.identity["precision"] for each in replies} == {"fp32" if stage == "psychometric" else in_half}
    assert open_cube(tmp_path / f"{stage}.zarr").sizes["model"] >= 1


@pytest.mark.parametrize(("solver", "scene"), [("exact", "flat"), ("exact", "disc"), ("adaptive", "flat")])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "auto"])
def test_each_solver_and_precision_gives_the_cpus_chords(solver, scene, precision):
    settings = CELLS | {"solver": solver, "scene": scene, "input_size": 64}
    on_gpu = probe(small_resnet(), device="cuda", precision=precision, **settings)
    on_cpu = probe(small_resnet(), device="cpu", precision="fp32", **settings)
    assert on_gpu.precision.item() == ("fp16" if solver == "exact" and precision != "fp32" else "fp32")
    assert np.median(abs(np.sqrt(on_gpu.distance / on_cpu.distance) - 1)) < 0.005


def test_the_doctor_runs_its_test_in_half_precision(command, tmp_path, monkeypatch):
    monkeypatch.setattr("encoder_probe.experiments.thresholds.self_test._SAMPLES", {"cuda": 8})
    outcome = command("stage=doctor", "solver=exact", f"out={tmp_path}")
    assert (outcome.code, "ran in fp16" in outcome.text) == (0, True), outcome.text
