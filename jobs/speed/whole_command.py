"""The main job as a user runs it, with its start-up and its report, beside the plain loop."""

import os
import subprocess
import sys
import tempfile
import time

from encoder_probe.stimuli.protocol import Protocol
from jobs.speed.targets import Target
from jobs.speed.timings import DidNotRun, Timer
from jobs.support.markdown import print_rows


def _seconds(timer: Timer, *settings: str) -> float:
    start = time.perf_counter()
    environment = os.environ | {"OMP_NUM_THREADS": str(timer.threads)}
    ended = subprocess.run([sys.executable, "-m", "encoder_probe", *settings], env=environment, capture_output=True)
    if ended.returncode:
        raise DidNotRun(ended.stderr.decode()[-400:])
    return time.perf_counter() - start


def run(timer: Timer, spec: str, slow_cells: int) -> list[Target]:
    """Time the command. The plain loop's time is that of `slow_cells`, scaled to all 72, and leaves out its loading."""
    plain = timer.run(spec, "plain loop", "fp32", Protocol(), slow_cells).seconds_per_cell * Protocol().cells
    with tempfile.TemporaryDirectory() as out:
        whole = _seconds(timer, f"encoder={spec}", f"device={timer.device}", f"out={out}")
    print_rows([{"encoder": spec, "plain loop s": f"{plain:.0f}", "whole command s": f"{whole:.1f}"}])
    return [Target("the whole command's speed-up", plain / whole, "≥", 32)]


def run_card(timer: Timer, spec: str) -> list[Target]:
    with tempfile.TemporaryDirectory() as out:
        whole = _seconds(timer, "+sweep=card", f"encoder={spec}", f"device={timer.device}", f"out={out}")
    return [Target(f"{spec}: the card's seconds", whole, "<", 120)]
