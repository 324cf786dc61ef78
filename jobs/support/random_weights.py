"""Architectures with random weights, for jobs that need no network. The product itself never uses them."""

from pathlib import Path
from typing import Any

import torch

from encoder_probe.errors import ProbeError
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.options import EncoderOptions


def with_random_weights(spec: str) -> Encoder:
    backend, _, name = spec.partition(":")
    if backend == "timm":
        from encoder_probe.models.encoders.backends import timm_backend

        return timm_backend.load_untrained(name, EncoderOptions())
    if backend == "open_clip":
        import open_clip

        from encoder_probe.models.encoders.backends import open_clip_backend

        open_clip_backend.registry_entry(name)  # checks the tag and its activation
        return open_clip_backend.adapt(open_clip.create_model(name.partition("/")[0], pretrained_text=False))
    from encoder_probe.models.encoders.backends import diffusers_backend

    options = EncoderOptions(input_size=registry.input_size(registry.parse(spec)))
    return diffusers_backend.adapt(stable_diffusion_vae(name), options)


def stable_diffusion_vae(name: str) -> Any:
    """Build the Stable Diffusion layout, which is written out since the VAEs' own configs are on the hub."""
    import diffusers

    is_version_3 = "stable-diffusion-3" in name
    return diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
        latent_channels=16 if is_version_3 else 4,
        use_quant_conv=not is_version_3,
        use_post_quant_conv=not is_version_3,
    )


def _transformer(name: str) -> tuple[Any, Any]:
    """Build a hub model and its image processor, from a config that is written out here."""
    import transformers as tf

    if name == "facebook/dinov2-small":
        config = tf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
        return tf.Dinov2Model(config), tf.BitImageProcessor(size={"shortest_edge": 256})
    if name == "google/vit-base-patch16-224":
        return tf.ViTForImageClassification(tf.ViTConfig(num_labels=1000)), tf.ViTImageProcessor()
    if name == "google/siglip-base-patch16-224":
        return tf.SiglipModel(tf.SiglipConfig()), tf.SiglipImageProcessor()
    raise ProbeError(f"The layout of {name} is on the hub only, so it cannot be built with random weights.")


def saved_with_random_weights(spec: str, parent: Path) -> str:
    """Save random weights under `parent`, so that several processes load the very same. Return the folder's spec."""
    backend, _, name = spec.partition(":")
    folder = (parent / name.replace("/", "--")).absolute()
    torch.manual_seed(0)
    if backend == "timm":
        import timm

        if not timm.is_model(name):
            raise ProbeError(f"timm has no architecture {name!r}.")
        # timm would start each residual branch at zero.
        arguments = {"zero_init_last": False} if name.startswith("resnet") else {}
        model = timm.create_model(name, **arguments)
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    else:
        for part in _transformer(name):
            part.save_pretrained(folder)
    return f"{backend}:{folder}"
