"""Writes that a reader sees whole or not at all."""

import ctypes
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _scratch_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.tmp")


def clear_scratch(folder: Path, prefix: str) -> None:
    """Removes what killed writers left. Only for the holder of the lock on those names."""
    for path in folder.glob(f".{prefix}*.tmp"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, *, keep_existing: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    scratch = _scratch_name(path)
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


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A folder that takes the place of `path` once it is complete. The caller holds the lock on that name.

    Without an atomic swap (NFS, macOS), `path` is absent between two renames, but never half-written.
    """
    clear_scratch(path.parent, path.name)
    scratch = _scratch_name(path)
    scratch.mkdir()
    try:
        yield scratch
        if not _exchange(scratch, path):
            if path.exists():
                path.rename(_scratch_name(path))
            scratch.rename(path)
    finally:
        clear_scratch(path.parent, path.name)
