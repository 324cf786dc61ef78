"""The temporary names of unfinished writes. A name tells whose it is, since a lock may not be seen on another node."""

import os
import re
import shutil
import socket
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from encoder_probe.hashing import sha256

_NAME = re.compile(r"\..+\.(?:(?P<host>[0-9a-f]{8})-(?P<process>\d+)-)?[0-9a-f]{12}\.tmp")  # before 0.4, no writer
_ABANDONED_SECONDS = 24 * 3600


def _host() -> str:
    """Containers may share a host's name, and not its process numbers."""
    numbering = Path("/proc/self/ns/pid")
    return sha256(f"{socket.gethostname()} {numbering.stat().st_ino if numbering.exists() else 0}")[:8]


def scratch_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{_host()}-{os.getpid()}-{uuid.uuid4().hex[:12]}.tmp")


def _is_running(process: int) -> bool:
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _is_abandoned(path: Path) -> bool:
    if not (name := _NAME.fullmatch(path.name)):
        return False
    is_dead = name["host"] == _host() and not _is_running(int(name["process"]))
    return is_dead or time.time() - path.stat().st_ctime > _ABANDONED_SECONDS


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def clear_scratch(folder: Path, prefix: str = "") -> None:
    """Removes what killed writers left: at once if they ran on this machine, and otherwise after a day."""
    for path in folder.glob(f".{prefix}*.tmp"):
        with suppress(FileNotFoundError):  # its writer has just finished
            if _is_abandoned(path):
                remove(path)
