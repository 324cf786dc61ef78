"""Builds every roster architecture with random weights, and runs it in fp32 and in centred fp16.

With --files, it loads each from a file in the layout that its library says is published.
It needs no network, and has not seen the published files themselves. Exits 1 where one fails.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from encoder_probe.errors import describe
from encoder_probe.experiments.thresholds.guard import TOLERANCE
from encoder_probe.models.devices import choose_device
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.encoders.embedder import ROUNDING, Embedder, relative_error
from encoder_probe.models.encoders.vetting import vetted_fingerprint
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.weights import hub
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from jobs.speed.precision import accuracy
from jobs.speed.targets import Target
from jobs.support.published_files import library_embedding, published_model, write_published
from jobs.support.random_weights import with_random_weights


def check(spec: str, device: torch.device) -> str:
    """Run an architecture in fp32 and in centred fp16, on two cells of two samples, and describe how it did."""
    torch.manual_seed(0)
    encoder = with_random_weights(spec)
    stimuli = build_stimuli(Protocol(hues=(40, 220), chromas=(20,), samples=2))
    embedder = Embedder(encoder, device, "fp32", 4)
    vetted_fingerprint(embedder)
    half = accuracy(embedder, stimuli, ["fp16"])["fp16"]
    if not half.typical_chord >= 0:  # which catches NaN
        raise ValueError("the embeddings are zero or not finite")
    facts = [
        f"{encoder.size[0]} px",
        encoder.readout,
        "flat maps" if encoder.flat_maps else "full maps",
        f"{half.share_in_half:.1%} in half",
        f"{max(half.errors):.3%} off chords of {half.typical_chord:.0e}",
    ]
    if max(half.errors) > TOLERANCE:
        facts.append("FALLS BACK to fp32")
    return ", ".join(facts)


def check_file(spec: str, _: torch.device) -> str:
    """Check that we load its file whole, and then embed as the model that wrote it does."""
    torch.manual_seed(0)
    model = published_model(spec)
    with TemporaryDirectory() as cache, patch("huggingface_hub.constants.HF_HUB_CACHE", cache), hub.cache_only():
        write_published(spec, model, Path(cache))
        encoder = loading.load(registry.parse(spec), EncoderOptions()).to(torch.device("cpu"))
    image = torch.rand(1, 3, *encoder.size)
    with torch.no_grad():
        error = relative_error(encoder(image), library_embedding(spec, model, encoder.normalise(image)))
    if not error <= ROUNDING:
        raise ValueError(f"its embedding is {error:.1e} off its library's")
    return f"{encoder.readout}, {error:.0e} off its library's"


def run(device: torch.device, specs: Sequence[str], check: Callable[[str, torch.device], str] = check) -> list[Target]:
    failed = 0
    for spec in specs:
        try:
            outcome = f"ok, {check(spec, device)}"
        except Exception as error:
            failed += 1
            outcome = f"FAILED, {describe(error)}"
        print(f"{spec}: {outcome}", flush=True)
    print(f"{len(specs) - failed} of {len(specs)} architectures ran.\n")
    return [Target("roster architectures that fail in centred fp16", failed, "≤", 0)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", default=registry.roster())
    parser.add_argument("--files", action="store_true", help="load each from a file in its published layout")
    args = parser.parse_args()
    (target,) = run(choose_device("auto"), args.specs, check_file if args.files else check)
    return int(not target.met)


if __name__ == "__main__":
    sys.exit(main())
