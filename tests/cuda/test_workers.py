"""The command line's workers, on one GPU and on two."""

import os

import pytest
import torch
from toy_encoders import SMALL

from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.gpu
ON_GPU = (*SMALL[:-1], "device=auto")
TWO_TOYS = "encoder=python:toy_encoders:smooth,python:toy_encoders:other"


@pytest.fixture
def two_gpus(monkeypatch):
    if os.environ.get("ON_STAND_IN"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    elif torch.cuda.device_count() < 2:
        pytest.skip("one GPU only")
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:2]


def test_a_worker_takes_the_gpu_and_half_precision(command, tmp_path):
    assert command("encoder=python:toy_encoders:feature_map", "readout=mean", *ON_GPU, f"out={tmp_path}").code == 0
    cube = open_cube(tmp_path / "thresholds.zarr")
    assert (cube.device.item()[:4], cube.solver.item(), cube.precision.item()) == ("cuda", "exact", "fp16")


def test_every_gpu_gets_a_worker_of_its_own(command, two_gpus, tmp_path, monkeypatch):
    (meeting := tmp_path / "meeting").mkdir()
    monkeypatch.setenv("TOY_MEETING", str(meeting))
    encoders = "encoder=python:toy_encoders:left,python:toy_encoders:right"
    assert command(encoders, *ON_GPU, f"out={tmp_path / 'out'}").code == 0
    assert (meeting / "right").read_text() == two_gpus[1]
    assert all(each.startswith("cuda") for each in open_cube(tmp_path / "out/thresholds.zarr").device.values)


@pytest.mark.skipif(not os.environ.get("ON_STAND_IN"), reason="it takes a GPU's memory away")
@pytest.mark.parametrize(
    ("room", "full", "code"),  # 100 bytes hold the first trial of a GPU, and no model
    [(100, "5", 0), (1, "3", 0), (100, "35", 1), (1, "35", 2)],
)
def test_a_full_gpu_costs_no_model_while_another_is_free(command, two_gpus, tmp_path, monkeypatch, room, full, code):
    for gpu in full:
        monkeypatch.setenv(f"STAND_IN_BYTES_{gpu}", str(room))
    outcome = command(TWO_TOYS, *ON_GPU, f"out={tmp_path}")
    assert (outcome.code, "trying another GPU" in outcome.text) == (code, True), outcome.text
    if code == 0:
        free = set(two_gpus) - set(full)
        assert set(open_cube(tmp_path / "thresholds.zarr").device.values) == {f"cuda (stand-in A100 {free.pop()})"}
