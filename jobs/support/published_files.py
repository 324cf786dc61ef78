"""Writes a roster entry's weights as its library says that they are published, with random values, into a cache."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from jobs.support.random_weights import stable_diffusion_vae

_COMMIT = "0" * 40
# timm reads these two from their authors' repositories, and converts them.
_VITAMIN = "vitamin_base_224.datacomp1b_clip"
_MOBILECLIP = "vit_base_mci_224.apple_mclip"
_APPLES_NAMES = (
    (r"patch_embed\.backbone\.(\d)\.conv", r"patch_emb.\1.block.conv"),
    (r"patch_embed\.backbone\.(\d)\.bn", r"patch_emb.\1.block.norm"),
    (r"^norm\.", "post_transformer_norm."),
    (r"\.norm1", ".pre_norm_mha.0"),
    (r"\.attn\.qkv", ".pre_norm_mha.1.qkv_proj"),
    (r"\.attn\.proj", ".pre_norm_mha.1.out_proj"),
    (r"\.norm2", ".pre_norm_ffn.0"),
    (r"\.mlp\.fc1", ".pre_norm_ffn.1"),
    (r"\.mlp\.fc2", ".pre_norm_ffn.4"),
    (r"^blocks\.", "transformer."),
)


def published_model(spec: str) -> Any:
    """Build the whole model that the entry's file holds, in the library that wrote it."""
    import open_clip
    import timm

    backend, _, name = spec.partition(":")
    if backend == "diffusers":
        return stable_diffusion_vae(name).eval()
    if backend == "open_clip" or name == _VITAMIN:
        architecture = "ViTamin-B" if name == _VITAMIN else name.partition("/")[0]
        return open_clip.create_model(architecture, pretrained_text=False).eval()
    return timm.create_model(name, num_classes=timm.get_pretrained_cfg(name).num_classes).eval()


def _in_apples_layout(model: nn.Module) -> dict[str, Tensor]:
    state = model.state_dict()
    del state["head.bias"]
    state["classifier.proj"] = state.pop("head.weight").T
    state["pos_embed.pos_embed.pos_embed"] = state.pop("pos_embed")[None]
    renamed = {}
    for key, tensor in state.items():
        for ours, theirs in _APPLES_NAMES:
            key = re.sub(ours, theirs, key)
        renamed[f"image_encoder.model.{key}"] = tensor
    return renamed


def _snapshot(cache: Path, repo: str) -> Path:
    root = cache / f"models--{repo.strip('/').replace('/', '--')}"
    (root / "refs").mkdir(parents=True)
    (root / "refs" / "main").write_text(_COMMIT)
    folder = root / "snapshots" / _COMMIT
    folder.mkdir(parents=True)
    return folder


def write_published(spec: str, model: Any, cache: Path) -> None:
    """Put `model` where a download would have put the entry."""
    import open_clip
    import timm

    backend, _, name = spec.partition(":")
    if backend == "diffusers":
        model.save_pretrained(_snapshot(cache, name) / "vae")
        return
    if backend == "open_clip":
        repo = open_clip.get_pretrained_cfg(*name.split("/"))["hf_hub"]
        torch.save(model.state_dict(), _snapshot(cache, repo) / "open_clip_pytorch_model.bin")
        return
    folder = _snapshot(cache, timm.get_pretrained_cfg(name).hf_hub_id)
    if name == _VITAMIN:
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    elif name == _MOBILECLIP:
        torch.save(_in_apples_layout(model), folder / "pytorch_model.bin")
    else:
        tensors = {key: tensor.contiguous() for key, tensor in model.state_dict().items()}
        save_file(tensors, folder / "model.safetensors")


def library_embedding(spec: str, model: Any, pixels: Tensor) -> Tensor:
    """Embed normalised pixels through the library's own calls."""
    if hasattr(model, "encode_image"):
        return model.encode_image(pixels)
    if spec.startswith("diffusers:"):
        return model.encode(pixels).latent_dist.mean.flatten(1)
    if spec.endswith(_MOBILECLIP):
        return model(pixels)
    return model.forward_head(model.forward_features(pixels), pre_logits=True)
