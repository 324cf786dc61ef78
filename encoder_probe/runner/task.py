"""One model of one stage. Every route, here, in a pool or in an array, ends in `Task.attempt`."""

import errno
import os
import signal
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from encoder_probe.console import notice, say
from encoder_probe.errors import (
    LacksPart,
    ModelChanged,
    NoUntrained,
    ProbeError,
    StopSweep,
    UnknownModel,
    UnusableGpu,
    describe,
    is_out_of_memory,
)
from encoder_probe.experiments import Stage, find_stage, stages_in
from encoder_probe.model_spec import ModelSpec
from encoder_probe.monitor import Estimates, Monitor, Timer
from encoder_probe.stage_settings.common import StageSettings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stages.plan import Plan, Step
from encoder_probe.stages.vlm import VlmStage
from encoder_probe.store import rows
from encoder_probe.store.files import clear_scratch, locked
from encoder_probe.store.records import Record, Status
from encoder_probe.store.study import Store, slug

if TYPE_CHECKING:
    from encoder_probe.models.encoders.shared_model import SharedModel


@dataclass(frozen=True)
class Fault:
    cause: str
    kind: Literal["explained", "unexpected", "out of memory", "unusable GPU", "stops the sweep"]

    @classmethod
    def of(cls, error: Exception) -> "Fault":
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return cls(f"The disk is full ({error.strerror}). Free some space and run again.", "stops the sweep")
        if isinstance(error, UnusableGpu):
            return cls(describe(error), "unusable GPU")
        if isinstance(error, StopSweep):
            return cls(describe(error), "stops the sweep")
        if is_out_of_memory(error):
            return cls(describe(error), "out of memory")
        return cls(describe(error), "explained" if isinstance(error, ProbeError) else "unexpected")


@dataclass(frozen=True)
class Task:
    """It is pickled into workers and SLURM jobs, which find its stage again by name."""

    settings: StageSettings
    model: ModelSpec

    @property
    def stage(self) -> Stage:
        return find_stage(self.settings.stage)

    @property
    def store(self) -> Store:
        return self.stage.store(self.settings.out)

    @property
    def record(self) -> Record:
        return Record(self.store, self.model.label)

    @property
    def parts(self) -> "Sequence[Task]":
        return (self,)

    def plan(self) -> Plan:
        return self.stage.plan(self.settings, self.model).checked()

    def status(self) -> Status:
        return self.stage.status(self.store, self.model.label)

    def monitor(
        self, note: Callable[[str], None] | None = None, progress: Callable[[float], None] | None = None
    ) -> Monitor:
        """Make its monitor. By default, notes and progress become notices."""
        note = note or (lambda text: notice(f"{self.model.label}: {text}"))
        timer = Timer(self.settings.checkpoint_seconds)
        return Monitor(note, progress or Estimates(note), lambda share: self.record.update(saved=share), timer)

    def _run(self, plan: Plan, monitor: Monitor, shared_model: "SharedModel | None") -> None:
        stage = self.stage
        if isinstance(stage, VlmStage):
            return stage.run(plan, monitor)
        stages = stages_in(self.settings.out) if self.model.checkpoint else []
        on_encoders = [other for other in stages if isinstance(other, EncoderStage)]
        stage.run(self.settings, self.model, monitor, on_encoders, shared_model)

    def attempt(self, monitor: Monitor, shared_model: "SharedModel | None" = None) -> None:
        """Do what is left, and raise what went wrong once it is recorded."""
        store = self.store
        label = self.model.label
        try:
            with locked(store.file(label, ".lock"), lambda: monitor.note("waiting for another run of it")):
                clear_scratch(store.parts, slug(label))
                # The sweep's plan may be hours old, and another run may have done the row since.
                plan = self.plan()
                if plan.step is not Step.SKIP:
                    with self.record.running():
                        self._run(plan, monitor, shared_model)
                self.record.update(state="ended", saved=0, outdated=False)
        except Exception as error:
            if self._may_be_left_out(error):
                monitor.note(f"left out. {error}")
                self.record.update(state="ended", hidden="left out")
                return
            with suppress(OSError):  # the disk may be full
                self._record_fault(error)
            raise

    def _may_be_left_out(self, error: Exception) -> bool:
        if isinstance(error, LacksPart):
            return not rows.has_work(self.store, self.model.label)
        return isinstance(error, NoUntrained) and self.model.is_optional

    def _record_fault(self, error: Exception) -> None:
        fault = Fault.of(error)
        cause = fault.cause
        if fault.kind == "unexpected":
            log = self.store.file(self.model.label, ".error.txt")
            log.write_text(traceback.format_exc(), encoding="utf-8")
            cause += f" (details in {log})"
        is_unknown = isinstance(error, UnknownModel) and not rows.has_work(self.store, self.model.label)
        outdated = isinstance(error, ModelChanged) or self.record.read().outdated
        self.record.update(state="failed", cause=cause, outdated=outdated, hidden="unknown" if is_unknown else "")

    def run(self, monitor: Monitor, shared_model: "SharedModel | None" = None) -> Fault | None:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        try:
            self.attempt(monitor, shared_model)
        except Exception as error:
            return Fault.of(error)
        return None

    def run_in_array(self) -> bool:
        """Run it as the body of an array task, and tell whether it succeeded."""
        monitor = self.monitor(lambda text: say(f"{self.model.label}: {text}"))
        if "SLURM_JOB_ID" in os.environ:
            # A job that exits on SIGTERM may count as finished and not be requeued: save, and let SLURM end it.
            signal.signal(signal.SIGTERM, lambda *_: monitor.timer.ring())
        fault = self.run(monitor)
        if fault:
            monitor.note(f"failed: {self.record.read().cause or fault.cause}")
        else:
            monitor.note("done")
        return fault is None


# Runs tasks until each is done or has failed. It also gets the function that collects them, for an unattended array.
Executor = Callable[[Sequence[Task], Callable[[], object]], object]
