"""One model of one stage. Every route, local or SLURM, ends in `Task.run`."""

import errno
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from encoder_probe.console import say
from encoder_probe.errors import ProbeError, StopSweep, describe
from encoder_probe.stage import Stage
from encoder_probe.store.atomic import clear_scratch
from encoder_probe.store.locks import locked
from encoder_probe.store.records import Record, Status
from encoder_probe.store.study import slug

_LOG_SECONDS = 30


class Monitor:
    """A running task's line to the outside. This one writes to a log."""

    def __init__(self, task: "Task") -> None:
        self.task = task
        self._checkpoint_at = time.monotonic() + task.stage.checkpoint_seconds
        self._log_at = self._share = 0.0
        self._start: tuple[float, float] | None = None

    def note(self, text: str) -> None:
        say(f"{self.task.label}: {text}")

    def progress(self, share: float) -> None:
        now = time.monotonic()
        before, self._share = self._share, share
        if self._start is None or share < before - 0.5:  # a task with several phases begins the next
            self._start, self._log_at = (now, share), now + _LOG_SECONDS
        elif now > self._log_at and share > self._start[1]:
            self._log_at = now + _LOG_SECONDS
            left = (now - self._start[0]) * (1 - share) / (share - self._start[1])
            self.note(f"{share:.0%}, about {left / 60:.1f} min left")

    def checkpoint_due(self) -> bool:
        return time.monotonic() >= self._checkpoint_at

    def ask_for_checkpoint(self) -> None:
        self._checkpoint_at = 0

    def saved(self, share: float) -> None:
        self._checkpoint_at = time.monotonic() + self.task.stage.checkpoint_seconds
        self.task.record.update(saved=share)


@dataclass(frozen=True)
class Failure:
    cause: str
    kind: Literal["explained", "unexpected", "stops the sweep"]


def _failure(error: Exception) -> Failure:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Failure(f"The disk is full ({error.strerror}). Free some space and run again.", "stops the sweep")
    if isinstance(error, StopSweep):
        return Failure(describe(error), "stops the sweep")
    return Failure(describe(error), "explained" if isinstance(error, ProbeError) else "unexpected")


@dataclass(frozen=True)
class Task:
    stage: Stage
    label: str

    @property
    def record(self) -> Record:
        return Record(self.stage.study, self.label)

    def status(self) -> Status:
        return self.stage.status(self.stage.study, self.label)

    def run(self, monitor: Monitor) -> Failure | None:
        study = self.stage.study
        try:
            with locked(study.file(self.label, ".lock"), lambda: monitor.note("waiting for another run of it")):
                clear_scratch(study.parts, slug(self.label))
                if not self.stage.is_done(self.label):
                    with self.record.running():
                        self.stage.run(self.label, monitor)
                self.record.update(state="ended", saved=0)
        except Exception as error:
            failure = _failure(error)
            with suppress(OSError):  # the disk may be full
                if failure.kind == "unexpected":
                    log = study.file(self.label, ".error.txt")
                    log.write_text(traceback.format_exc(), encoding="utf-8")
                    failure = Failure(f"{failure.cause} (details in {log})", failure.kind)
                self.record.update(state="failed", cause=failure.cause)
            return failure
        return None
