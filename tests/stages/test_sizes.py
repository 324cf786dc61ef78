"""The image size is part of a row's identity, and a name stays as it was typed."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers as tf
from toy_encoders import layered

from encoder_probe import ProbeError, embed, probe, report
from encoder_probe.scores.controls import control_pairs
from encoder_probe.store.cubes import open_cube

LAYERED = "python:toy_encoders:layered"
CELLS = {"hues": [0, 120, 240], "chromas": [20], "samples": 20}
TYPED = (f"encoder={LAYERED}", "protocol.hues=0", "protocol.chromas=20", "protocol.samples=20")
pytestmark = pytest.mark.usefixtures("no_workers")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sizes(out="out"):
    return open_cube(Path(out, "thresholds.zarr")).input_size.to_series().to_dict()


def test_a_list_may_have_one_model_at_two_sizes_and_they_are_no_runs_of_one_group():
    cube = probe([{"encoder": LAYERED, "input_size": size, "group": "mine"} for size in (8, 16)], **CELLS)
    assert cube.input_size.to_series().to_dict() == {f"{LAYERED}+8px": 8, f"{LAYERED}+16px": 16}
    assert set(report.leaderboard(cube).encoder) == {"mine+8px", "mine+16px"}


def test_a_checkpoint_has_the_control_of_its_own_size():
    torch.save({key: 1.1 * each for key, each in layered().state_dict().items()}, "tuned.pt")
    cube = probe(LAYERED, weights="tuned.pt", control="pretrained", input_size=[8, 16], **CELLS)
    assert set(control_pairs(cube)) == {(f"{LAYERED}@tuned.pt+{n}px", f"{LAYERED}+{n}px") for n in (8, 16)}


def test_remove_and_rename_take_only_the_row_of_the_size_named(command):
    command(*TYPED, "input_size=8", "out=out")
    for change in (["stage=remove"], ["stage=rename", "label=other"]):
        outcome = command(*change, TYPED[0], "input_size=16", "out=out")
        assert (outcome.code, "at 16 px" in outcome.text, sizes()) == (2, True, {LAYERED: 8})
    command(*TYPED, "input_size=[12,16]", "out=out")
    assert command("stage=remove", TYPED[0], "input_size=16", "out=out").code == 0
    assert sizes() == {LAYERED: 8, f"{LAYERED}+12px": 12}


def test_a_merge_keeps_both_sizes(command):
    for size in (8, 16):
        command(*TYPED, f"input_size={size}", f"out=at{size}")
    assert command("stage=merge", "sources=[at8,at16]", "out=out").code == 0
    assert sizes() == {LAYERED: 8, f"{LAYERED}+16px": 16}


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_pretrained_timm_model_runs_at_another_size(name):
    model = timm.create_model(name).eval()
    timm.models._hub.save_for_hf(model, "model", safe_serialization=True)
    if name == "test_vit":
        model.set_input_size((64, 64))
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    images = torch.rand(2, 3, 64, 64)
    expected = model.forward_head(model.forward_features((images - mean) / std), pre_logits=True)
    np.testing.assert_allclose(embed("timm:model", images, input_size=64), expected.detach(), atol=1e-4)


def test_a_transformers_model_runs_at_another_size_or_says_that_it_cannot():
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = tf.ViTModel(tf.ViTConfig(**small, image_size=32, patch_size=16)).eval()
    for part in (model, tf.ViTImageProcessor(size={"height": 32, "width": 32})):
        part.save_pretrained("model")
    images = torch.rand(2, 3, 64, 64)
    expected = model(2 * images - 1, interpolate_pos_encoding=True).pooler_output
    np.testing.assert_allclose(embed("hf:model", images, input_size=64), expected.detach(), atol=1e-4)
    with pytest.raises(ProbeError, match="Choose another input_size"):
        embed("hf:model", images, input_size=8)


@pytest.mark.parametrize(
    "setting", ["group=0.10", "control=1e3", "discrimination.pictures=2025_12_25", "naming.colors=007"]
)
def test_a_setting_that_takes_text_keeps_it_as_typed(command, setting):
    key, value = setting.split("=")
    assert f"{key.rpartition('.')[2]}: '{value}'" in command("--cfg", "job", setting).text
