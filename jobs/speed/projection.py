"""Projects the time of `+sweep=all` from a few batches of each roster architecture, with random weights."""

import math
import sys
from collections import defaultdict
from functools import partial

import numpy as np
import torch

from encoder_probe.errors import describe
from encoder_probe.experiments.thresholds.adaptive import LATER_ROUNDS
from encoder_probe.experiments.thresholds.field import Palette
from encoder_probe.models.devices import fast_half_types, timed
from encoder_probe.models.encoders import registry
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.encoders.guard import TIME_SHARE
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from jobs.markdown import print_rows
from jobs.random_weights import with_random_weights
from jobs.speed.targets import Target

_ADAPTIVE_PASSES = 42  # for a cell: the most that a real encoder has needed on average
_AIM_MINUTES = 5


def _seconds_per_pass(embedder: Embedder, precision: str) -> float:
    """On a batch that mixes cells, as a round of the adaptive solver does."""
    embedder.precision = precision
    cells = embedder.cells_at_once(max(embedder.batch_size // LATER_ROUNDS, 1))
    anchors = np.random.default_rng(0).random((cells, 3), dtype=np.float32).repeat(LATER_ROUNDS, axis=0)
    embed = partial(embedder.embed, torch.from_numpy(anchors + np.float32(0.01)).to(embedder.device), anchors)
    embed()  # warms up, computes the anchors, and settles the batch size
    return timed(embed, embedder.device)[1] / len(anchors)


def sweep_seconds(per_pass: dict[str, float], passes: int, cells: int) -> float:
    """In the fastest arithmetic. Half precision also pays for an fp32 anchor in each cell, and for the checks."""
    fp32 = per_pass["fp32"]
    half = [(cells * fp32 + (passes - cells) * s) / (1 - TIME_SHARE) for key, s in per_pass.items() if key != "fp32"]
    return min([passes * fp32, *half])


def run(device: torch.device, specs: list[str] | None = None) -> list[Target]:
    """Random weights cannot show the guard's verdict, so there is a total for each verdict."""
    protocol, precisions = Protocol(), ["fp32", *fast_half_types(device)[:1]]
    passes = {"adaptive": _ADAPTIVE_PASSES * protocol.cells, "exact": len(Palette.of(build_stimuli(protocol)).srgb)}
    minutes: dict[str, float] = defaultdict(float)
    rows, failed = [], 0
    for spec in specs or registry.roster():
        print(f"{spec}: a few batches", file=sys.stderr, flush=True)
        try:
            embedder = Embedder(with_random_weights(spec), device, "fp32", None)
            per_pass = {precision: _seconds_per_pass(embedder, precision) for precision in precisions}
        except Exception as error:
            rows.append({"encoder": spec, "maps": f"FAILED, {describe(error)}"})
            failed += 1
            continue
        rows.append({"encoder": spec, "maps": "flat" if embedder.encoder.flat_maps else "full"})
        rows[-1] |= {f"ms a pass in {precision}": f"{1000 * seconds:.3g}" for precision, seconds in per_pass.items()}
        for solver, count in passes.items():
            minutes[f"{solver}, fp32"] += count * per_pass["fp32"] / 60
            minutes[f"{solver}, auto"] += sweep_seconds(per_pass, count, protocol.cells) / 60
        del embedder
    print_rows(rows)
    totals = {name: math.nan if failed else total for name, total in minutes.items()}
    print_rows([{"+sweep=all on this device, without loading": k, "minutes": f"{v:.3g}"} for k, v in totals.items()])
    aim = Target("minutes of +sweep=all, adaptive", totals.get("adaptive, auto", math.nan), "≤", _AIM_MINUTES)
    return [Target("roster architectures that failed", failed, "≤", 0), *[aim] * (device.type == "cuda")]
