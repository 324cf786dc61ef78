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

_ERROR_CELLS = 4
_ERROR_SAMPLES = 8
_GPU_TARGET = "hf:google/vit-base-patch16-224"


@dataclass(frozen=True)
class Accuracy:
    errors: list[float]  # of each cell's chords, before the guard could redo any
    share_in_half: float  # of a sample's multiply-adds
    typical_chord: float


def _chords(embedder: Embedder, stimuli: Stimuli, precision: str) -> tuple[list[Floats], HalfKernels]:
    """Measure each cell's chords, and count the kernels that the last cell ran. A CPU emulates the half ones."""
    is_centred = precision in CENTRED
    guard = Guard(embedder.changed(precision="fp32" if is_centred else precision), stimuli, precision)
    measure = guard.in_half if is_centred else guard.uncentred
    chords = []
    for cell in range(len(stimuli.srgb)):
        with HalfKernels(emulate=not embedder.on_gpu) as kernels:
            chords.append(measure(*stimuli.for_scene(cell)))
    return chords, kernels


def accuracy(embedder: Embedder, stimuli: Stimuli, precisions: Sequence[str]) -> dict[str, Accuracy]:
    """Measure each precision, on two cells or more. A batch must hold a whole cell."""
    fp32_chords, fp32_kernels = _chords(embedder, stimuli, "fp32")
    by_precision = {}
    for precision in precisions:
        chords, kernels = _chords(embedder, stimuli, precision)
        by_precision[precision] = Accuracy(
            errors=list(map(cell_error, chords, fp32_chords)),
            share_in_half=kernels.in_half / max(fp32_kernels.multiply_adds.total(), 1),
            typical_chord=float(np.median(fp32_chords)),
        )
    return by_precision


def errors(device: torch.device, specs: Mapping[str, str], protocol: Protocol) -> list[Target]:
    stimuli = build_stimuli(protocol.model_copy(update={"samples": _ERROR_SAMPLES}))
    stimuli = stimuli.take(spread_cells(protocol.cells, _ERROR_CELLS))
    rows = []
    worst = 0.0
    for name, spec in specs.items():
        print(f"{spec}: errors of half precision", file=sys.stderr, flush=True)
        encoder = loading.load(registry.parse(spec), EncoderOptions())
        embedder = Embedder(encoder, device, "fp32", _ERROR_SAMPLES)
        by_precision = accuracy(embedder, stimuli, ("fp16_plain", "fp16", "bf16"))
        row = {"encoder": name}
        for precision, measured in by_precision.items():
            row[precision] = f"{100 * min(measured.errors):.3f}–{max(measured.errors):.3%}"
        row["multiply-adds in half"] = f"{by_precision['fp16'].share_in_half:.1%}"
        rows.append(row)
        worst = max(worst, *by_precision["fp16"].errors)
    print_rows(rows)
    return [Target("centred fp16's error in a cell, %", 100 * worst, "≤", 100 * TOLERANCE)]


def speeds(timer: Timer, specs: Mapping[str, str], protocol: Protocol, cells: Mapping[str, int]) -> list[Target]:
    """Time the exact solver in centred fp16, with its checks, beside fp32."""
    rows = []
    targets = []
    for name, spec in specs.items():
        full = timer.run(spec, "exact", "fp32", protocol, cells[name])
        half = timer.run(spec, "exact", "fp16", protocol, cells[name])
        gain = full.seconds / half.seconds
        rows.append(
            {
                "encoder": name,
                "fp32: s per cell": f"{full.seconds_per_cell:.3g}",
                "fp16: × fp32": f"{gain:.2f}",
                "largest IoU change": f"{iou_error(half, full).max():.4f}",
                "guard": half.guard,
            }
        )
        if name == _GPU_TARGET and timer.device == "cuda":
            targets.append(Target(f"{name}: fp16's speed over fp32's", gain, "≥", 3))
    print_rows(rows)
    return targets
