"""How time, memory and passes grow with ten times the cells, or ten times the samples."""

import numpy as np

from encoder_probe.stimuli.protocol import Protocol
from jobs.markdown import print_rows
from jobs.speed.targets import Target
from jobs.speed.timings import Timer


def _with_hues(protocol: Protocol, count: int) -> Protocol:
    return protocol.model_copy(update={"hues": tuple(np.linspace(0, 360, count, endpoint=False).tolist())})


def run(timer: Timer, spec: str, protocol: Protocol) -> list[Target]:
    """Adaptive starts from five hues. Exact starts from one cell, since each costs the same."""
    starts = {
        "adaptive": _with_hues(protocol, 5),
        "exact": _with_hues(protocol, 1).model_copy(update={"chromas": protocol.chromas[:1]}),
    }
    rows, targets = [], []
    for solver, start in starts.items():
        base = timer.run(spec, solver, "fp32", start, start.cells)
        larger = {
            "cells": _with_hues(start, 10 * len(start.hues)),
            "samples": start.model_copy(update={"samples": 10 * start.samples}),
        }
        for axis, grown in larger.items():
            timing = timer.run(spec, solver, "fp32", grown, grown.cells)
            time, passes = timing.seconds / base.seconds, timing.passes / base.passes
            memory = max(timing.peak_bytes / base.peak_bytes, timing.gpu_bytes / max(base.gpu_bytes, 1))
            growth = {"time": time, "passes": passes, "peak memory": memory}
            sizes = f"{start.cells} × {start.samples} → {grown.cells} × {grown.samples}"
            rows.append({"solver": solver, "cells × samples": sizes} | {k: f"×{v:.2f}" for k, v in growth.items()})
            name = f"{solver} at ten times the {axis}"
            targets += [Target(f"{name}: time", time, "≤", 10), Target(f"{name}: peak memory", memory, "<", 1.5)]
            if (solver, axis) == ("adaptive", "samples"):
                targets.append(Target(f"{name}: passes", passes, "<", 2))
    print_rows(rows)
    return targets
