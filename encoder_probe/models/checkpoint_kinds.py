"""Tells a model's weights from other files by their contents, without torch and without running any code."""

import pickletools
import zipfile
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import IO

from encoder_probe.models import files

_FLOATS = ("FloatStorage", "HalfStorage", "BFloat16Storage", "DoubleStorage")
_OLD_FORMAT = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_OLD_HEADERS = 3  # the pickles that come before the contents


def _literals(pickle: IO[bytes]) -> list[object]:
    return [value for code, value, _ in pickletools.genops(pickle) if code.stack_after and value is not None]


def _pickled_literals(path: Path) -> list[object]:
    with ExitStack() as stack:
        if zipfile.is_zipfile(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            return _literals(stack.enter_context(archive.open(names[0]))) if names else []
        file = stack.enter_context(path.open("rb"))
        if not file.peek().startswith(_OLD_FORMAT):
            if file.peek().startswith(b"\x80"):  # a plain pickle
                return []
            raise ValueError("It is not from torch.save.")
        return [_literals(file) for _ in range(_OLD_HEADERS + 1)][-1]


@lru_cache(4096)
def _holds_weights(path: Path, _version: tuple[int, int]) -> bool:
    if path.suffix == ".safetensors":
        return True
    try:
        literals = _pickled_literals(path)
    except (ValueError, zipfile.BadZipFile):
        return files.named_as_weights(path.name)  # so that a broken one fails with its cause
    if not any(isinstance(each, str) and each.endswith(_FLOATS) for each in literals):
        return False
    is_one_tensor = str(literals[0]).startswith("torch._utils")
    is_optimiser = literals[0] == "state" and (isinstance(literals[1], int) or literals[1] == "param_groups")
    return not is_one_tensor and not is_optimiser


def holds_weights(path: Path) -> bool:
    """Judge a file, or a folder by the weights file in it."""
    if path.is_dir():
        return bool(files.find_weights(path, files.IN_A_FOLDER))
    if not path.is_file() or path.name.startswith("._"):  # macOS's notes on the file of the same name
        return False
    return _holds_weights(path.absolute(), (path.stat().st_mtime_ns, path.stat().st_size))
