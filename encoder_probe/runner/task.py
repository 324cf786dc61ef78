"""One model of one experiment. Every route, local or SLURM, ends in `Task.run`."""

import errno
import os
import signal
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from encoder_probe.errors import (
    ModelChanged,
    NoUntrained,
    ProbeError,
    StopSweep,
    UnknownModel,
    UnusableGpu,
    describe,
    is_out_of_memory,
)
from encoder_probe.model_spec import ModelSpec
from encoder_probe.stage.experiment import Experiment
from encoder_probe.stage.monitor import Monitor
from encoder_probe.store.locks import locked
from encoder_probe.store.records import Record, Status
from encoder_probe.store.scratch import clear_scratch
from encoder_probe.store.study import slug


@dataclass(frozen=True)
class Failure:
    cause: str
    kind: Literal["explained", "unexpected", "out of memory", "unusable GPU", "stops the sweep"]


def _failure(error: Exception) -> Failure:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Failure(f"The disk is full ({error.strerror}). Free some space and run again.", "stops the sweep")
    if isinstance(error, StopSweep):
        return Failure(describe(error), "unusable GPU" if isinstance(error, UnusableGpu) else "stops the sweep")
    if is_out_of_memory(error):
        return Failure(describe(error), "out of memory")
    return Failure(describe(error), "explained" if isinstance(error, ProbeError) else "unexpected")


@dataclass(frozen=True)
class Task:
    experiment: Experiment
    model: ModelSpec

    @property
    def record(self) -> Record:
        return Record(self.experiment.study, self.model.label)

    def is_done(self) -> bool:
        return self.experiment.is_done(self.model)

    def status(self) -> Status:
        return self.experiment.status(self.model.label)

    def attempt(self, monitor: Monitor) -> None:
        """Raises what went wrong, once it is recorded."""
        study, label = self.experiment.study, self.model.label
        try:
            with locked(study.file(label, ".lock"), lambda: monitor.note("waiting for another run of it")):
                clear_scratch(study.parts, slug(label))
                if not self.is_done():
                    with self.record.running():
                        self.experiment.run(self.model, monitor)
                self.record.update(state="ended", saved=0, outdated=False)
        except Exception as error:
            if isinstance(error, NoUntrained) and self.model.is_optional:
                monitor.note(f"left out. {error}")
                self.record.update(state="ended", hidden="left out")
                return
            with suppress(OSError):  # the disk may be full
                self._record_failure(error)
            raise

    def _record_failure(self, error: Exception) -> None:
        failure, label = _failure(error), self.model.label
        cause, is_unknown = failure.cause, isinstance(error, UnknownModel) and not self.experiment.has_work(label)
        if failure.kind == "unexpected":
            log = self.experiment.study.file(label, ".error.txt")
            log.write_text(traceback.format_exc(), encoding="utf-8")
            cause += f" (details in {log})"
        outdated = isinstance(error, ModelChanged) or self.record.is_outdated
        self.record.update(state="failed", cause=cause, outdated=outdated, hidden="unknown" * is_unknown)

    def run(self, monitor: Monitor) -> Failure | None:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        try:
            self.attempt(monitor)
        except Exception as error:
            return _failure(error)
        return None

    def run_in_array(self) -> bool:
        """The body of an array task, on both routes. True where it succeeded."""
        monitor = Monitor(self.record, self.experiment.settings.checkpoint_seconds)
        if "SLURM_JOB_ID" in os.environ:
            # A job that exits on SIGTERM may count as finished and not be requeued: save, and let SLURM end it.
            signal.signal(signal.SIGTERM, lambda *_: monitor.ask_for_checkpoint())
        failure = self.run(monitor)
        monitor.note(f"failed: {self.record.read().get('cause') or failure.cause}" if failure else "done")
        return failure is None
