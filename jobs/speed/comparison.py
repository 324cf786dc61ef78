"""The contenders side by side, on each encoder."""

from collections.abc import Mapping
from statistics import fmean, geometric_mean

import numpy as np
from numpy.typing import NDArray

from encoder_probe.stimuli.protocol import Protocol
from jobs.speed.targets import CELL_TOLERANCE, MEAN_TOLERANCE, Target
from jobs.speed.timings import Timer, Timing
from jobs.support.markdown import print_rows

Contender = tuple[str, str]  # kind, precision
BASELINE = ("plain loop", "fp32")
EXACT = ("exact", "fp32")
ADAPTIVE = ("adaptive", "fp32")
BARE = "bare forward"
BARE_OUR_WAY = "bare forward, our way"
ON_CPU = [BASELINE, (BARE, "fp32"), (BARE_OUR_WAY, "fp32"), EXACT, ADAPTIVE]
ON_GPU = [*ON_CPU, ("plain loop", "fp16"), (BARE, "fp16"), (BARE_OUR_WAY, "fp16_plain"), ("exact", "fp16")]
TRANSFORMERS = ("hf:facebook/dinov2-small", "hf:google/vit-base-patch16-224", "hf:google/siglip-base-patch16-224")


def iou_error(timing: Timing, exact: Timing) -> NDArray[np.float64]:
    """Compare the cells that both ran."""
    assert timing.iou is not None and exact.iou is not None
    _, in_timing, in_exact = np.intersect1d(timing.cells, exact.cells, return_indices=True)
    return np.abs(timing.iou[in_timing] - exact.iou[in_exact])


def speed_up(timings: Mapping[Contender, Timing], contender: Contender, over: Contender = BASELINE) -> float:
    return timings[over].seconds_per_cell / timings[contender].seconds_per_cell


def _row(timings: Mapping[Contender, Timing], contender: Contender) -> dict[str, object]:
    timing = timings[contender]
    row: dict[str, object] = {
        "cells": "" if timing.iou is None else len(timing.cells),
        "s per cell": f"{timing.seconds_per_cell:.3g}",
        "speed-up": f"{speed_up(timings, contender):.1f}",
        "passes per cell": f"{timing.passes / len(timing.cells):.1f}",
        "peak GB": f"{timing.peak_bytes / 1e9:.2f}",
        "loading s": f"{timing.load_seconds:.0f}",
    }
    if timing.gpu_bytes:
        row["GPU GB"] = f"{timing.gpu_bytes / 1e9:.2f}"
    if timing.iou is not None and contender != EXACT:
        error = iou_error(timing, timings[EXACT])
        row["IoU error: largest, mean"] = f"{error.max():.4f}, {error.mean():.4f}"
    if timing.solver_error:
        row["its own estimate"] = f"{timing.solver_error:.4f}"
    if timing.guard:
        row["guard"] = timing.guard
    return row


def _targets(by_encoder: Mapping[str, Mapping[Contender, Timing]]) -> list[Target]:
    ratios = [speed_up(timings, ADAPTIVE) for timings in by_encoder.values()]
    errors = [iou_error(timings[ADAPTIVE], timings[EXACT]) for timings in by_encoder.values()]
    targets = [
        Target("adaptive's speed-up, geometric mean", geometric_mean(ratios), "≥", 65),
        Target("adaptive's speed-up, least", min(ratios), "≥", 8),
        Target("adaptive's largest IoU error", max(error.max() for error in errors), "≤", CELL_TOLERANCE),
        Target("adaptive's mean IoU error, worst encoder", max(error.mean() for error in errors), "≤", MEAN_TOLERANCE),
    ]
    for kind in (BARE, BARE_OUR_WAY):
        share = min(speed_up(timings, EXACT, over=(kind, "fp32")) for timings in by_encoder.values())
        targets.append(Target(f"exact's share of the rate of {kind}, least", share, "≥", 0.9))
    if of_transformers := [timings[ADAPTIVE] for name, timings in by_encoder.items() if name in TRANSFORMERS]:
        passes = fmean(timing.passes / len(timing.cells) for timing in of_transformers)
        targets.append(Target("adaptive's passes a cell, mean of the transformers", passes, "≤", 16))
    return targets


def run(
    timer: Timer, specs: Mapping[str, str], protocol: Protocol, slow_cells: int, exact_cells: Mapping[str, int]
) -> list[Target]:
    """Time every contender. `specs` maps each encoder's name to what is loaded for it."""
    by_encoder: dict[str, dict[Contender, Timing]] = {}
    rows = []
    on_gpu = timer.device == "cuda"
    contenders = ON_GPU if on_gpu else ON_CPU
    for name, spec in specs.items():
        cells = {"exact": exact_cells[name], "adaptive": protocol.cells, BARE: 1, BARE_OUR_WAY: 1}
        timings = {}
        for kind, precision in contenders:
            timings[kind, precision] = timer.run(spec, kind, precision, protocol, cells.get(kind, slow_cells))
        for kind, precision in contenders:
            title = f"{kind}, {precision}" if on_gpu else kind
            rows.append({"encoder": name, "contender": title} | _row(timings, (kind, precision)))
        by_encoder[name] = timings
    print_rows(rows)
    return _targets(by_encoder)
