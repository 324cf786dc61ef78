"""Projects the time of `+sweep=all` from a few batches of each roster architecture, with random weights."""

import math
import sys
import time

import torch

from encoder_probe.devices import wait_for
from encoder_probe.encoders import registry
from encoder_probe.encoders.runner import Runner
from encoder_probe.errors import describe
from encoder_probe.thresholds.field import Palette
from encoder_probe.thresholds.protocol import Protocol
from encoder_probe.thresholds.solvers import GUARD_CELLS
from encoder_probe.thresholds.stimuli import build_stimuli
from jobs.markdown import print_rows
from jobs.random_weights import with_random_weights
from jobs.speed.targets import Target


def _seconds_per_pass(runner: Runner, precision: str) -> float:
    runner.precision = precision
    if runner.on_gpu:  # warms up, and settles the batch size; on a CPU, trying flat maps has warmed it
        runner.embed(torch.rand(runner.batch_size, 3, device=runner.device))
    colors = torch.rand(runner.step, 3, device=runner.device)
    wait_for(runner.device)
    start = time.perf_counter()
    runner.embed(colors)
    wait_for(runner.device)
    return (time.perf_counter() - start) / len(colors)


def sweep_seconds(per_pass: dict[str, float], passes: int, guard_passes: int) -> dict[str, float]:
    """By the precision that the guard settles on. It runs only where there is a choice, and tries both."""
    guard = guard_passes * sum(per_pass.values()) if len(per_pass) > 1 else 0
    return {precision: guard + passes * seconds for precision, seconds in per_pass.items()}


def run(device: torch.device, specs: list[str] | None = None) -> list[Target]:
    """Random weights cannot show the guard's verdict, so a GPU gets a total for each verdict."""
    protocol = Protocol()
    passes = len(Palette.of(build_stimuli(protocol)).srgb)
    totals = dict.fromkeys(("fp32", "fp16") if device.type == "cuda" else ("fp32",), 0.0)
    rows, failed = [], 0
    for spec in specs or registry.roster():
        print(f"{spec}: a few batches", file=sys.stderr, flush=True)
        try:
            runner = Runner(with_random_weights(spec), device, "fp32", None)
            per_pass = {precision: _seconds_per_pass(runner, precision) for precision in totals}
        except Exception as error:
            rows.append({"encoder": spec, "maps": f"FAILED, {describe(error)}"})
            failed += 1
            continue
        rows.append({"encoder": spec, "maps": "flat" if runner.encoder.flat_maps else "full"})
        for precision, seconds in sweep_seconds(per_pass, passes, GUARD_CELLS * (protocol.samples + 1)).items():
            totals[precision] += seconds
            rows[-1][f"minutes in {precision}"] = f"{seconds / 60:.1f}"
        del runner
    print_rows(rows)
    for precision, seconds in totals.items():
        hours = math.nan if failed else seconds / 3600
        print(f"+sweep=all on this one device, all in {precision}, without loading: about {hours:.3g} hours\n")
    return [Target("roster architectures that failed", failed, "≤", 0)]
