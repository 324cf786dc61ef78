"""Whole calls of `embed` and `probe`, each on a small and a large input, and the share of each that the model takes."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

from encoder_probe import embed, probe
from encoder_probe.models.devices import timed
from encoder_probe.models.encoders.base import Encoder
from jobs.speed.apart import apart
from jobs.support.markdown import print_rows

_FOLDERS = ((16, (640, 480)), (200, (1728, 1152)))  # how many JPEGs, and of what size
_STAGES: dict[str, dict[str, Any]] = {
    "human, Witt's pairs": {"stage": "human", "datasets": ["witt"]},
    "human, COMBVD": {"stage": "human", "datasets": ["combvd"]},
    "confusions, 5 steps": {"stage": "confusions", "steps": 5},
    "confusions, 13 steps": {"stage": "confusions", "steps": 13},
    "layers, 1 cell": {"stage": "layers", "hues": [35], "chromas": [10]},
    "layers, 12 cells": {"stage": "layers", "hues": [35, 95, 155, 215, 275, 335], "chromas": [10, 40]},
}


def write_photographs(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Write blobs with grain, which take about as long to decode as photographs do."""
    random = np.random.default_rng(0)
    grain = random.integers(0, 16, (*size[::-1], 3), np.uint8)
    for number in range(count):
        blobs = Image.fromarray(random.integers(0, 240, (12, 16, 3), np.uint8)).resize(size, Image.Resampling.BILINEAR)
        Image.fromarray(np.asarray(blobs) + grain).save(folder / f"{number}.jpg", quality=90)


def _clocked(call: Callable[[], object], warm_up: Callable[[], object], device: torch.device) -> dict[str, str]:
    """Time the call. A warm-up comes first, so that imports are not timed."""
    warm_up()
    images = 0
    in_model = 0.0
    forward = Encoder.__call__

    def counting(encoder: Encoder, batch: torch.Tensor) -> torch.Tensor:
        nonlocal images, in_model
        output, seconds = timed(partial(forward, encoder, batch), device)
        images += len(batch)
        in_model += seconds
        return output

    start = perf_counter()
    with mock.patch.object(Encoder, "__call__", counting):
        call()
    seconds = perf_counter() - start
    return {"images": f"{images:,}", "s": f"{seconds:.1f}", "in the model": f"{in_model / seconds:.0%}"}


def run(device: torch.device, spec: str) -> None:
    warm_up = partial(probe, spec, hues=[0], chromas=[5], samples=4, device=device.type)
    rows = []
    for count, size in _FOLDERS:
        with tempfile.TemporaryDirectory() as folder:
            write_photographs(Path(folder), count, size)
            figures = apart(_clocked, partial(embed, spec, folder, device=device.type), warm_up, device)
        rows.append({"call": f"embed, {count} JPEGs of {size[0] * size[1] / 1e6:.1f} MP"} | figures)
    for name, settings in _STAGES.items():
        call = partial(probe, spec, device=device.type, **settings)
        rows.append({"call": name} | apart(_clocked, call, warm_up, device))
    print_rows(rows)
