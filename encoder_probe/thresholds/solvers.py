"""The solvers by name, and the guard that decides whether half precision may be used."""

from collections.abc import Callable, Iterator

import numpy as np

from encoder_probe.encoders.runner import Runner
from encoder_probe.errors import NonFinite, describe
from encoder_probe.thresholds.adaptive import solve_adaptive
from encoder_probe.thresholds.exact import solve_exact
from encoder_probe.thresholds.field import Field
from encoder_probe.thresholds.scoring import iou
from encoder_probe.thresholds.stimuli import Stimuli

SOLVERS: dict[str, Callable[[Runner, Stimuli, Field], Iterator[float]]] = {
    "adaptive": solve_adaptive,
    "exact": solve_exact,
}
GUARD_CELLS = 4
GUARD_TOLERANCE = 0.01


def solve(solver: str, runner: Runner, stimuli: Stimuli) -> Field:
    field = Field.empty(stimuli)
    for _ in SOLVERS[solver](runner, stimuli, field):
        pass
    return field


def guard_precision(solver: str, runner: Runner, stimuli: Stimuli) -> str:
    """Leaves the runner in fp16 if that scores as fp32 does on a few cells, else in fp32. Returns why."""
    # Evenly spaced cells differ in both chroma and hue.
    cells = np.unique(np.linspace(0, len(stimuli.srgb) - 1, GUARD_CELLS).round().astype(int))
    few = stimuli.take(cells.tolist())
    try:
        runner.precision = "fp16"
        half = solve(solver, runner, few)
    except NonFinite:
        return "fp16 gave non-finite embeddings"
    except RuntimeError as error:  # a fault that is not fp16's will come again in fp32
        return f"fp16 failed ({describe(error)})"
    finally:
        runner.precision = "fp32"
    full = solve(solver, runner, few)
    moved = float(np.abs(iou(half.distance, few.inside) - iou(full.distance, few.inside)).max())
    if moved <= GUARD_TOLERANCE:
        runner.precision = "fp16"
    return f"fp16 moved IoU by up to {moved:.4f} on {len(cells)} cells"
