"""How a running task reports its progress, and learns when to save."""

import time

from encoder_probe.console import say
from encoder_probe.store.records import Record

_LOG_SECONDS = 30


class Monitor:
    """This one writes to a log. A local worker's sends to its pool."""

    def __init__(self, record: Record, checkpoint_seconds: float) -> None:
        self._record, self._checkpoint_seconds = record, checkpoint_seconds
        self._checkpoint_at = time.monotonic() + checkpoint_seconds
        self._log_at = self._share = 0.0
        self._start: tuple[float, float] | None = None

    def note(self, text: str) -> None:
        say(f"{self._record.label}: {text}")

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
        self._checkpoint_at = time.monotonic() + self._checkpoint_seconds
        self._record.update(saved=share)


class CallMonitor(Monitor):
    """For a call from Python, whose standard output is the caller's."""

    def note(self, text: str) -> None:
        say(f"{self._record.label}: {text}", error=True)


class PartMonitor(Monitor):
    """For part `place` of a task that has `count` equal parts."""

    def __init__(self, whole: Monitor, name: str, place: int, count: int) -> None:
        self._whole, self._name, self._place, self._count = whole, name, place, count

    def note(self, text: str) -> None:
        self._whole.note(f"{self._name}: {text}")

    def progress(self, share: float) -> None:
        self._whole.progress((self._place + share) / self._count)

    def checkpoint_due(self) -> bool:
        return self._whole.checkpoint_due()

    def saved(self, share: float) -> None:
        self._whole.saved((self._place + share) / self._count)
