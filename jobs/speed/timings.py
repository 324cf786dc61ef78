"""Starts each contender in a process of its own, and reads back what it measured."""

import hashlib
import json
import math
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds.field import iou
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol

_ROOT = Path(__file__).parents[2]


class DidNotRun(ProbeError):
    pass


@dataclass(frozen=True)
class Timing:
    """One contender on one encoder."""

    cells: list[int]
    seconds: float
    passes: int
    load_seconds: float
    peak_bytes: int
    gpu_bytes: int
    iou: NDArray[np.float64] | None  # for each of `cells`
    guard: str
    draw_seconds: float = 0  # of `seconds`, in drawing a scene
    solver_error: float = 0  # its own estimate

    @property
    def seconds_per_cell(self) -> float:
        return self.seconds / len(self.cells)


def spread_cells(total: int, count: int) -> list[int]:
    """Choose `count` cells that spread over chroma and hue. A smaller count's cells are among a larger one's."""
    # A stride near the golden ratio spreads any count evenly, and one that is coprime reaches every cell.
    stride = next(step for step in range(round(0.618 * total), 2 * total + 1) if math.gcd(step, total) == 1)
    return sorted((total // 2 + index * stride) % total for index in range(min(count, total)))


def weights_of(spec: str) -> dict[str, str]:
    """Find where the product finds the weights, so that every contender loads that very file."""
    from encoder_probe.models.encoders.backends import hf_backend, timm_backend

    backend, _, name = spec.partition(":")
    snapshot = timm_backend.locate(name) if backend == "timm" else hf_backend.locate(name)[0]
    architecture = ""
    if backend == "timm":
        config = Path(name) / "config.json"
        architecture = json.loads(config.read_text())["architecture"] if config.exists() else name
    return {"weights": str(snapshot.weights), "folder": str(snapshot.folder), "architecture": architecture}


@dataclass(frozen=True)
class Timer:
    """What the contenders share."""

    out: Path
    device: str
    threads: int
    resume: bool = False
    bare_seconds: float = 5

    def run(self, spec: str, kind: str, precision: str, protocol: Protocol, count: int) -> Timing:
        cells = spread_cells(protocol.cells, count)
        stimuli = build_stimuli(protocol).take(cells)
        request = {
            "spec": spec,
            "kind": kind,
            "precision": precision,
            "cells": cells,
            "device": self.device,
            "threads": self.threads,
            "bare_seconds": self.bare_seconds,
            "protocol": protocol.to_json(),
            **weights_of(spec),
        }
        text = json.dumps(request)
        path = self.out / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
        if not (self.resume and path.with_suffix(".npz").exists()):
            print(f"{spec}: {kind}, {precision}, {len(cells)} of {protocol.cells} cells", file=sys.stderr, flush=True)
            self.out.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            np.save(path.with_suffix(".npy"), np.concatenate([stimuli.reference_srgb[:, None], stimuli.srgb], axis=1))
            self._start(path)
        with np.load(path.with_suffix(".npz")) as saved:
            figures = {"guard": ""} | {name: saved[name].item() for name in saved if name != "distance"}
            scores = iou(saved["distance"], stimuli.inside) if "distance" in saved else None
        return Timing(cells=cells, iou=scores, **figures)  # type: ignore[arg-type]

    def _start(self, request: Path) -> None:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.threads))
        command = [sys.executable, "-m", "jobs.speed.contenders", str(request)]
        environment = os.environ | threads | {"PYTHONPATH": str(_ROOT)}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        if ended.returncode:
            log = request.with_suffix(".log")
            log.write_text(ended.stderr)
            lines = ended.stderr.strip().splitlines()
            cause = lines[-1] if lines else f"exit code {ended.returncode}"
            raise DidNotRun(f"{cause} (details in {log})")
