"""Builds every roster architecture with random weights and pushes a batch through our adapter.

It needs no network, and says nothing of the published weights. Exits 1 where one fails.
"""

import argparse
import sys
import time

import torch

from encoder_probe.devices import choose_device
from encoder_probe.encoders import registry
from encoder_probe.encoders.base import Encoder
from encoder_probe.encoders.options import EncoderOptions
from encoder_probe.encoders.runner import Runner
from encoder_probe.errors import describe


def with_random_weights(spec: str) -> Encoder:
    backend, _, name = spec.partition(":")
    if backend == "timm":
        import timm

        from encoder_probe.encoders import timm_backend

        config = timm.get_pretrained_cfg(name)
        return timm_backend.adapt(timm.create_model(name, pretrained=False, num_classes=config.num_classes))
    if backend == "open_clip":
        import open_clip

        from encoder_probe.encoders import open_clip_backend

        open_clip_backend.registry_entry(name)  # checks the tag and its activation
        return open_clip_backend.adapt(open_clip.create_model(name.partition("/")[0], pretrained_text=False))
    import diffusers

    from encoder_probe.encoders import diffusers_backend

    # The VAEs' own configs are on the hub, so this is the Stable Diffusion layout written out.
    third = "stable-diffusion-3" in name
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
        latent_channels=16 if third else 4,
        use_quant_conv=not third,
        use_post_quant_conv=not third,
    )
    return diffusers_backend.adapt(vae, registry.input_size(spec, EncoderOptions()))


def check(spec: str) -> str:
    device = choose_device("auto")
    encoder = with_random_weights(spec)
    embeddings = Runner(encoder, device, "fp32", 2).embed(
        torch.tensor([[0.8, 0.2, 0.2], [0.2, 0.3, 0.8]], device=device)
    )
    if not embeddings.isfinite().all() or not embeddings.any(dim=1).all():
        raise ValueError("the embeddings are zero or not finite")
    return f"{encoder.render.size[0]} px, {embeddings.shape[1]} wide, {encoder.readout}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", default=registry.roster())
    specs, failed = parser.parse_args().specs, 0
    for spec in specs:
        start = time.monotonic()
        try:
            outcome = f"ok, {check(spec)}"
        except Exception as error:
            failed += 1
            outcome = f"FAILED, {describe(error)}"
        print(f"{spec}: {outcome} ({time.monotonic() - start:.0f} s)", flush=True)
    print(f"{len(specs) - failed} of {len(specs)} architectures ran.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
