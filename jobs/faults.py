"""Does to a sweep what a cluster does, and checks that a rerun always ends in the undisturbed cube, bit for bit."""

import argparse
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

import xarray as xr

from encoder_probe.experiments.encoder_base.experiment import EncoderExperiment
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.result import CHECKPOINT, RESULT
from encoder_probe.store.study import Study

LABELS = [f"python:jobs.fault_encoders:{name}" for name in ("first", "second", "third")]
SETTINGS = [
    "protocol.hues=[0,120,240]",
    "protocol.chromas=[5,80]",
    "protocol.samples=60",
    "checkpoint_seconds=0.05",
]
KILLS_PER_STUDY = 5
_PATIENCE_SECONDS = 600


class Fault(Exception):
    """The sweep did not survive."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Fault(message)


class Sweep:
    def __init__(self, out: Path, solver: str) -> None:
        self.study, self.solver = Study(out, "thresholds"), solver

    def start(self, before: Callable[[], None] | None = None) -> subprocess.Popen[str]:
        settings = [
            f"encoder={','.join(LABELS)}",
            f"solver={self.solver}",
            f"out={self.study.out}",
            *SETTINGS,
        ]
        return subprocess.Popen(
            [sys.executable, "-m", "encoder_probe", "device=cpu", *settings],
            cwd=Path(__file__).parents[1],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=before,
        )

    def end(self, process: subprocess.Popen[str], code: int) -> str:
        """The output ends only when the workers are gone too, so this also catches an orphan."""
        output = process.communicate(timeout=_PATIENCE_SECONDS)[0]
        require(process.returncode == code, f"exit {process.returncode}, not {code}:\n{output}")
        require("Traceback" not in output, f"a traceback:\n{output}")
        return output

    def start_until_second_encoder(self) -> subprocess.Popen[str]:
        process = self.start(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL) and None)  # type: ignore[arg-type]
        while not self.study.file(LABELS[1], CHECKPOINT).exists():
            require(process.poll() is None, "the sweep ended before the fault")
            time.sleep(0.005)
        return process

    def finished(self) -> dict[str, int]:
        """Each whole result's inode, which changes if it is written again."""
        done = [label for label in LABELS if EncoderExperiment(self.study).has_result(label)]
        return {label: self.study.file(label, RESULT).stat().st_ino for label in done}


class Trial:
    def __init__(self, folder: Path, solver: str, seed: int) -> None:
        self._folder, self._solver, self._numbers = folder, solver, count()
        self._random = random.Random(seed)
        calm, start = self._fresh(), time.time()
        calm.end(calm.start(), 0)
        self._seconds_to_cube = (calm.study.cube / "zarr.json").stat().st_mtime - start
        self._expected = open_cube(calm.study.cube)

    def _fresh(self) -> Sweep:
        return Sweep(self._folder / f"{self._solver}{next(self._numbers)}", self._solver)

    def _recovers(self, sweep: Sweep) -> None:
        before = sweep.finished()
        sweep.end(sweep.start(), 0)
        require(before.items() <= sweep.finished().items(), "a finished encoder was measured again")
        xr.testing.assert_identical(open_cube(sweep.study.cube), self._expected)
        require(not list(sweep.study.out.rglob("*.tmp")), "scratch files were left")

    def kills(self, total: int) -> None:
        """At any moment up to the report, of the whole process group or of the main process alone."""
        while total:
            sweep = self._fresh()
            for _ in range(min(total, KILLS_PER_STUDY)):
                before, process = sweep.finished(), sweep.start()
                time.sleep(self._random.uniform(0, 1.1 * self._seconds_to_cube))
                if process.poll() is not None:  # nothing was left to do, so this kill does not count
                    break
                self._random.choice([os.killpg, os.kill])(process.pid, signal.SIGKILL)
                process.communicate(timeout=_PATIENCE_SECONDS)
                total -= 1
                require(before.items() <= sweep.finished().items(), "a finished encoder was lost")
                if sweep.study.cube.exists():
                    xr.testing.assert_identical(open_cube(sweep.study.cube), self._expected)
            self._recovers(sweep)

    def signals(self) -> None:
        """SIGTERM to the main process, then Ctrl-C, which a terminal sends to the whole group."""
        for send, number in ((os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)):
            sweep = self._fresh()
            process = sweep.start_until_second_encoder()
            send(process.pid, number)
            sweep.end(process, 130)
            require(LABELS[0] in sweep.finished(), "a finished encoder was lost")
            self._recovers(sweep)

    def full_disk(self) -> str:
        """A real one where we may mount a small file system; else a limit on file size."""
        sweep = self._fresh()
        out = sweep.study.out
        out.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", str(out)]
        mounted = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
        try:
            process = sweep.start_until_second_encoder()
            if mounted:
                while process.poll() is None:
                    with suppress(OSError), (out / "filler").open("ab", buffering=0) as filler:
                        filler.write(bytes(1 << 25))
                    time.sleep(0.01)
            else:
                process.terminate()
                sweep.end(process, 130)
                process = sweep.start(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)))
            require("disk is full" in sweep.end(process, 2), "the message does not name the full disk")
            require(LABELS[0] in sweep.finished(), "a finished encoder was lost")
            (out / "filler").unlink(missing_ok=True)
            self._recovers(sweep)
        finally:
            if mounted:
                subprocess.run(["umount", "--lazy", str(out)], check=True)
        return "a full tmpfs" if mounted else "a file-size limit"

    def truncated_parts(self) -> None:
        sweep = self._fresh()
        process = sweep.start_until_second_encoder()
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        for path in sweep.study.parts.glob("python-*"):
            os.truncate(path, path.stat().st_size // 2)
        require(not sweep.finished(), "a truncated result passed as whole")
        self._recovers(sweep)

    def writers(self, total: int) -> None:
        sweep = self._fresh()
        for process in [sweep.start() for _ in range(total)]:
            sweep.end(process, 0)
        xr.testing.assert_identical(open_cube(sweep.study.cube), self._expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="shared between the solvers")
    parser.add_argument("--writers", type=int, default=8)
    parser.add_argument("--solvers", nargs="+", default=["adaptive", "exact"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            for solver in args.solvers:
                trial, kills = Trial(Path(folder), solver, args.seed), -(-args.kills // len(args.solvers))
                trial.kills(kills)
                print(f"{solver}: survived {kills} SIGKILLs", flush=True)
            trial.signals()
            print("survived SIGTERM and Ctrl-C", flush=True)
            print(f"survived {trial.full_disk()}", flush=True)
            trial.truncated_parts()
            print("survived truncated parts", flush=True)
            trial.writers(args.writers)
            print(f"survived {args.writers} concurrent writers")
        except Fault as fault:
            sys.exit(f"FAILED: {fault}")


if __name__ == "__main__":
    main()
