"""Writes that a reader sees whole or not at all, their temporary names, and locks.

A temporary name holds its writer's host and process, since another node may not see a lock. Locks only spare duplicate
work: results are safe without them, so a file system that has none (Lustre without the flock option) is not locked.
"""

import ctypes
import errno
import json
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import psutil

# FileLock itself would fall back to a marker file, which outlives a killed job.
from filelock import lock_descriptor

from encoder_probe.hashing import sha256

_SCRATCH_NAME = re.compile(r"\..+\.(?P<host>[0-9a-f]{8})-(?P<process>\d+)-[0-9a-f]{12}\.tmp")
_ABANDONED_SECONDS = 24 * 3600
# Linux's constants for renameat2.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def _host() -> str:
    """Name this machine. Containers may share a host's name, and not its process numbers."""
    namespace = Path("/proc/self/ns/pid")
    namespace_id = namespace.stat().st_ino if namespace.exists() else 0
    return sha256(f"{socket.gethostname()} {namespace_id}")[:8]


def scratch_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{_host()}-{os.getpid()}-{uuid.uuid4().hex[:12]}.tmp")


def _is_running(process: int) -> bool:
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _is_abandoned(path: Path) -> bool:
    name = _SCRATCH_NAME.fullmatch(path.name)
    if not name:
        return False
    is_dead = name["host"] == _host() and not _is_running(int(name["process"]))
    return is_dead or time.time() - path.stat().st_ctime > _ABANDONED_SECONDS


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def clear_scratch(folder: Path, prefix: str = "") -> None:
    """Remove what killed writers left: at once if they ran on this machine, and otherwise after a day."""
    for path in folder.glob(f".{prefix}*.tmp"):
        with suppress(FileNotFoundError):  # its writer has just finished
            if _is_abandoned(path):
                remove(path)


@contextmanager
def replacing(path: Path, *, keep_existing: bool = False) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is complete and on disk."""
    scratch = scratch_name(path)
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not keep_existing:
            scratch.replace(path)
            return
        try:
            os.link(scratch, path)  # of several racing writers, exactly one succeeds
        except OSError:
            if not path.exists():  # no hard links on this file system
                scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any, *, keep_existing: bool = False) -> None:
    with replacing(path, keep_existing=keep_existing) as file:
        file.write(json.dumps(value, indent=1).encode() + b"\n")


def read_json(path: Path) -> Any:
    """Read a file, or give None where it is absent or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can: Linux on most local file systems."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    return renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def move_in(scratch: Path, path: Path) -> bool:
    """Rename the folder. Return False where `path` is a folder with something in it."""
    try:
        scratch.rename(path)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


@contextmanager
def replacing_folder(path: Path, *, keep_existing: bool = False) -> Iterator[Path]:
    """Make a folder that takes the place of `path` once it is complete. Several writers may race, with no lock.

    Without an atomic swap (NFS, Lustre, macOS), `path` is absent between two renames, but never half-written.
    """
    path = path.resolve()  # a link to another disk stays one
    clear_scratch(path.parent, path.name)
    scratch = scratch_name(path)
    moved_aside = []
    scratch.mkdir()
    try:
        yield scratch
        while not move_in(scratch, path):
            if keep_existing or _exchange(scratch, path):
                break
            aside = scratch_name(path)
            moved_aside.append(aside)
            with suppress(FileNotFoundError):  # another writer has moved it
                path.rename(aside)
    finally:
        for leftover in (scratch, *moved_aside):
            remove(leftover)


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold the lock, if the file system has locks. `on_wait` is called before waiting for another holder."""
    with path.open("a") as file:
        with suppress(OSError):
            if not lock_descriptor(file.fileno(), blocking=False):
                on_wait()
                lock_descriptor(file.fileno())
        yield


def is_locked(path: Path) -> bool | None:
    """Tell whether the lock is held, or give None where that cannot be told."""
    with suppress(OSError), path.open("r+") as file:
        return not lock_descriptor(file.fileno(), blocking=False)
    return None


def holds_something(path: Path) -> bool:
    return path.is_file() or any(path.glob("*"))


def copy_new(source: Path, target: Path) -> None:
    """Copy a file, or each file of a folder, unless it is there. Even a read-only file's copy is writable."""
    if source.is_dir():
        for entry in source.iterdir():
            if not (entry.name.startswith(".") or entry.suffix == ".lock"):
                copy_new(entry, target / entry.name)
        if source.suffix == ".zarr":  # so that a cube written later in its place never has the same time
            os.utime(target, ns=(0, 0))
    elif source.exists() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        modified = source.stat().st_mtime_ns
        os.utime(target, ns=(modified, modified))
