"""How a running task reports its progress, and learns when to save."""

import time
from collections.abc import Callable
from dataclasses import dataclass

_LOG_SECONDS = 30
_STEP_BACK = 0.05  # of a task; it has then begun another phase, or begun again


class Estimates:
    """Notes now and then how long a task has left, where there is no progress bar."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._start_time: float | None = None
        self._start_share = 0.0
        self._share = 0.0
        self._due = 0.0

    def __call__(self, share: float) -> None:
        now = time.monotonic()
        if self._start_time is None or share < self._share - _STEP_BACK:
            self._start_time = now
            self._start_share = share
            self._due = now + _LOG_SECONDS
        elif now > self._due and share > self._start_share:
            self._due = now + _LOG_SECONDS
            seconds_left = (now - self._start_time) * (1 - share) / (share - self._start_share)
            self._note(f"{share:.0%}, about {seconds_left / 60:.1f} min left")
        self._share = share


class Timer:
    """Tells when a checkpoint is due."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._due = time.monotonic() + self._seconds

    def ring(self) -> None:
        self._due = 0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due


@dataclass(frozen=True)
class Monitor:
    note: Callable[[str], None]
    progress: Callable[[float], None]  # takes the share done
    on_saved: Callable[[float], None]  # takes the share that a checkpoint holds
    timer: Timer

    def saved(self, share: float) -> None:
        self.timer.restart()
        self.on_saved(share)

    def part(self, name: str, place: int, count: int) -> "Monitor":
        """Make the monitor of part `place` of a task that has `count` equal parts."""
        return Monitor(
            lambda text: self.note(f"{name}: {text}"),
            lambda share: self.progress((place + share) / count),
            lambda share: self.on_saved((place + share) / count),
            self.timer,
        )
