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
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import xarray as xr

from jobs.fault_changes import ChangeTrial
from jobs.fault_sweeps import (
    EncoderSweep,
    Fault,
    PricedSweep,
    Sweep,
    VlmSweep,
    end,
    kill_after,
    require,
    slow_and_repeatable,
    without_locks,
)
from jobs.support.loopback_api import serving

KILLS_PER_STUDY = 10
CAP = 40  # which stops a sweep before its last question
VLM_SHARE, CAP_SHARE, CHANGE_SHARE = 0.15, 0.2, 0.3  # of the kills. The solvers share the rest.


class Trial:
    def __init__(self, folder: Path, make: Callable[[Path], Sweep], seed: int) -> None:
        self._folder = folder
        self._make = make
        self._random = random.Random(seed)
        calm, start = self._fresh(), time.time()
        end(calm.start(), 0)
        self._seconds = time.time() - start
        self._expected = calm.cube()

    def _fresh(self, *, report: bool = False) -> Sweep:
        sweep = self._make(Path(tempfile.mkdtemp(dir=self._folder)))
        sweep.settings.append(f"report={report}")
        return sweep

    def _recovers(self, sweep: Sweep, faults: int = 1) -> None:
        before = sweep.finished()
        end(sweep.start(), 0)
        require(before.items() <= sweep.finished().items(), "finished work was done again")
        xr.testing.assert_identical(sweep.cube(), self._expected)
        require(not list(sweep.study.out.rglob("*.tmp")), "scratch files were left")
        sweep.check_cost(faults)

    def _kill(self, process: subprocess.Popen[str]) -> bool:
        """Kill the whole process group or the main process alone, at any moment of a run."""
        return kill_after(process, self._random.uniform(0, self._seconds), self._random.choice([os.killpg, os.kill]))

    def kills(self, total: int) -> str:
        left = total
        midway = 0
        while left:
            sweep = self._fresh()
            faults = 0
            while left and faults < KILLS_PER_STUDY and not sweep.study.cube.exists():
                before, process = sweep.finished(), sweep.start()
                if not self._kill(process):
                    end(process, 0)
                    break
                left = left - 1
                faults = faults + 1
                midway += sweep.finished() != before
                require(before.items() <= sweep.finished().items(), "finished work was lost")
                if sweep.study.cube.exists():
                    xr.testing.assert_identical(sweep.cube(), self._expected)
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
                left = left - 1
                faults = faults + 1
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
        out = sweep.study.out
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
        for path in sweep.study.parts.glob("python-*"):
            os.truncate(path, path.stat().st_size // 2)
        require(not sweep.finished(), "a truncated result passed as whole")
        self._recovers(sweep)
        return "truncated parts"

    def writers(self, total: int, *, report: bool) -> str:
        sweep = self._fresh(report=report)
        for process in [sweep.start() for _ in range(total)]:
            end(process, 0)
        xr.testing.assert_identical(sweep.cube(), self._expected)
        return f"{total} concurrent writers"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="in all")
    parser.add_argument("--writers", type=int, default=8)
    parser.add_argument("--solvers", nargs="+", default=["adaptive", "exact"])
    parser.add_argument("--no-locks", action="store_true", help="refuse every flock, as some network file systems do")
    parser.add_argument("--quick", action="store_true", help="no reports, and signals to the encoder sweep only")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    of_vlms, under_cap, of_changes = (math.ceil(args.kills * each) for each in (VLM_SHARE, CAP_SHARE, CHANGE_SHARE))
    per_solver = math.ceil((args.kills - of_vlms - under_cap - of_changes) / len(args.solvers))

    def survived(sweep: str, fault: str) -> None:
        print(f"{sweep}: survived {fault}", flush=True)

    with tempfile.TemporaryDirectory() as name, serving(slow_and_repeatable) as api:
        folder = Path(name)
        environment = without_locks(folder) if args.no_locks else {}
        try:
            for solver in args.solvers:
                trial = Trial(folder, partial(EncoderSweep, solver, environment), args.seed)
                survived(solver, trial.kills(max(per_solver, 1)))
            for fault in (trial.signals, trial.full_disk, trial.truncated_parts):
                survived(solver, fault())
            survived(solver, trial.writers(args.writers, report=not args.quick))
            trial = Trial(folder, partial(VlmSweep, api, environment), args.seed)
            survived("VLMs", trial.kills(of_vlms))
            priced = Trial(folder, partial(PricedSweep, api, environment), args.seed)
            survived("VLMs", priced.kills_under_cap(under_cap))
            if not args.quick:
                survived("VLMs", trial.signals())
                survived("VLMs", trial.writers(args.writers, report=True))
            survived("Changes", ChangeTrial(folder, api, environment, args.seed).kills(of_changes))
        except Fault as fault:
            sys.exit(f"FAILED: {fault}")


if __name__ == "__main__":
    main()
