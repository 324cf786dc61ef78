"""A row belongs to one model, which is known by what it does."""

import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from safetensors.torch import save_file
from toy_encoders import SMALL, Toy

from encoder_probe.models.encoders import registry
from encoder_probe.store import fingerprint
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.results import CHECKPOINT, RESULT, read_arrays, save_arrays
from encoder_probe.store.study import Store

OWN = "python:own_model:make"
FACTORY = """
import safetensors.torch, own_parts, toy_encoders
def make():
    toy = toy_encoders.Toy(before=own_parts.before)
    toy.load_state_dict(safetensors.torch.load_file("weights.safetensors"))
    return toy
"""
PARTS = """
import os  # {comment}
def before(toy, colors):
    if toy.passes >= 40 and os.path.exists("stop"):
        raise KeyboardInterrupt
    return {colors}
"""
CHANGES = {
    "weights": {"seed": 1},
    "imported code": {"colors": "colors ** 2.2"},
    "a small change": {"colors": "colors + 0.001 * colors.flip(1)"},
}


@pytest.fixture
def run(command, no_workers, tmp_path, monkeypatch):
    """Writes the project's files into the current folder, and runs the one command there."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def run(*settings, seed=0, colors="colors", comment=""):
        Path("own_model.py").write_text(FACTORY)
        Path("own_parts.py").write_text(PARTS.format(colors=colors, comment=comment))
        save_file(Toy(seed).state_dict(), "weights.safetensors")
        monkeypatch.syspath_prepend(Path.cwd())
        for name in ("own_model", "own_parts"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        small = [each for each in SMALL if "stage=confusions" not in settings or not each.startswith("protocol.")]
        return command(f"encoder={OWN}", *small, "batch_size=8", "out=out", *settings)

    return run


def cube(stage="thresholds"):
    return open_cube(Path(f"out/{stage}.zarr"))


@pytest.mark.parametrize("change", CHANGES)
def test_a_copied_project_with_another_model_does_not_report_the_old_score(run, tmp_path, monkeypatch, change):
    assert run().code == 0
    before = cube()
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "copy"))
    outcome = run(**CHANGES[change])
    assert (outcome.code, "have changed" in outcome.text, "mean IoU" in outcome.text) == (1, True, False)
    xr.testing.assert_identical(cube(), before)
    assert run("redo=true", **CHANGES[change]).code == 0
    assert not np.array_equal(cube().distance, before.distance)


@pytest.mark.parametrize("stage", ["thresholds", "confusions"])
@pytest.mark.parametrize("change", ["weights", "imported code"])
def test_a_resumed_row_never_mixes_two_models(run, stage, change):
    settings = (f"stage={stage}", "confusions.steps=5") if stage == "confusions" else ()
    Path("stop").touch()
    assert run(*settings).code == 130
    Path("stop").unlink()
    outcome = run(*settings, **CHANGES[change])
    assert (outcome.code, "have changed" in outcome.text, Path(f"out/{stage}.zarr").exists()) == (1, True, False)
    assert "resuming" in run(*settings, comment="a mere edit").text


def test_the_cube_alone_knows_the_model(run):
    run()
    shutil.rmtree("out/parts")
    assert "the same model" in run(comment="a mere edit").text
    assert run(**CHANGES["imported code"]).code == 1


def test_a_finished_row_that_is_not_named_is_not_loaded(run, command):
    run()
    Path("weights.safetensors").unlink()
    assert command("encoder=baseline:srgb", *SMALL, "out=out").code == 0
    assert OWN in cube().encoder


def test_robustness_leaves_out_the_variants_of_earlier_code(run):
    settings = ("stage=robustness", "robustness.untrained=false")
    run(*settings, "robustness.scenes=[flat]")
    assert "Left out" in run(*settings, "robustness.scenes=[texture]", **CHANGES["imported code"]).text
    assert cube("robustness").scene.values.tolist() == ["texture"]


def test_without_a_fingerprint_a_checkpoint_starts_again_and_a_result_is_checked_by_its_weights(run):
    def as_in_0_2(kind):
        arrays, provenance = read_arrays(path := Store(Path("out"), "thresholds").file(OWN, kind))
        del provenance["fingerprint"], arrays["checks"]
        save_arrays(path, arrays, provenance)

    Path("stop").touch()
    run("solver=exact")
    Path("stop").unlink()
    for kind, note in ((CHECKPOINT, "starting again"), (RESULT, "If its code has changed since, add redo=true")):
        as_in_0_2(kind)
        outcome = run("solver=exact")
        assert (outcome.code, note in outcome.text) == (0, True)


def test_a_hub_model_is_pinned_until_the_cache_gives_another_commit(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    model, head = registry.parse("hf:lab/model"), tmp_path / "models--lab--model/refs/main"
    assert registry.is_pinned(model, "abc")  # a study that was copied to a machine without the weights
    for folder in (head.parent, head.parents[1] / "snapshots/abc"):
        folder.mkdir(parents=True)
    for commit in ("def", "abc"):
        head.write_text(commit)
        assert registry.is_pinned(model, "abc") == (commit == "abc")
    assert not registry.is_pinned(model, "sha256:abc")
    Path("lab/model").mkdir(parents=True)
    assert not registry.is_pinned(model, "abc")


def test_a_fingerprint_allows_for_rounding_and_sees_any_one_dimension():
    points = torch.randn(8, 5000, generator=torch.Generator().manual_seed(0)).double().numpy()

    def same(other, device="cpu"):
        texts = (fingerprint.to_text(fingerprint.fold(each)) for each in (points, other))
        return fingerprint.same(*texts, on_one_device=device == "cpu")

    assert same(points * (1 + 2e-6 * points[::-1]))
    for dimension in (0, 777, 4999):
        changed = points.copy()
        changed[:, dimension] *= -1
        assert (same(changed), same(changed, "cuda (A100)")) == (False, None)
    assert (same(points, "cuda (A100)"), same(points[::-1], "cuda (A100)")) == (True, False)
