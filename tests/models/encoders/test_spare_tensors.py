"""A tensor that the architecture lacks is excused by its place, and never by its name."""

import pytest
import timm
import torch
from own_models import CELL, assert_measures, redrawn, timm_features
from torch import nn

from encoder_probe import ProbeError, probe

WIDTH = 64  # of test_vit


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def under(prefix, module):
    return {f"{prefix}.{key}": value for key, value in module.state_dict().items()}


def mlp(*widths):
    return nn.Sequential(*map(nn.Linear, widths, widths[1:]))


def save(architecture, more, prefix=""):
    model = redrawn(timm.create_model(architecture))
    torch.save({prefix + key: value for key, value in model.state_dict().items()} | more, "last.pt")
    return model


IN_THE_BACKBONE = {
    "a gate with a head's name": ("test_resnet", under("layer1.0.se.fc", mlp(32, 4, 32))),
    "a gate in the last block": ("test_resnet", under("layer4.0.classifier", mlp(96, 4, 96))),
    "a further stage": ("test_resnet", under("layer5.0.conv1", nn.Conv2d(96, 200, 3))),
    "a layer before the stem": ("test_resnet", under("decoder", nn.Conv2d(3, 3, 1))),
    "prompts": ("test_vit", {"head_tokens": torch.ones(1, 5, WIDTH)}),
    "prompts in a table": ("test_vit", under("text_prompts", nn.Embedding(5, WIDTH))),
    "prompts in a list": ("test_vit", {"deep.0": torch.ones(1, 5, WIDTH), "deep.1": torch.ones(1, 5, WIDTH)}),
    "adapters": ("test_vit", under("pooler", nn.ModuleList([mlp(WIDTH, 8, WIDTH), mlp(WIDTH, 8, WIDTH)]))),
    "a norm in an empty slot": ("test_vit", under("norm_pre", nn.LayerNorm(WIDTH))),
    "a norm of queries": ("test_vit", under("blocks.5.attn.q_norm", nn.LayerNorm(32))),
}
IN_A_HEAD = {
    "a projector under any name": ("test_resnet", under("g", mlp(96, 96, 32))),
    "a deeper classifier": ("test_resnet", under("fc", mlp(96, 96, 96))),
    "a classifier under any name": ("test_vit", under("out", nn.Linear(WIDTH, 10))),
    "a temperature": ("test_vit", {"scale": torch.ones(())}),
    "a masked autoencoder's decoder": (
        "test_vit",
        under("to_small", nn.Linear(WIDTH, 24))
        | under("small_blocks", mlp(24, 48, 24))
        | {"mask_token": torch.ones(1, 1, 24), "small_positions": torch.ones(1, 101, 24)},
    ),
}


@pytest.mark.parametrize("case", IN_THE_BACKBONE)
def test_one_that_may_change_the_embedding_is_refused(case):
    architecture, more = IN_THE_BACKBONE[case]
    save(architecture, more)
    with pytest.raises(ProbeError, match=f"has {next(iter(more))}, for which"):
        probe(f"timm:{architecture}", weights="last.pt", **CELL)


@pytest.mark.parametrize("case", IN_A_HEAD)
def test_a_heads_is_left_out(case):
    architecture, more = IN_A_HEAD[case]
    assert_measures(f"timm:{architecture}", timm_features(save(architecture, more)), weights="last.pt")


def test_prompts_beside_the_backbone_are_refused_unless_the_backbone_alone_is_named():
    heads = under("net.predictor", mlp(WIDTH, 8, WIDTH)) | {"net.queue": torch.ones(16, WIDTH)}
    model = save("test_vit", heads, "net.vit.")
    assert_measures("timm:test_vit", timm_features(model), weights="last.pt")
    save("test_vit", heads | {"net.learnt": torch.ones(1, 5, WIDTH)}, "net.vit.")
    with pytest.raises(ProbeError, match="has learnt, for which"):
        probe("timm:test_vit", weights="last.pt", **CELL)
    assert_measures("timm:test_vit", timm_features(model), weights="last.pt#net.vit")


def test_a_backbone_in_a_sequential_is_known_by_its_numbers():
    model = redrawn(timm.create_model("test_resnet"))
    layers = list(model.children())[:-1]
    torch.save(under("backbone", nn.Sequential(*layers, nn.Flatten(), mlp(96, 32))), "last.pt")
    assert_measures("timm:test_resnet", timm_features(model), weights="last.pt")
    torch.save(under("backbone", nn.Sequential(*(each for each in layers if each is not model.maxpool))), "last.pt")
    with pytest.raises(ProbeError, match="python: factory"):
        probe("timm:test_resnet", weights="last.pt", **CELL)
