"""A checkpoint is measured with the normalisation, size and construction that it states."""

import argparse
from functools import partial
from pathlib import Path

import open_clip
import pytest
import timm
import torch
import torchvision
import transformers as tf
import yaml
from omegaconf import OmegaConf
from own_models import CELL, assert_measures, redrawn, timm_features
from report_commands import stored_commands
from torch import nn

from encoder_probe import ProbeError, probe

MEAN, STD = [0.74, 0.53, 0.7], [0.12, 0.17, 0.11]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
VIT = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


ARGUMENTS = {"model": "test_resnet", "mean": MEAN, "std": STD, "img_size": 48, "input_size": None}
STATEMENTS = {
    "timm's arguments": lambda: {"args": argparse.Namespace(**ARGUMENTS)},
    "Lightning's": lambda: {"hyper_parameters": {"mean": MEAN, "std": STD, "image_size": 48, "input_size": 96}},
    "OmegaConf's": lambda: {"cfg": OmegaConf.create({"data": {"mean": MEAN, "std": STD, "img_size": 48}})},
    "a file beside it": lambda: Path("args.yaml").write_text(yaml.safe_dump(ARGUMENTS)) and {},
    "a processor beside it": lambda: (
        tf.ViTImageProcessor(image_mean=MEAN, image_std=STD).save_pretrained(".") and {"args": {"img_size": 48}}
    ),
    "buffers": lambda: {
        "net": {"pixel_mean": 255 * torch.tensor(MEAN).view(3, 1, 1), "pixel_std": 255 * torch.tensor(STD)},
        "args": {"input_size": 48},
    },
}


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_training_runs_preprocessing_is_used(statement, trusted):
    model = redrawn(timm.create_model("test_resnet"))
    torch.save({"state_dict": model.state_dict()} | STATEMENTS[statement](), "last.pt")
    settings = {"weights": "last.pt", "trust_remote_code": trusted}
    assert assert_measures("timm:test_resnet", timm_features(model), MEAN, STD, **settings).input_size == 48


def test_the_users_size_comes_first_and_is_in_the_reports_command():
    model = redrawn(timm.create_model("test_resnet"))
    torch.save({"state_dict": model.state_dict(), "args": ARGUMENTS}, "last.pt")
    settings = {"weights": "last.pt", "input_size": 40, "out": "out", "report": False}
    cube = assert_measures("timm:test_resnet", timm_features(model), MEAN, STD, **settings)
    assert cube.input_size == stored_commands("out", "thresholds")[0]["input_size"] == 40


def test_timms_arguments_build_the_model_and_another_architecture_is_refused():
    model = redrawn(timm.create_model("test_resnet", global_pool="max", act_layer="gelu"))
    arguments = {"model": "test_resnet", "gp": "max", "model_kwargs": {"act_layer": "gelu"}}
    torch.save({"state_dict": model.state_dict(), "args": argparse.Namespace(**arguments)}, "last.pt")
    assert_measures("timm:test_resnet", timm_features(model), weights="last.pt")
    torch.save({"state_dict": model.state_dict(), "args": {"model": "resnet18"}}, "last.pt")
    with pytest.raises(ProbeError, match="Use encoder=timm:resnet18"):
        probe("timm:test_resnet", weights="last.pt", **CELL)


@pytest.mark.parametrize("model_args", [{}, {"img_size": 64}])
def test_a_timm_vit_of_another_size_as_a_file_and_a_folder(model_args):
    model = redrawn(timm.create_model("test_vit", img_size=64))
    torch.save(model.state_dict(), "last.pt")
    timm.models.save_for_hf(model, "model", model_args=model_args, safe_serialization=True)
    for name, weights in (("timm:test_vit", "last.pt"), ("timm:test_vit", "model"), ("timm:model", None)):
        assert assert_measures(name, timm_features(model), weights=weights).input_size == 64


def test_an_open_clip_run_with_its_own_size_activation_and_normalisation(monkeypatch):
    text = {"context_length": 4, "vocab_size": 10, "width": 64, "heads": 2, "layers": 1}
    config = {"embed_dim": 12, "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16}}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config | {"text_cfg": text})
    model = redrawn(open_clip.create_model("Tiny", force_image_size=48, force_quick_gelu=True))
    Path("run/checkpoints").mkdir(parents=True)
    lines = (
        "force_image_size: None",
        "force_quick_gelu: True",
        f"image_mean: {MEAN}",
        f"image_std: {STD}",
        "model: Tiny",
    )
    Path("run/params.txt").write_text("\n".join(lines))
    torch.save({"state_dict": model.state_dict()}, "run/checkpoints/epoch_1.pt")
    cube = assert_measures("open_clip:Tiny", model.encode_image, MEAN, STD, weights="run/checkpoints/epoch_1.pt")
    assert (cube.input_size, cube.activation) == (48, "QuickGELU")


@pytest.fixture
def base():
    tf.ViTModel(tf.ViTConfig(**VIT, image_size=32)).save_pretrained("base")
    tf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("base")


@pytest.mark.parametrize("place", ["run/checkpoint-5", "run"])
def test_a_trainers_folder_brings_its_processor_and_config_and_needs_no_pooler(base, place):
    tuned = redrawn(tf.ViTForImageClassification(tf.ViTConfig(**VIT, image_size=48, hidden_act="relu")))
    tuned.save_pretrained("run/checkpoint-5")
    tf.ViTImageProcessor(size={"height": 48, "width": 48}, image_mean=MEAN, image_std=STD).save_pretrained(place)
    cube = assert_measures("hf:base", lambda x: tuned.vit(x)[0][:, 0], MEAN, STD, weights="run/checkpoint-5")
    assert (cube.input_size, cube.readout) == (48, "class token")


def test_a_transformers_vit_of_another_size_in_a_bare_file(base):
    torch.save((tuned := redrawn(tf.ViTModel(tf.ViTConfig(**VIT, image_size=48)))).state_dict(), "last.pt")
    assert assert_measures("hf:base", lambda x: tuned(x).pooler_output, weights="last.pt").input_size == 48
    resampled = partial(tuned, interpolate_pos_encoding=True)
    smaller = assert_measures("hf:base", lambda x: resampled(x).pooler_output, weights="last.pt", input_size=32)
    assert smaller.input_size == 32
    assert probe("hf:base", weights="untrained", input_size=48, **CELL).input_size == 48


@pytest.mark.parametrize("has_head", [True, False])
def test_a_torchvision_classifier_gets_its_normalisation_and_gives_its_features(has_head):
    model = redrawn(torchvision.models.resnet18())
    features = nn.Sequential(*list(model.children())[:-1])
    model.fc = model.fc if has_head else nn.Identity()
    assert_measures(model, features, *IMAGENET, input_size=32)


def test_a_part_of_a_librarys_model_is_refused():
    parts = (timm.create_model("test_resnet", features_only=True), torchvision.models.resnet18().layer1[0])
    for part in parts:
        with pytest.raises(ProbeError, match="its preprocessing is unknown"):
            probe(part, **CELL)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, images):
        return self.inner(2 * images - 1)


@pytest.mark.parametrize("is_batch_free", [True, False])
def test_an_exported_module_alone_and_in_a_wrapper(is_batch_free):
    model = redrawn(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten()))
    shapes = ({0: torch.export.Dim("batch")},) if is_batch_free else None
    exported = torch.export.export(model, (torch.rand(4, 3, 6, 6),), dynamic_shapes=shapes).module()
    assert assert_measures(exported, model, 0, 1).input_size == 6
    assert_measures(wrapper := Wrapper(exported), model, input_size=6)
    assert wrapper.training
    with pytest.raises(NotImplementedError):
        exported.train()
