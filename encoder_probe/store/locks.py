"""Locks that die with their process.

They spare duplicate work. Results are safe without them, since every file and folder is replaced whole,
so a file system that has no locks (Lustre without the flock option) is simply not locked.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# FileLock itself would fall back to a marker file, which outlives a killed job.
from filelock import lock_descriptor


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    with path.open("a") as file:
        with suppress(OSError):
            if not lock_descriptor(file.fileno(), blocking=False):
                on_wait()
                lock_descriptor(file.fileno())
        yield


def is_locked(path: Path) -> bool | None:
    """None where it cannot be told."""
    with suppress(OSError), path.open("r+") as file:
        return not lock_descriptor(file.fileno(), blocking=False)
    return None
