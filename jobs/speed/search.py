"""stage=search as a user calls it: its rate on large JPEGs, and its memory on a large catalogue."""

import resource
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from PIL import Image
from torch import nn

from encoder_probe import probe
from encoder_probe.experiments.search import STAGE
from jobs.speed.apart import apart
from jobs.speed.interfaces import write_photographs
from jobs.speed.stages import TimedStage, rates_of
from jobs.speed.targets import Target
from jobs.support.markdown import print_rows

_LARGE_JPEGS = 400
_JPEG_SIZE = (1728, 1152)
_CATALOGUE = 50_000
_WIDTH = 512


def _labelled(folder: Path, count: int) -> dict[str, Path]:
    rows = (f"{number}.jpg,colour {number % 10},kind {number % 7}\n" for number in range(count))
    (folder / "labels.csv").write_text("file,color,kind\n" + "".join(rows))
    return {"pictures": folder, "labels": folder / "labels.csv"}


def run_rates(device: torch.device, specs: dict[str, str]) -> list[Target]:
    targets = []
    with tempfile.TemporaryDirectory() as folder:
        write_photographs(Path(folder), _LARGE_JPEGS, _JPEG_SIZE)
        settings = {"search": _labelled(Path(folder), _LARGE_JPEGS)}
        search = TimedStage(STAGE, lambda arrays: len(arrays["photo"]), least_share=0.85, settings=settings)
        rows = []
        for name, spec in specs.items():
            rates = rates_of(search, spec, device)
            rows.append(
                {
                    "encoder": name,
                    "search: 2 MP JPEGs a second": f"{rates.stage:.1f}",
                    "bare batches": f"{rates.bare:.1f}",
                }
            )
            targets.append(Target(f"{name}: search's share of the bare rate", rates.share, "≥", search.least_share))
    print_rows(rows)
    return targets


def _large_search(folder: Path) -> tuple[float, float]:
    """Return the seconds and the peak GB, with a model that costs next to nothing."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, _WIDTH))
    start = perf_counter()
    probe(model, "search", folder / "study", input_size=16, device="cpu", **_labelled(folder, _CATALOGUE))
    seconds = perf_counter() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds, peak_bytes / 1e9


def run_memory() -> list[Target]:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(_CATALOGUE):
            Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(Path(folder, f"{number}.jpg"))
        seconds, peak = apart(_large_search, Path(folder))
    print_rows([{"photographs": f"{_CATALOGUE:,}", "width": _WIDTH, "s": f"{seconds:.0f}", "peak GB": f"{peak:.1f}"}])
    return [Target("a large search's memory, GB", peak, "<", 4)]
