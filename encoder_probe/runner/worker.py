"""A process that runs tasks for the local pool, so that a crash costs one model and not the sweep."""

import gc
import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from encoder_probe.runner.task import Task
from encoder_probe.stage.monitor import Monitor


class _PipeMonitor(Monitor):
    def __init__(self, task: Task, pipe: Connection, draws_bars: bool) -> None:
        super().__init__(task.record, task.experiment.settings.checkpoint_seconds)
        self._pipe, self._draws_bars, self._send_at = pipe, draws_bars, 0.0

    def note(self, text: str) -> None:
        self._pipe.send(("note", text))

    def progress(self, share: float) -> None:
        if not self._draws_bars:
            super().progress(share)
        elif time.monotonic() > self._send_at:
            self._send_at = time.monotonic() + 0.1
            self._pipe.send(("progress", share))  # small enough to be one write, so threads may share the pipe


def _stop_once(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second signal must not cut the last checkpoint short
    raise KeyboardInterrupt


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def serve(pipe: Connection, gpu: str | None, count_gpus: bool, draws_bars: bool) -> None:
    """Answers each Task with notes, progress, and ("end", Failure or None)."""
    gc.set_threshold(20_000)  # as in __main__, which a spawned process does not run
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = gpu
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt, EOFError, BrokenPipeError):
        if count_gpus:
            import torch

            pipe.send(("gpus", torch.cuda.device_count()))
        while True:
            task = pipe.recv()
            signal.signal(signal.SIGTERM, _stop_once)
            failure = task.run(_PipeMonitor(task, pipe, draws_bars))
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # an idle worker has nothing to save
            pipe.send(("end", failure))
            gc.collect()
    os._exit(0)  # all is saved; unloading torch would take seconds
