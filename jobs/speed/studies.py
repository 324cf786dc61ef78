"""Collecting, and the report, on studies of few and of many made-up encoders."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter

from encoder_probe.stimuli.protocol import Protocol
from jobs.speed.timings import DidNotRun
from jobs.support.markdown import print_rows
from jobs.support.synthetic_study import write_copies, write_study

WRITERS: dict[str, Callable[[Path, list[str]], None]] = {
    "thresholds": partial(write_study, protocol=Protocol()),
    "discrimination": partial(write_copies, stage="discrimination", baseline="baseline:oklab"),
    "roundtrip": partial(write_copies, stage="roundtrip", baseline="baseline:jpeg", input_size=16),
}


def _command(*settings: str) -> tuple[float, float]:
    """Run the command. Return its seconds, and its peak memory in GB."""
    start = perf_counter()
    command = [sys.executable, "-m", "encoder_probe", *settings]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise DidNotRun(f"{' '.join(settings)} failed.")
    return perf_counter() - start, usage.ru_maxrss / 1e6


def run(sizes: Sequence[int] = (20, 200)) -> None:
    rows = []
    for stage, write in WRITERS.items():
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder), [f"python:synthetic:encoder_{index}" for index in range(size)])
                collecting, memory = _command("stage=collect", "report=false", f"out={folder}")
                reporting, report_memory = _command("stage=report", f"out={folder}")
                written = sum(path.stat().st_size for path in Path(folder, "report").rglob("*") if path.is_file())
            rows.append(
                {
                    "stage": stage,
                    "rows": size,
                    "collect: s": f"{collecting:.1f}",
                    "report: s": f"{reporting:.1f}",
                    "report: MB": f"{written / 1e6:.0f}",
                    "peak GB": f"{max(memory, report_memory):.1f}",
                }
            )
    print_rows(rows)
