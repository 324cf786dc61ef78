"""Builds every roster architecture with random weights, and runs it in fp32 and in centred fp16.

It needs no network, and says nothing of the published weights. Exits 1 where one fails.
"""

import argparse
import sys
from collections.abc import Sequence

import torch

from encoder_probe.errors import describe
from encoder_probe.experiments.thresholds.guard import TOLERANCE
from encoder_probe.models.devices import choose_device
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.encoders.vetting import vetted_fingerprint
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from jobs.random_weights import with_random_weights
from jobs.speed.precision import accuracy
from jobs.speed.targets import Target


def check(spec: str, device: torch.device) -> str:
    """Check it on two cells of two samples."""
    torch.manual_seed(0)
    encoder = with_random_weights(spec)
    stimuli = build_stimuli(Protocol(hues=(40, 220), chromas=(20,), samples=2))
    vetted_fingerprint(embedder := Embedder(encoder, device, "fp32", 4))
    half = accuracy(embedder, stimuli, ["fp16"])["fp16"]
    if not half.typical_chord >= 0:
        raise ValueError("the embeddings are zero or not finite")
    facts = [f"{encoder.size[0]} px", encoder.readout, f"{'flat' if encoder.flat_maps else 'full'} maps"]
    facts += [f"{half.share_in_half:.1%} in half", f"{max(half.errors):.3%} off chords of {half.typical_chord:.0e}"]
    if max(half.errors) > TOLERANCE:
        facts.append("FALLS BACK to fp32")
    return ", ".join(facts)


def run(device: torch.device, specs: Sequence[str]) -> list[Target]:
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
    (target,) = run(choose_device("auto"), parser.parse_args().specs)
    return int(not target.met)


if __name__ == "__main__":
    sys.exit(main())
