"""Writes that a reader sees whole or not at all."""

import ctypes
import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from encoder_probe.store.scratch import clear_scratch, remove, scratch_name

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replacing(path: Path, *, keep_existing: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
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
    """None where the file is absent or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, where the system can: Linux on most local file systems."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return renameat2 is not None and renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def move_in(scratch: Path, path: Path) -> bool:
    """False where `path` is a folder with something in it."""
    try:
        scratch.rename(path)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


@contextmanager
def replacing_folder(path: Path, *, keep_existing: bool = False) -> Iterator[Path]:
    """A folder that takes the place of `path` once it is complete. Several writers may race, with no lock.

    Without an atomic swap (NFS, Lustre, macOS), `path` is absent between two renames, but never half-written.
    """
    path = path.resolve()  # a link to another disk stays one
    clear_scratch(path.parent, path.name)
    scratch, earlier = scratch_name(path), []
    scratch.mkdir()
    try:
        yield scratch
        while not (move_in(scratch, path) or keep_existing or _exchange(scratch, path)):
            earlier.append(scratch_name(path))
            with suppress(FileNotFoundError):  # another writer has moved it
                path.rename(earlier[-1])
    finally:
        for each in (scratch, *earlier):
            remove(each)
