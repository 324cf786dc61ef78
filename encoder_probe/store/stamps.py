"""Cheap marks of a model's files, which tell without loading it that it has not changed."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

_HASH_UP_TO_BYTES = 1 << 20


def stamp_files(paths: Iterable[Path]) -> dict[str, str]:
    stamps = {}
    for path in filter(Path.is_file, paths):
        stat = path.stat()
        small = stat.st_size <= _HASH_UP_TO_BYTES
        mark = hashlib.sha256(path.read_bytes()).hexdigest() if small else f"{stat.st_size} {stat.st_mtime_ns}"
        stamps[str(path.absolute())] = mark
    return stamps


def any_changed(stamps: Mapping[str, str]) -> bool:
    """A file that is gone says nothing: the study may have been copied to another machine."""
    return any(stamps[path] != mark for path, mark in stamp_files(map(Path, stamps)).items())
