"""Cheap marks of a model's files, which tell without loading it that it has not changed."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from encoder_probe.hashing import sha256

_HASH_UP_TO_BYTES = 1 << 20


def stamp_files(paths: Iterable[Path]) -> dict[str, str]:
    stamps = {}
    for path in filter(Path.is_file, paths):
        stat = path.stat()
        small = stat.st_size <= _HASH_UP_TO_BYTES
        mark = sha256(path.read_bytes()) if small else f"{stat.st_size} {stat.st_mtime_ns}"
        stamps[str(path.absolute())] = mark
    return stamps


def any_changed(stamps: Mapping[str, str]) -> bool:
    """A file that is gone says nothing: the study may have been copied to another machine."""
    return any(stamps[path] != mark for path, mark in stamp_files(map(Path, stamps)).items())
