"""`weights=FILE`, in the layouts that training tools save."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers as tf
from omegaconf import OmegaConf
from own_models import CELL, assert_measures, redrawn, timm_features
from safetensors.torch import save_file
from torch import nn

from encoder_probe import ProbeError, probe

NET = "timm:test_resnet.r160_in1k"
VIT = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def net(seed=0, **options):
    return redrawn(timm.create_model("test_resnet", num_classes=7, **options), seed)


def under(prefix, model):
    return {prefix + key: value for key, value in model.state_dict().items()}


def lightning(model):
    settings = {"config": OmegaConf.create({"lr": [0.1]}), "root": Path("data"), "counts": defaultdict(list, a=[1])}
    state = under("net.backbone._orig_mod.", model) | {"net.probe.weight": torch.ones(3, 3)}
    optimizer = torch.optim.AdamW(model.parameters()).state_dict()
    return {
        "epoch": 3,
        "global_step": 800,
        "state_dict": state,
        "hyper_parameters": settings,
        "optimizer_states": [optimizer],
    }


LAYOUTS = {
    "a state dict": lambda model: model.state_dict(),
    "DataParallel": lambda model: {"model": under("module.", model)},
    "Lightning": lightning,
    "timm": lambda model: {"state_dict": model.state_dict(), "args": argparse.Namespace(lr=1), "metric": np.float64(3)},
    "no head": lambda model: {key: value for key, value in model.state_dict().items() if not key.startswith("fc.")},
    "a deeper head": lambda model: (
        model.state_dict() | {"fc.1.weight": torch.ones(2, 2), "projector.0.bias": torch.ones(2)}
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_models_own_distances(layout):
    torch.save(LAYOUTS[layout](model := net()), "last.ckpt")
    cube = assert_measures(NET, timm_features(model), weights="last.ckpt")
    assert (cube.encoder.item(), cube.paradigm.item()) == (f"{NET}@last.ckpt", "unknown")
    assert cube.parameters == sum(each.numel() for name, each in model.named_parameters() if not name.startswith("fc."))
    np.testing.assert_equal(cube.step.item(), 800 if layout == "Lightning" else np.nan)


@pytest.mark.hub
def test_the_published_weights_in_a_file_are_the_published_model():
    name = "timm:resnet18.a1_in1k"
    torch.save(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict(), "copy.pt")
    cube = probe(name, weights=[None, "copy.pt"], **CELL)
    np.testing.assert_array_equal(*cube.distance.values)
    assert len(set(cube.weights_sha256.values)) == 1


def test_safetensors_and_torchs_old_format():
    save_file((model := net()).state_dict(), "a.safetensors", {"step": "12"})
    torch.save(model.state_dict(), "model_340.pth", _use_new_zipfile_serialization=False)
    for name, step in (("a.safetensors", 12), ("model_340.pth", 340)):
        assert assert_measures(NET, timm_features(model), weights=name).step == step


@pytest.mark.parametrize("averaged", ["state_dict_ema", "state_dict.model_ema.module", "teacher"])
def test_of_two_sets_the_trained_one_is_taken_and_the_other_can_be_named(averaged, caplog):
    trained, average = net(0), net(1)
    torch.save(under(f"{averaged}.", average) | under("state_dict.model.", trained), "last.pt")
    assert assert_measures(NET, timm_features(trained), weights="last.pt").weights_set == "state_dict.model"
    assert f"took the weights under state_dict.model, and not {averaged.removesuffix('.module')}" in caplog.text
    assert_measures(NET, timm_features(average), weights=f"last.pt#{'teacher' if averaged == 'teacher' else 'ema'}")
    with pytest.raises(ProbeError, match="no weights under 'swa'"):
        probe(NET, weights="last.pt#swa", **CELL)


@pytest.mark.parametrize("name", ["layer2.0.conv1.weight", "bn1.running_var"])
def test_a_missing_tensor_is_named_even_where_the_average_has_it(name):
    state = net().state_dict()
    del state[name]
    torch.save({"state_dict": state, "state_dict_ema": net(1).state_dict()}, "last.pt")
    with pytest.raises(ProbeError, match=f"last.pt lacks {name}"):
        probe(NET, weights="last.pt", **CELL)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: net(layers=[1, 2, 1, 1]).state_dict(), "has layer2.1.conv1.weight, for which"),
        (lambda: net().state_dict() | {"bn1.weight": torch.ones(5)}, r"bn1.weight of shape \(5,\)"),
        (lambda: nn.Linear(5, 5).state_dict(), "No tensor"),
        (lambda: {"epoch": 3}, "no named tensors"),
    ],
)
def test_a_checkpoint_of_another_architecture_is_refused(state, message):
    torch.save(state(), "other.pt")
    with pytest.raises(ProbeError, match=message):
        probe(NET, weights="other.pt", **CELL)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1", b"PK\3\4 cut", b"<html>"])
@pytest.mark.parametrize("name", ["broken.ckpt", "broken.safetensors"])
def test_a_broken_file_is_named(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(ProbeError, match=name):
        probe(NET, weights=name, **CELL)


class Marker:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_no_code_is_unpickled_unless_the_user_says_so():
    torch.save({"state_dict": (model := net()).state_dict(), "extra": Marker()}, "code.pt")
    torch.save(model, "whole.pt")
    for name in ("code.pt", "whole.pt"):
        with pytest.raises(ProbeError, match="trust_remote_code=true"):
            probe(NET, weights=name, **CELL)
    assert not Path("ran").exists()
    assert_measures(NET, timm_features(model), weights="whole.pt", trust_remote_code=True)


def test_a_transformers_checkpoint_loads_under_its_saved_names_and_its_own():
    tf.ViTModel(tf.ViTConfig(**VIT), add_pooling_layer=False).save_pretrained("base")
    tf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("base")
    tuned = redrawn(tf.ViTForImageClassification(tf.ViTConfig(**VIT)))
    tuned.save_pretrained("checkpoint-500", max_shard_size="60KB")
    torch.save({"state_dict": under("model.", tuned)}, "last.ckpt")
    for name in ("last.ckpt", "checkpoint-500"):
        cube = assert_measures("hf:base", lambda x: tuned.vit(x).last_hidden_state[:, 0], weights=name)
    assert cube.step == 500


def test_an_open_clip_training_checkpoint_needs_no_tag(monkeypatch):
    text = {"context_length": 4, "vocab_size": 10, "width": 64, "heads": 2, "layers": 1}
    config = {"embed_dim": 12, "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16}}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config | {"text_cfg": text})
    model = redrawn(open_clip.CLIP(**config, text_cfg=text))
    torch.save({"epoch": 3, "state_dict": under("module.", model)}, "epoch_3.pt")
    normalisation = open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
    assert assert_measures("open_clip:Tiny", model.encode_image, *normalisation, weights="epoch_3.pt").epoch == 3


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = net(5)
        self.register_buffer("mean", torch.tensor(0.5))

    def forward(self, images):
        return timm_features(self.backbone)((images - self.mean) / 0.5)


def test_a_users_wrapper_takes_the_weights_of_its_backbone_and_is_not_changed():
    torch.save((model := net()).state_dict(), "backbone.pt")
    assert_measures(wrapper := Wrapper(), timm_features(model), weights="backbone.pt", input_size=32)
    torch.testing.assert_close(wrapper.backbone.state_dict(), net(5).state_dict())


@pytest.mark.parametrize(
    "name", ["hf:run/absent", "open_clip:run/epoch_3.pt", "timm:last.ckpt", "diffusers:run/x.safetensors"]
)
def test_a_local_path_never_goes_to_the_hub(name, monkeypatch):
    monkeypatch.setattr("encoder_probe.models.weights.hub._download", lambda *_: pytest.fail("The hub was asked."))
    Path("run").mkdir()
    with pytest.raises(ProbeError, match=r"no folder run/absent|add weights="):
        probe(name, **CELL)
