"""Projects the time of `+sweep=all` from one cell of each roster architecture, with random weights."""

import math
import sys
from collections import defaultdict
from functools import partial

import torch

from encoder_probe.errors import describe
from encoder_probe.experiments.thresholds.guard import CHECKED, Guard
from encoder_probe.models.devices import timed
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from jobs.speed.targets import Target
from jobs.support.markdown import print_rows
from jobs.support.random_weights import with_random_weights


def _seconds_per_cell(embedder: Embedder, stimuli: Stimuli) -> dict[str, float]:
    """Time a whole cell on a GPU, and scale up one batch on a CPU. fp16 includes its check."""
    guard = Guard(embedder, stimuli, "fp16")
    reference, samples = stimuli.for_scene(0)
    timed_samples = samples if embedder.on_gpu else samples[: embedder.batch_size]
    per_pass = {}
    for precision, measure in (("fp32", guard.uncentred), ("fp16", guard.in_half)):
        measure(reference, timed_samples)  # warms up, and settles the batch size
        _, seconds = timed(partial(measure, reference, timed_samples), embedder.device)
        per_pass[precision] = seconds / len(timed_samples)
    check = (CHECKED + 1) * per_pass["fp32"]
    return {"fp32": len(samples) * per_pass["fp32"], "fp16": len(samples) * per_pass["fp16"] + check}


def run(device: torch.device, specs: list[str] | None = None) -> list[Target]:
    """Print a total for each precision, since random weights cannot show which the guard would allow."""
    stimuli = build_stimuli(Protocol())
    minutes: dict[str, float] = defaultdict(float)
    rows = []
    failed = 0
    for spec in specs or registry.roster():
        print(f"{spec}: one cell", file=sys.stderr, flush=True)
        try:
            seconds = _seconds_per_cell(Embedder(with_random_weights(spec), device, "fp32", None), stimuli)
        except Exception as error:
            rows.append({"encoder": spec, "s a cell in fp32": f"FAILED, {describe(error)}"})
            failed += 1
            continue
        row = {"encoder": spec}
        for precision, per_cell in seconds.items():
            row[f"s a cell in {precision}"] = f"{per_cell:.3g}"
            minutes[precision] += per_cell * stimuli.protocol.cells / 60
        rows.append(row)
    print_rows(rows)
    if failed:  # a total would be too low
        minutes = dict.fromkeys(minutes, math.nan)
    heading = "+sweep=all on this device, without loading"
    print_rows([{heading: precision, "minutes": f"{total:.3g}"} for precision, total in minutes.items()])
    return [Target("roster architectures that failed", failed, "≤", 0)]
