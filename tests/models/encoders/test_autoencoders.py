"""Autoencoders in the forms that people have them in, against diffusers' own loading."""

import re

import diffusers
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from encoder_probe import ProbeError, embed, probe
from encoder_probe.models.encoders.backends import diffusers_backend

IMAGES = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
# From diffusers' names to latent-diffusion's, for a VAE of one block.
ORIGINAL = (
    (r"(down|up)_blocks.0.resnets", r"\1.0.block"),
    ("mid_block.resnets.0", "mid.block_1"),
    ("mid_block.resnets.1", "mid.block_2"),
    ("mid_block.attentions.0.group_norm", "mid.attn_1.norm"),
    ("mid_block.attentions.0.to_out.0", "mid.attn_1.proj_out"),
    ("mid_block.attentions.0.to_", "mid.attn_1."),
    ("conv_norm_out", "norm_out"),
)
EARLIER = (("to_q", "query"), ("to_k", "key"), ("to_v", "value"), ("to_out.0", "proj_attn"))


def vae(seed):
    torch.manual_seed(seed)
    return diffusers.AutoencoderKL(block_out_channels=(32,), sample_size=16).eval()


def renamed(model, rules, prefix=""):
    state = {}
    for name, tensor in model.state_dict().items():
        for old, new in rules:
            name = re.sub(old, new, name)
        state[prefix + name] = tensor[:, :, None, None] if rules is ORIGINAL and tensor.ndim == 2 else tensor
    return state


FORMS = {
    "whole": lambda model: model.state_dict(),
    "earlier attention": lambda model: renamed(model, EARLIER),
    "ComfyUI": lambda model: renamed(model, ORIGINAL),
    "in a whole checkpoint": lambda model: renamed(model, ORIGINAL, "first_stage_model.") | {"model.x": torch.ones(1)},
}


@pytest.fixture
def base(tmp_path):
    vae(0).save_pretrained(tmp_path / "base")
    return f"diffusers:{tmp_path}/base"


@pytest.mark.parametrize("form", FORMS)
def test_weights_may_be_a_whole_vae_in_any_layout(tmp_path, base, form):
    tuned = vae(1)
    save_file(FORMS[form](tuned), path := tmp_path / "tuned.safetensors")
    expected = tuned.encode(2 * IMAGES - 1).latent_dist.mean.flatten(1)
    np.testing.assert_allclose(embed(base, IMAGES, weights=path), expected.detach(), atol=1e-4)
    tuned.save_pretrained(tmp_path / "tuned")
    trip = {"stage": "roundtrip", "steps": 2, "trips": 1}
    by_file, by_folder = probe(base, weights=path, **trip), probe(f"diffusers:{tmp_path}/tuned", **trip)
    np.testing.assert_allclose(by_file.delta_e[0], by_folder.delta_e[0], atol=1e-3)


def test_a_single_file_of_a_deeper_vae_is_refused(tmp_path, base):
    state = renamed(vae(1), ORIGINAL) | {"encoder.mid.block_3.conv1.weight": torch.ones(32, 32, 3, 3)}
    save_file(state, tmp_path / "deeper.safetensors")
    with pytest.raises(ProbeError, match="no place"):
        embed(base, IMAGES, weights=tmp_path / "deeper.safetensors")


def test_a_class_that_keeps_parts_in_fp32_loads(base, monkeypatch):
    expected = embed(base, IMAGES)
    monkeypatch.setattr(diffusers.AutoencoderKL, "_keep_in_fp32_modules", ["quant_conv"])
    np.testing.assert_array_equal(embed(base, IMAGES), expected)


def test_the_h3_models_take_imagenets_normalisation_under_either_name():
    for name in ("AutoencoderKLPH3Image", "AutoencoderKLPImageOSS"):
        model = type(name, (), {"config": {}})()
        assert tuple(diffusers_backend._mean_and_std(model)[0]) == pytest.approx((0.485, 0.456, 0.406))


def test_the_default_size_is_one_that_the_model_can_take(tmp_path):
    half = {"block_out_channels": (4,) * 7, "layers_per_block": (1,) * 7, "qkv_multiscales": ((),) * 7}
    config = {f"{part}_{key}": each for part in ("encoder", "decoder") for key, each in half.items()}
    diffusers.AutoencoderDC(latent_channels=4, **config).save_pretrained(tmp_path)
    assert embed(f"diffusers:{tmp_path}", ["#808080"]).size == 4 * (256 // 64) ** 2
