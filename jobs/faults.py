"""Does to a sweep what a cluster does, and checks that a rerun always ends in the undisturbed cube, bit for bit."""

import argparse
import math
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import xarray as xr

from jobs.fault_changes import ChangeTrial
from jobs.fault_sweeps import (
    EncoderSweep,
    Fault,
    NamingSweep,
    PricedSweep,
    Sweep,
    VlmSweep,
    cubes_in,
    end,
    kill_after,
    other_stages_settings,
    require,
    slow_and_repeatable,
    threshold_settings,
    without_locks,
)
from jobs.support.loopback_api import Api, serving

KILLS_PER_STUDY = 10
CAP = 40  # which stops a sweep before its last question
# Of the kills. The threshold stage's solvers have the rest.
SHARES = {"stages": 0.3, "colorbench": 0.1, "naming": 0.05, "cap": 0.1, "changes": 0.2}


class Trial:
    def __init__(self, folder: Path, make: Callable[[Path], Sweep], seed: int) -> None:
        self._folder = folder
        self._make = make
        self._random = random.Random(seed)
        calm = self._fresh()
        start = time.time()
        end(calm.start(), 0)
        self._seconds = time.time() - start
        self._expected = cubes_in(calm.out)

    def _fresh(self, *, report: bool = False) -> Sweep:
        sweep = self._make(Path(tempfile.mkdtemp(dir=self._folder)))
        sweep.settings.append(f"report={report}")
        return sweep

    def _check_cubes(self, sweep: Sweep) -> None:
        cubes = cubes_in(sweep.out)
        require(cubes.keys() == self._expected.keys(), f"the study has the cubes {sorted(cubes)}")
        for name, cube in cubes.items():
            xr.testing.assert_identical(cube, self._expected[name])

    def _recovers(self, sweep: Sweep, faults: int = 1) -> None:
        before = sweep.finished()
        end(sweep.start(), 0)
        require(before.items() <= sweep.finished().items(), "finished work was done again")
        self._check_cubes(sweep)
        require(not list(sweep.out.rglob("*.tmp")), "scratch files were left")
        sweep.check_cost(faults)

    def _kill(self, process: subprocess.Popen[str]) -> bool:
        """Kill the whole process group or the main process alone, at any moment of a run."""
        seconds = self._random.uniform(0, self._seconds)
        send = self._random.choice([os.killpg, os.kill])
        return kill_after(process, seconds, send)

    def kills(self, total: int) -> str:
        left = total
        midway = 0
        while left:
            sweep = self._fresh()
            faults = 0
            while left and faults < KILLS_PER_STUDY and not any(sweep.out.glob("*.zarr")):
                before = sweep.finished()
                process = sweep.start()
                if not self._kill(process):
                    end(process, 0)
                    break
                left -= 1
                faults += 1
                midway += sweep.finished() != before
                require(before.items() <= sweep.finished().items(), "finished work was lost")
                for name, cube in cubes_in(sweep.out).items():
                    xr.testing.assert_identical(cube, self._expected[name])
            self._recovers(sweep, faults)
        return f"{total} SIGKILLs, {midway} of them after that run had finished new work"

    def kills_under_cap(self, total: int) -> str:
        """Kill and rerun until the cap stops the sweep, and then lift the cap."""
        left = total
        while left:
            sweep = self._fresh()
            faults = 0
            assert isinstance(sweep, PricedSweep)
            sweep.settings.append(f"api.max_cost={CAP}")
            process = sweep.start()
            while left and self._kill(process):
                left -= 1
                faults += 1
                process = sweep.start()
            require("spending cap" in end(process, 1), "the cap did not stop the sweep")
            sweep.check_cap(CAP)
            sweep.settings.pop()
            self._recovers(sweep, faults)
        return f"{total} SIGKILLs under a spending cap"

    def signals(self) -> str:
        """Send SIGTERM to the main process, then Ctrl-C, which a terminal sends to the whole group."""
        for send, number in ((os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)):
            sweep = self._fresh()
            process = sweep.start_until(sweep.is_midway)
            send(process.pid, number)
            end(process, 130)
            require(sweep.finished(), "finished work was lost")
            self._recovers(sweep)
        return "SIGTERM and Ctrl-C"

    def full_disk(self) -> str:
        """Fill a real disk where we may mount a small file system, or else limit the size of files."""
        sweep = self._fresh()
        out = sweep.out
        mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", str(out)]
        mounted = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
        try:
            process = sweep.start_until(sweep.is_midway)
            if mounted:
                while process.poll() is None:
                    with suppress(OSError), (out / "filler").open("ab", buffering=0) as filler:
                        filler.write(bytes(1 << 25))
                    time.sleep(0.01)
            else:
                process.terminate()
                end(process, 130)
                process = sweep.start(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)))
            require("disk is full" in end(process, 2), "the message does not name the full disk")
            require(sweep.finished(), "finished work was lost")
            (out / "filler").unlink(missing_ok=True)
            self._recovers(sweep)
        finally:
            if mounted:
                subprocess.run(["umount", "--lazy", str(out)], check=True)
        return "a full tmpfs" if mounted else "a file-size limit"

    def truncated_parts(self) -> str:
        sweep = self._fresh()
        process = sweep.start_until(sweep.is_midway)
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        for path in sweep.out.glob("parts/*/python-*"):
            os.truncate(path, path.stat().st_size // 2)
        require(not sweep.finished(), "a truncated result passed as whole")
        self._recovers(sweep)
        return "truncated parts"

    def writers(self, total: int, *, report: bool) -> str:
        sweep = self._fresh(report=report)
        for process in [sweep.start() for _ in range(total)]:
            end(process, 0)
        self._check_cubes(sweep)
        return f"{total} concurrent writers"


def survived_faults(args: argparse.Namespace, folder: Path, api: Api) -> Iterator[tuple[str, str]]:
    """Run the trials in turn, and yield the sweep and the fault of each."""
    environment = without_locks(folder) if args.no_locks else {}
    kills = {name: math.ceil(args.kills * share) for name, share in SHARES.items()}
    per_solver = math.ceil((args.kills - sum(kills.values())) / len(args.solvers))

    def trial_of(make: Callable[..., Sweep], first_argument: object) -> Trial:
        return Trial(folder, partial(make, first_argument, environment), args.seed)

    for solver in args.solvers:
        trial = trial_of(EncoderSweep, threshold_settings(solver))
        yield solver, trial.kills(max(per_solver, 1))
    yield solver, trial.signals()
    yield solver, trial.full_disk()
    yield solver, trial.truncated_parts()
    yield solver, trial.writers(args.writers, report=not args.quick)

    yield "naming", trial_of(NamingSweep, api).kills(kills["naming"])
    yield "naming", trial_of(PricedSweep, api).kills_under_cap(kills["cap"])
    yield "changes", ChangeTrial(folder, api, environment, args.seed).kills(kills["changes"])
    if args.quick:
        return
    trial = trial_of(VlmSweep, api)
    yield "colorbench", trial.kills(kills["colorbench"])
    yield "colorbench", trial.signals()
    yield "colorbench", trial.writers(args.writers, report=True)
    stages = other_stages_settings(folder / "catalogue")
    for name, settings in stages.items():
        yield name, trial_of(EncoderSweep, settings).kills(math.ceil(kills["stages"] / len(stages)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="in all")
    parser.add_argument("--writers", type=int, default=8)
    parser.add_argument("--solvers", nargs="+", default=["adaptive", "exact"])
    parser.add_argument("--no-locks", action="store_true", help="refuse every flock, as some network file systems do")
    parser.add_argument("--quick", action="store_true", help="only thresholds and naming, and no reports")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, serving(slow_and_repeatable) as api:
        try:
            for sweep, fault in survived_faults(args, Path(folder), api):
                print(f"{sweep}: survived {fault}", flush=True)
        except Fault as failure:
            sys.exit(f"FAILED: {failure}")


if __name__ == "__main__":
    main()
