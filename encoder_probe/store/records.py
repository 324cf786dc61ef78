"""Our own record of each task, since SLURM shows a failed submitit job as COMPLETED.

A record never says "done": only a whole result on disk does.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from encoder_probe.store import upgrade
from encoder_probe.store.files import is_locked, read_json, write_json
from encoder_probe.store.study import Store

HEARTBEAT_SECONDS = 15
SILENT_SECONDS = 180  # allows for clock skew and NFS's attribute cache
_SUFFIX = ".task.json"


@dataclass(frozen=True)
class Status:
    state: Literal["done", "running", "failed", "missing", "ready"]
    detail: str = ""


@dataclass(frozen=True)
class TaskState:
    """What a record holds."""

    label: str = ""
    state: Literal["", "waiting", "running", "stopped", "failed", "ended"] = ""
    cause: str = ""  # of a failure
    outdated: bool = False  # the model has changed since its result was made, and no run of it has succeeded since
    hidden: Literal["", "unknown", "left out"] = ""  # a misspelt name, or a control that the model does not have
    host: str = ""
    job: str | None = None  # SLURM's
    saved: float = 0  # the share that its checkpoint holds
    parts: Sequence[Sequence[str]] | None = None  # the variants that were asked for: each one's folder and label

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = upgrade.record(read_json(path) or {})
        names = {field.name for field in fields(cls)}
        return cls(**{key: value for key, value in stored.items() if key in names})


@dataclass(frozen=True)
class Record:
    """The file that holds one task's state."""

    store: Store
    label: str

    @property
    def path(self) -> Path:
        return self.store.file(self.label, _SUFFIX)

    def read(self) -> TaskState:
        return TaskState.read(self.path)

    def write(self, task: TaskState) -> None:
        write_json(self.path, asdict(replace(task, label=self.label)))

    def update(self, **changes: Any) -> None:
        self.write(replace(self.read(), **changes))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark the task as running, and keep the record's time fresh for other hosts to see."""
        self.update(state="running", hidden="", cause="", host=socket.gethostname(), job=os.environ.get("SLURM_JOB_ID"))
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(HEARTBEAT_SECONDS):
                with suppress(OSError):
                    os.utime(self.path)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            self.update(state="stopped")
            raise
        finally:
            stop.set()

    def _is_alive(self, host: str) -> bool:
        """Go by the task's lock where that tells, and otherwise by its heartbeat."""
        is_held = is_locked(self.store.file(self.label, ".lock"))
        if is_held:
            return True
        if is_held is False and host == socket.gethostname():  # another host's lock may not show here
            return False
        return time.time() - self.path.stat().st_mtime < SILENT_SECONDS

    def status(self, *, has_result: bool = False) -> Status:
        task = self.read()
        if task.hidden == "left out":
            return Status("done", "left out")
        if has_result and not task.outdated:
            return Status("done")
        saved = f"; {task.saved:.0%} saved" if task.saved else ""
        match task.state:
            case "running":
                where = f"{task.host}, job {task.job}" if task.job else task.host
                if self._is_alive(task.host):
                    return Status("running", f"on {where}{saved}")
                return Status("failed", f"its process on {where} was killed (memory, time limit or preemption){saved}")
            case "failed":
                return Status("failed", task.cause)
            case "stopped":
                return Status("missing", f"interrupted{saved}")
            case "ended":
                return Status("missing", "its result is damaged or gone")
        return Status("missing", f"not started{saved}")


def recorded_labels(store: Store, *, hidden: bool = False) -> list[str]:
    """List the labels that have a record. `hidden` adds those that never came to be a row."""
    tasks = map(TaskState.read, store.parts.glob(f"*{_SUFFIX}"))
    return sorted(task.label for task in tasks if task.label and (hidden or not task.hidden))
