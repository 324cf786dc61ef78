"""The sweeps that the fault job disturbs: one of encoders, and one of VLMs on a loopback server."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import xarray as xr

from encoder_probe.hashing import sha256
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.replies import all_replies
from encoder_probe.store.results import CHECKPOINT, RESULT
from encoder_probe.store.rows import has_result
from encoder_probe.store.study import Store
from jobs.support.loopback_api import Api, Request, Response, completion

PATIENCE_SECONDS = 600
_WITHOUT_FLOCK = f"""import fcntl
def refuse(*_):
    raise OSError({errno.ENOSYS}, "Function not implemented")
fcntl.flock = refuse
"""


class Fault(Exception):
    """The sweep did not survive."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Fault(message)


def without_locks(folder: Path) -> dict[str, str]:
    """Make an environment in which every Python process finds `flock` refused, as on Lustre without its
    flock option.
    """
    (folder / "sitecustomize.py").write_text(_WITHOUT_FLOCK)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def start(
    settings: Sequence[str], environment: Mapping[str, str], before: Callable[[], None] | None = None
) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-m", "encoder_probe", *settings],
        cwd=Path(__file__).parents[1],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=before,
    )


def end(process: subprocess.Popen[str], *codes: int) -> str:
    """Wait for the output, which ends only when the workers are gone too. So this also catches an orphan."""
    output = process.communicate(timeout=PATIENCE_SECONDS)[0]
    require(process.returncode in codes, f"exit {process.returncode}, not {codes}:\n{output}")
    require("Traceback" not in output, f"a traceback:\n{output}")
    return output


def kill_after(process: subprocess.Popen[str], seconds: float, send: Callable[[int, int], None] = os.killpg) -> bool:
    """Send SIGKILL, unless the process ends first."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    if process.poll() is not None:
        return False
    send(process.pid, signal.SIGKILL)
    process.communicate(timeout=PATIENCE_SECONDS)
    return True


def without_timings(cube: Path) -> xr.Dataset:
    return open_cube(cube).drop_vars("seconds", errors="ignore")


class Sweep(ABC):
    def __init__(self, study: Store, settings: list[str], environment: Mapping[str, str]) -> None:
        self.study = study
        self.settings = settings
        self._environment = environment

    @abstractmethod
    def finished(self) -> dict[str, object]:
        """List the pieces of work that are saved, each with something that changes if it is done again."""

    @abstractmethod
    def is_midway(self) -> bool:
        """Tell whether some work is saved, and more is under way."""

    def check_cost(self, faults: int) -> None:  # noqa: B027
        """Check that this many faults have wasted no more than they must."""

    def cube(self) -> xr.Dataset:
        return without_timings(self.study.cube)

    def start(self, before: Callable[[], None] | None = None) -> subprocess.Popen[str]:
        settings = [f"stage={self.study.stage}", f"out={self.study.out}", "device=cpu", *self.settings]
        return start(settings, self._environment, before)

    def start_until(self, is_time: Callable[[], bool]) -> subprocess.Popen[str]:
        process = self.start(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL) and None)  # type: ignore[arg-type]
        while not is_time():
            require(process.poll() is None, "the sweep ended before the fault")
            time.sleep(0.005)
        return process


class EncoderSweep(Sweep):
    LABELS = tuple(f"python:jobs.support.fault_encoders:{name}" for name in ("first", "second", "third"))

    def __init__(self, solver: str, environment: Mapping[str, str], out: Path) -> None:
        cells = ["protocol.hues=[0,120,240]", "protocol.chromas=[5,80]", "protocol.samples=60", "input_size=8"]
        run = [f"encoder={','.join(self.LABELS)}", f"solver={solver}", "batch_size=16", "checkpoint_seconds=0.05"]
        super().__init__(Store(out, "thresholds"), cells + run, environment)

    def finished(self) -> dict[str, object]:
        done = filter(partial(has_result, self.study), self.LABELS)
        return {label: self.study.file(label, RESULT).stat().st_ino for label in done}

    def is_midway(self) -> bool:
        return self.study.file(self.LABELS[1], CHECKPOINT).exists()


def slow_and_repeatable(request: Request) -> Response:
    time.sleep(0.1)
    return completion(json.dumps({"choice": "ABCD"[int(sha256(repr(request.question)), 16) % 4]}))


class VlmSweep(Sweep):
    _MODELS: tuple[str, ...] = ("openai:first", "openai:second")
    _QUESTIONS, _AT_ONCE = 48, 4

    def __init__(self, api: Api, environment: Mapping[str, str], out: Path) -> None:
        self._api = api
        self._earlier_requests = len(api.requests)
        settings = [f"vlm={','.join(self._MODELS)}", f"limit={self._QUESTIONS}", f"api.concurrency={self._AT_ONCE}"]
        settings.append(f"api.base_url={api.url}")
        super().__init__(Store(out, "colorbench"), settings, {**environment, "OPENAI_API_KEY": "none"})

    def finished(self) -> dict[str, object]:
        replies = all_replies(self.study).items()
        return {f"{model} {key}": reply.seconds for model, own in replies for key, reply in own.items()}

    def is_midway(self) -> bool:
        return len(self.finished()) > self._QUESTIONS

    def check_cost(self, faults: int) -> None:
        again = len(self._api.requests) - self._earlier_requests - len(self._MODELS) * self._QUESTIONS
        require(again <= faults * self._AT_ONCE, f"{again} questions were asked again, after {faults} faults")


class PricedSweep(VlmSweep):
    """Each request costs 1. It has one model, since a price is for one."""

    _MODELS = ("openai:first",)

    def __init__(self, api: Api, environment: Mapping[str, str], out: Path) -> None:
        super().__init__(api, environment, out)
        self.settings += ["api.input_price=1000", "api.output_price=0"]

    def check_cap(self, cap: int) -> None:
        billed = Counter(request.body["model"] for request in self._api.requests[self._earlier_requests :])
        require(max(billed.values(), default=0) <= cap, f"with a cap of {cap}, the server billed {dict(billed)}")
