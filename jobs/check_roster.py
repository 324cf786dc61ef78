"""Builds every roster architecture with random weights and pushes a batch through our adapter.

It needs no network, and says nothing of the published weights. Exits 1 where one fails.
"""

import argparse
import sys
import time

import torch

from encoder_probe.devices import choose_device
from encoder_probe.encoders import registry
from encoder_probe.encoders.runner import Runner
from encoder_probe.errors import describe
from jobs.random_weights import with_random_weights


def check(spec: str) -> str:
    device = choose_device("auto")
    encoder = with_random_weights(spec)
    embeddings = Runner(encoder, device, "fp32", 2).embed(
        torch.tensor([[0.8, 0.2, 0.2], [0.2, 0.3, 0.8]], device=device)
    )
    if not embeddings.isfinite().all() or not embeddings.any(dim=1).all():
        raise ValueError("the embeddings are zero or not finite")
    maps = "flat" if encoder.flat_maps else "full"
    return f"{encoder.render.size[0]} px, {embeddings.shape[1]} wide, {encoder.readout}, {maps} maps"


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
