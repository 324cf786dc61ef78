import shutil

import numpy as np
import pytest
import timm
import torch
import toy_encoders
import xarray as xr
from toy_encoders import SMALL

from encoder_probe import probe
from encoder_probe.experiments.layers.taps import choose_layers, list_layers
from encoder_probe.models.encoders.backends import timm_backend
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.usefixtures("no_workers")
LAYERED = ("encoder=python:toy_encoders:layered", *SMALL)


@pytest.mark.parametrize("solver", ["exact", "adaptive"])
def test_each_layer_scores_as_the_model_cut_off_there_in_shared_passes(command, tmp_path, monkeypatch, solver):
    model, seen = toy_encoders.layered(), []
    heads = [torch.nn.Sequential(toy_encoders.layered()[:end], torch.nn.Flatten()) for end in (1, 2, 5)]
    model.register_forward_pre_hook(lambda _, inputs: toy_encoders.remember(seen, inputs[0][:, :, 0, 0]))
    monkeypatch.setattr(toy_encoders, "layered", lambda: model)
    assert (
        command(
            "stage=layers", *LAYERED, "layers.names=[1,0]", f"solver={solver}", "array_task=0", f"out={tmp_path}"
        ).code
        == 0
    )
    command("stage=collect", f"out={tmp_path}")
    cube = open_cube(tmp_path / "layers.zarr").isel(encoder=0)
    assert cube.layer_name.values.tolist() == ["0", "1", "(output)"]
    assert (cube.iou[0] != cube.iou[1]).any()  # the ReLU did not overwrite its input
    for scores, head in zip(cube.iou, heads, strict=True):
        alone = probe(head, hues=[0, 200], chromas=[5, 80], samples=60, input_size=4, solver=solver, device="cpu")
        np.testing.assert_allclose(scores, alone.iou[0])
    colors = torch.cat(seen[1:])  # the first pass lists the layers
    assert len(colors.unique(dim=0)) == len(colors)


def test_blocks_are_found_in_real_architectures():
    def embedder(name):
        return Embedder(timm_backend.adapt(timm.create_model(name)), torch.device("cpu"), "fp32", None)

    assert list(choose_layers(embedder("resnet18"), None, 3)) == ["layer1.0", "layer3.0", "layer4.1"]
    assert list(choose_layers(embedder("test_vit"), None, 2)) == ["blocks.0", "blocks.5"]
    assert list_layers(embedder("swin_tiny_patch4_window7_224"))["layers.0.blocks.0"] == 96  # channels last


def test_layers_are_listed_and_a_wrong_name_gets_the_valid_ones(command, tmp_path):
    assert "  2  (16 wide" in command("stage=list_layers", *LAYERED).text
    outcome = command("stage=layers", *LAYERED, "layers.names=[conv]", "array_task=0", f"out={tmp_path}")
    assert outcome.code == 1
    assert "no layer 'conv'" in outcome.text
    assert "0, 1, 2, 3 and 4" in outcome.text


def test_baselines_stand_beside_layers_in_the_cube_and_the_report(command, tmp_path, browse):
    settings = ("stage=layers", *LAYERED, "encoder=baseline:srgb,python:toy_encoders:layered", f"out={tmp_path}")
    assert command(*settings, "layers.count=2", report=True).code == 0
    cube = open_cube(tmp_path / "layers.zarr")
    assert cube.miou.notnull().values.tolist() == [[True, False, False], [True] * 3]
    page = browse(tmp_path)
    assert page.locator("#layers_by_depth tbody tr").count() == 4
    assert "layers.count=2" in page.inner_text("#methods")
    shutil.rmtree(tmp_path / "parts")
    assert "layers=2 blocks, not 3 blocks" in command(*settings, "layers.count=3").text
    command("stage=collect", f"out={tmp_path}")
    xr.testing.assert_identical(open_cube(tmp_path / "layers.zarr"), cube)
