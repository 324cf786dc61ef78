"""How soon the commands that run no model answer."""

import subprocess
import sys
import tempfile
import time
from statistics import median

from encoder_probe.errors import ProbeError
from jobs.speed.targets import Target

_REPEATS = 5


def _command(arguments: list[str], exit_code: int, *flags: str) -> tuple[float, str]:
    start = time.perf_counter()
    ended = subprocess.run([sys.executable, *flags, "-m", "encoder_probe", *arguments], capture_output=True, text=True)
    if ended.returncode != exit_code:
        raise ProbeError(f"{' '.join(arguments)} exited with {ended.returncode}: {ended.stderr[-400:]}")
    return time.perf_counter() - start, ended.stderr


def run() -> list[Target]:
    targets = []
    with tempfile.TemporaryDirectory() as out:
        _command(["+sweep=all", "array_task=0", f"out={out}"], 0)  # a baseline, so that there is a study
        commands = {
            "--help": (["--help"], 0),
            "stage=status": (["+sweep=all", "stage=status", f"out={out}"], 0),
            "a config error": (["+sweep=all", "solver=fast", f"out={out}"], 2),
        }
        for name, command in commands.items():
            seconds = median(_command(*command)[0] for _ in range(_REPEATS))
            imported = [line.rpartition("|")[2].strip() for line in _command(*command, "-Ximporttime")[1].splitlines()]
            targets += [
                Target(f"{name}: seconds", seconds, "≤", 2),
                Target(f"{name}: imports of torch", imported.count("torch"), "≤", 0),
            ]
    return targets
