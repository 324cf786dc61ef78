"""Runs tasks on this machine: one worker process for each GPU, or one for the CPU. A crash costs one model."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any

from rich.markup import escape
from rich.progress import TaskID

from encoder_probe.console import plain_notices, progress_bars, say
from encoder_probe.errors import StopSweep
from encoder_probe.monitor import Estimates, Monitor, Timer
from encoder_probe.runner.task import Fault, Task

_GRACE_SECONDS = 30


def _monitor(task: Task, pipe: Connection) -> Monitor:
    """Make a monitor that sends its notes and progress to the pool."""
    timer = Timer(0.1)

    def send_progress(share: float) -> None:
        if timer.is_due:
            timer.restart()
            pipe.send(("progress", share))  # small enough to be one write, so threads may share the pipe

    return task.monitor(lambda text: pipe.send(("note", text)), send_progress)


def _stop_once(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second signal must not cut the last checkpoint short
    raise KeyboardInterrupt


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def serve(pipe: Connection, gpu: str | None, count_gpus: bool) -> None:
    """Answer each Task with notes, progress, and ("end", Fault or None)."""
    gc.set_threshold(20_000)  # as in __main__, which a spawned process does not run
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = gpu
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt, EOFError, BrokenPipeError), plain_notices():
        if count_gpus:
            import torch

            pipe.send(("gpus", torch.cuda.device_count()))
        while True:
            task = pipe.recv()
            signal.signal(signal.SIGTERM, _stop_once)
            fault = task.run(_monitor(task, pipe))
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # an idle worker has nothing to save
            pipe.send(("end", fault))
            gc.collect()
    os._exit(0)  # all is saved; unloading torch would take seconds


@dataclass(eq=False)
class _Queued:
    task: Task
    number: int
    share: float = 0  # done
    too_full: set[str | None] = field(default_factory=set)  # the GPUs on which it ran out of memory


class _Worker:
    job: _Queued | None = None
    bar: TaskID

    def __init__(self, gpu: str | None, count_gpus: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self.gpu = gpu
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, gpu, count_gpus))
        # The worker inherits that Ctrl-C is ignored; the pool stops it, once, with SIGTERM.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        far_end.close()

    def stop(self) -> None:
        self.process.terminate()
        self.process.join(_GRACE_SECONDS)
        self.process.kill()

    def crash(self) -> Fault:
        """Describe how its process has ended without a word."""
        self.process.join()
        code = self.process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return Fault(f"Its process {how}{hint}.", "unexpected")


def _visible_gpus(count: int) -> list[str]:
    visible = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible:
        return visible.split(",")[:count]
    return [str(index) for index in range(count)]


class LocalPool:
    """A model that runs out of memory is tried on each other GPU, and a GPU that cannot be used is left out."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._all = [_Queued(task, number) for number, task in enumerate(tasks, 1)]
        self._queue = list(self._all)
        self._gpus: list[str | None] = [None]  # None is the first GPU, or the CPU
        self._workers: dict[str | None, _Worker] = {}
        self._must_count_gpus = any(task.settings.uses_gpu(task.model) for task in tasks)
        self._bars = progress_bars()
        self._overall = self._bars.add_task("the whole run", total=1)
        self._estimates = Estimates(lambda text: say(f"The whole run: {text}"))

    def _name(self, job: _Queued) -> str:
        return f"[{job.number}/{len(self._all)}] {job.task.model.label}"

    def _advance(self, job: _Queued, share: float) -> None:
        """Count every model alike, but a baseline as no work."""
        job.share = share
        counted = [other for other in self._all if not other.task.model.is_baseline] or self._all
        overall = sum(other.share for other in counted) / len(counted)
        self._bars.update(self._overall, completed=overall)
        if self._bars.disable and overall < 1:
            self._estimates(overall)

    def run(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Return when every task is done or has failed. Their records say which.

        `meanwhile` runs while the first worker imports its libraries, which leaves a core free.
        """
        try:
            with self._bars:
                self._dispatch()
                meanwhile()
                while busy := {worker.pipe: worker for worker in self._workers.values() if worker.job}:
                    for pipe in wait(list(busy)):
                        self._handle_message(busy[pipe])  # type: ignore[index]
        finally:
            for worker in self._workers.values():
                worker.process.terminate()
            for worker in self._workers.values():
                worker.stop()

    def _dispatch(self) -> None:
        for gpu in self._gpus:
            job = next((queued for queued in self._queue if gpu not in queued.too_full), None)
            is_busy = gpu in self._workers and self._workers[gpu].job
            if job is None or is_busy:
                continue
            if gpu not in self._workers:
                self._workers[gpu] = _Worker(gpu, self._must_count_gpus)
                self._must_count_gpus = False
            self._queue.remove(job)
            idle = self._workers[gpu]
            idle.job = job
            idle.bar = self._bars.add_task(escape(self._name(job)), total=None)
            idle.pipe.send(job.task)

    def _handle_message(self, sender: _Worker) -> None:
        assert sender.job is not None
        value: Any
        try:
            kind, value = sender.pipe.recv()
        except (EOFError, ConnectionError):
            kind = "end"
            value = sender.crash()
            sender.job.task.record.update(state="failed", cause=value.cause)
        if kind == "gpus":  # the sender has the first
            self._gpus += _visible_gpus(value)[1:]
        elif kind == "progress":
            self._bars.update(sender.bar, completed=value, total=1)
            self._advance(sender.job, value)
        elif kind == "note":
            say(f"{self._name(sender.job)}: {value}")
        else:
            self._end(sender, sender.job, value)
        self._dispatch()

    def _end(self, sender: _Worker, job: _Queued, fault: Fault | None) -> None:
        name = self._name(job)
        if fault:
            is_last_gpu = fault.kind == "unusable GPU" and len(self._gpus) == 1
            if fault.kind == "stops the sweep" or is_last_gpu:
                raise StopSweep(fault.cause)
        sender.job = None
        self._bars.remove_task(sender.bar)
        if fault and self._recover(sender, job, fault):
            say(f"{name}: trying another GPU")
            self._queue.insert(0, job)
            return
        say(f"{name}: {'failed' if fault else 'done'}")
        self._advance(job, 1)

    def _recover(self, sender: _Worker, job: _Queued, fault: Fault) -> bool:
        """Give up the worker or the GPU if the fault has spoilt it. Tell whether another GPU may still do the job."""
        if fault.kind != "explained":  # a CUDA error spoils its process for good
            self._workers.pop(sender.gpu).stop()
        if fault.kind == "unusable GPU":
            self._gpus.remove(sender.gpu)
            gpu = f"GPU {sender.gpu}" if sender.gpu else "the first GPU"
            say(f"Going on without {gpu}. {fault.cause}")
        if fault.kind not in ("out of memory", "unusable GPU"):
            return False
        job.too_full.add(sender.gpu)
        return any(gpu not in job.too_full for gpu in self._gpus)
