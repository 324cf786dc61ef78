"""The sweeps that the fault job disturbs: stages on small encoders, and stages on VLMs on a loopback server."""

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
from pathlib import Path

import xarray as xr

from encoder_probe.hashing import sha256
from encoder_probe.search_example import write_catalogue
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.records import recorded_labels
from encoder_probe.store.replies import all_replies
from encoder_probe.store.results import CHECKPOINT, RESULT
from encoder_probe.store.rows import has_result
from encoder_probe.store.study import Store
from jobs.support.loopback_api import Api, Request, Response, completion

Cubes = dict[str, xr.Dataset]  # by the file's name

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
    """Make an environment in which every Python process finds `flock` refused, as on some Lustre mounts."""
    (folder / "sitecustomize.py").write_text(_WITHOUT_FLOCK)
    paths = [str(folder)]
    if inherited := os.environ.get("PYTHONPATH"):
        paths.append(inherited)
    return {"PYTHONPATH": os.pathsep.join(paths)}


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


def cubes_in(out: Path) -> Cubes:
    """Open a study's cubes, without their timings."""
    return {path.name: open_cube(path).drop_vars("seconds", errors="ignore") for path in out.glob("*.zarr")}


def _allow_ctrl_c() -> None:
    """Undo a shell's setting that a background job ignores it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Sweep(ABC):
    def __init__(self, out: Path, settings: list[str], environment: Mapping[str, str]) -> None:
        self.out = out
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

    def start(self, before: Callable[[], None] | None = None) -> subprocess.Popen[str]:
        return start([f"out={self.out}", "device=cpu", *self.settings], self._environment, before)

    def start_until(self, is_time: Callable[[], bool]) -> subprocess.Popen[str]:
        process = self.start(_allow_ctrl_c)
        while not is_time():
            require(process.poll() is None, "the sweep ended before the fault")
            time.sleep(0.005)
        return process


def toy(name: str) -> str:
    return f"python:jobs.support.fault_encoders:{name}"


def threshold_settings(solver: str) -> list[str]:
    encoders = f"encoder={toy('first')},{toy('second')},{toy('third')}"
    cells = ["protocol.hues=[0,120,240]", "protocol.chromas=[5,80]", "protocol.samples=60"]
    return [encoders, f"solver={solver}", "input_size=8", *cells]


def other_stages_settings(folder: Path) -> dict[str, list[str]]:
    """Give a short command for each further stage on encoders. The search's catalogue is written into `folder`."""
    write_catalogue(folder, each=4)
    two = [f"encoder={toy('first')},{toy('second')}", "input_size=16"]
    tints = [f"encoder={toy('first_tint')},{toy('second_tint')}", "input_size=16"]
    return {
        "discrimination": ["stage=discrimination", *two, "discrimination.hues=[0]", "discrimination.directions=2"],
        "compare": ["stage=compare", *two, f"control={toy('first')}"],
        "search": ["stage=search", *two, f"search.pictures={folder}/photos", f"search.labels={folder}/labels.csv"],
        "words": ["stage=words", *two],
        "roundtrip": ["stage=roundtrip", *tints, "roundtrip.steps=6", "roundtrip.trips=2"],
        "card": ["+sweep=card", f"encoder={toy('first')}", "input_size=16"],
    }


class EncoderSweep(Sweep):
    def __init__(self, settings: Sequence[str], environment: Mapping[str, str], out: Path) -> None:
        super().__init__(out, [*settings, "batch_size=16", "checkpoint_seconds=0.05"], environment)

    def finished(self) -> dict[str, object]:
        inodes: dict[str, object] = {}
        for parts in self.out.glob("parts/*"):
            store = Store(self.out, parts.name)
            for label in recorded_labels(store):
                if label.startswith("python:") and has_result(store, label):
                    inodes[f"{store.stage} {label}"] = store.file(label, RESULT).stat().st_ino
        return inodes

    def is_midway(self) -> bool:
        return Store(self.out, "thresholds").file(toy("second"), CHECKPOINT).exists()


def slow_and_repeatable(request: Request) -> Response:
    time.sleep(0.1)
    choice = "ABCD"[int(sha256(repr(request.question)), 16) % 4]
    return completion(json.dumps({"choice": choice}))


class VlmSweep(Sweep):
    _STAGE = "colorbench"
    _MODELS: tuple[str, ...] = ("openai:first", "openai:second")
    _QUESTIONS = 48
    _AT_ONCE = 4

    def __init__(self, api: Api, environment: Mapping[str, str], out: Path) -> None:
        self._api = api
        self._earlier_requests = len(api.requests)
        settings = [
            f"stage={self._STAGE}",
            f"vlm={','.join(self._MODELS)}",
            f"limit={self._QUESTIONS}",
            f"api.concurrency={self._AT_ONCE}",
            f"api.base_url={api.url}",
        ]
        super().__init__(out, settings, {**environment, "OPENAI_API_KEY": "none"})

    def finished(self) -> dict[str, object]:
        seconds: dict[str, object] = {}
        for model, replies in all_replies(Store(self.out, self._STAGE)).items():
            seconds |= {f"{model} {key}": reply.seconds for key, reply in replies.items()}
        return seconds

    def is_midway(self) -> bool:
        return len(self.finished()) > self._QUESTIONS

    def check_cost(self, faults: int) -> None:
        again = len(self._api.requests) - self._earlier_requests - len(self._MODELS) * self._QUESTIONS
        require(again <= faults * self._AT_ONCE, f"{again} questions were asked again, after {faults} faults")


class NamingSweep(VlmSweep):
    """It starts sooner, since it has no questions to draw."""

    _STAGE = "naming"


class PricedSweep(NamingSweep):
    """Each request costs 1. It has one model, since a price is for one."""

    _MODELS = ("openai:first",)

    def __init__(self, api: Api, environment: Mapping[str, str], out: Path) -> None:
        super().__init__(api, environment, out)
        self.settings += ["api.input_price=1000", "api.output_price=0"]

    def check_cap(self, cap: int) -> None:
        billed = Counter(request.body["model"] for request in self._api.requests[self._earlier_requests :])
        require(max(billed.values(), default=0) <= cap, f"with a cap of {cap}, the server billed {dict(billed)}")
