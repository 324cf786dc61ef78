"""Half precision beside fp32: how far its chords are off, and what it gains."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.thresholds.guard import TOLERANCE, Guard, cell_error
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import CENTRED, EncoderOptions
from encoder_probe.stimuli.cells import Stimuli, build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from jobs.speed.comparison import iou_error
from jobs.speed.targets import Target
from jobs.speed.timings import Timer, spread_cells
from jobs.support.half_kernels import HalfKernels
from jobs.support.markdown import print_rows

_ERROR_CELLS, _ERROR_SAMPLES = 4, 8
_GPU_TARGET = "hf:google/vit-base-patch16-224"


@dataclass(frozen=True)
class Accuracy:
    errors: list[float]  # of each cell's chords, before the guard could redo any
    share_in_half: float  # of a sample's multiply-adds
    typical_chord: float


def _chords(embedder: Embedder, stimuli: Stimuli, precision: str) -> tuple[list[Floats], HalfKernels]:
    """Give each cell's chords, and the kernels that the last cell ran. A CPU emulates the half ones."""
    guard = Guard(embedder.changed(precision="fp32" if precision in CENTRED else precision), stimuli, precision)
    found = []
    for cell in range(len(stimuli.srgb)):
        with HalfKernels(emulate=not embedder.on_gpu) as kernels:
            found.append((guard.in_half if precision in CENTRED else guard.uncentred)(*stimuli.for_scene(cell)))
    return found, kernels


def accuracy(embedder: Embedder, stimuli: Stimuli, precisions: Sequence[str]) -> dict[str, Accuracy]:
    """Measure each precision, on two cells or more. A batch must hold a whole cell."""
    true, in_fp32 = _chords(embedder, stimuli, "fp32")
    found = {}
    for precision in precisions:
        chords, kernels = _chords(embedder, stimuli, precision)
        share = kernels.in_half / max(in_fp32.multiply_adds.total(), 1)
        found[precision] = Accuracy(list(map(cell_error, chords, true)), share, float(np.median(true)))
    return found


def errors(device: torch.device, specs: Mapping[str, str], protocol: Protocol) -> list[Target]:
    few = build_stimuli(protocol.model_copy(update={"samples": _ERROR_SAMPLES}))
    few = few.take(spread_cells(protocol.cells, _ERROR_CELLS))
    rows = []
    worst = 0.0
    for name, spec in specs.items():
        print(f"{spec}: errors of half precision", file=sys.stderr, flush=True)
        encoder = loading.load(registry.parse(spec), EncoderOptions())
        found = accuracy(Embedder(encoder, device, "fp32", _ERROR_SAMPLES), few, ("fp16_plain", "fp16", "bf16"))
        ranges = {key: f"{100 * min(each.errors):.3f}–{max(each.errors):.3%}" for key, each in found.items()}
        rows.append({"encoder": name, **ranges, "multiply-adds in half": f"{found['fp16'].share_in_half:.1%}"})
        worst = max(worst, *found["fp16"].errors)
    print_rows(rows)
    return [Target("centred fp16's error in a cell, %", 100 * worst, "≤", 100 * TOLERANCE)]


def speeds(timer: Timer, specs: Mapping[str, str], protocol: Protocol, cells: Mapping[str, int]) -> list[Target]:
    """Time the exact solver in centred fp16, with its checks, beside fp32."""
    rows, targets = [], []
    for name, spec in specs.items():
        true, half = (timer.run(spec, "exact", each, protocol, cells[name]) for each in ("fp32", "fp16"))
        gain = true.seconds / half.seconds
        rows.append(
            {
                "encoder": name,
                "fp32: s per cell": f"{true.seconds_per_cell:.3g}",
                "fp16: × fp32": f"{gain:.2f}",
                "largest IoU change": f"{iou_error(half, true).max():.4f}",
                "guard": half.guard,
            }
        )
        if name == _GPU_TARGET and timer.device == "cuda":
            targets.append(Target(f"{name}: fp16's speed over fp32's", gain, "≥", 3))
    print_rows(rows)
    return targets
