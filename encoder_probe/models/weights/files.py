"""The files of a model's folder: which hold weights, by name and by contents, and whether they can be read.

Nothing here imports torch, or runs a file's code.
"""

import json
import pickletools
import re
import zipfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO

from encoder_probe.errors import ProbeError, describe

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth|ckpt|pth\.tar|pt\.tar)", re.IGNORECASE)

_FLOATS = ("FloatStorage", "HalfStorage", "BFloat16Storage", "DoubleStorage")
# How a file begins that torch.save wrote in its format from before zip archives.
_OLD_FORMAT = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_OLD_HEADERS = 3  # the pickles that come before the contents


def weights_names(*plain_names: str) -> tuple[str, ...]:
    """List what transformers and diffusers call these weights, best first: whole or sharded, then in half precision."""
    names = []
    for variant in ("", ".fp32", ".fp16", ".bf16"):
        for plain_name in plain_names:
            stem, suffix = plain_name.rsplit(".", 1)
            names.append(f"{stem}{variant}.{suffix}")
            names.append(f"{stem}.{suffix}.index{variant}.json")
            names.append(f"{stem}{variant}.{suffix}.index.json")
    return tuple(dict.fromkeys(names))


TRANSFORMERS_WEIGHTS = weights_names("model.safetensors", "pytorch_model.bin")
DIFFUSERS_WEIGHTS = weights_names("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")
OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
IN_A_FOLDER = (*ADAPTER_WEIGHTS, *TRANSFORMERS_WEIGHTS, *DIFFUSERS_WEIGHTS, *OPEN_CLIP_WEIGHTS)


def variant(weights: Path) -> str | None:
    """Read the precision in a name such as model.fp16.safetensors."""
    match = re.search(r"\.(fp32|fp16|bf16)\.", weights.name)
    return match[1] if match else None


def is_half(name: str) -> bool:
    return variant(Path(name)) in ("fp16", "bf16")


def named_as_weights(name: str) -> bool:
    return bool(_WEIGHTS.fullmatch(name))


def is_adapter(folder: Path) -> bool:
    return any((folder / name).exists() for name in (ADAPTER_CONFIG, *ADAPTER_WEIGHTS))


def check_usable(path: Path) -> None:
    """Refuse a file that a download or a copy has left broken. The libraries' own errors do not say which file."""
    with path.open("rb") as file:
        start = file.read(32)
    try:
        if not start:
            raise ValueError("it is empty")
        if start.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; run `git lfs pull`")
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            from safetensors import safe_open

            safe_open(path, "np")
        elif start.startswith(b"PK") and not zipfile.is_zipfile(path):
            raise ValueError("it is cut short")
    except Exception as error:
        raise ProbeError(f"{path} cannot be read: {describe(error).removeprefix('ValueError: ')}.") from error


def shards(weights: Path) -> list[Path]:
    """List the files that an index names. Any other weights file has none."""
    if not (weights.suffix == ".json" and ".index." in weights.name):
        return []
    check_usable(weights)
    weight_map = json.loads(weights.read_text())["weight_map"]
    return [weights.parent / name for name in sorted(set(weight_map.values()))]


def _missing_shards(weights: Path) -> list[str]:
    return [shard.name for shard in shards(weights) if not shard.is_file()]


def find_weights(folder: Path, names: Sequence[str]) -> Path | None:
    """Find the first of `names` that is there with all its shards, or else the first that is there.

    A file in half precision counts only if the folder has no other, complete or not.
    """
    present = [folder / name for name in names if (folder / name).is_file()]
    in_full_precision = [path for path in present if not is_half(path.name)]
    return min(in_full_precision or present, key=lambda path: bool(_missing_shards(path)), default=None)


def lacking(folder: Path, names: Sequence[str], needs: Sequence[Sequence[str]]) -> list[str]:
    """List what `folder` lacks. It should hold one of the weights `names`, and one file from each of `needs`."""
    missing = []
    for alternatives in needs:
        if not any((folder / name).is_file() for name in alternatives):
            missing.append(alternatives[0])
    if weights := find_weights(folder, names):
        missing += _missing_shards(weights)
    elif len(names) > 1:
        missing.append(f"{names[0]} (or another form of it)")
    else:
        missing.append(names[0])
    return missing


def _literals(pickle: IO[bytes]) -> list[object]:
    """List the strings, numbers and class names in the next pickle, without running it."""
    return [value for opcode, value, _ in pickletools.genops(pickle) if opcode.stack_after and value is not None]


def _zipped_literals(path: Path) -> list[object]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if not names:
            return []
        with archive.open(names[0]) as pickle:
            return _literals(pickle)


def _unzipped_literals(path: Path) -> list[object]:
    with path.open("rb") as file:
        if file.peek().startswith(_OLD_FORMAT):
            for _ in range(_OLD_HEADERS):
                _literals(file)
            return _literals(file)
        if file.peek().startswith(b"\x80"):  # a plain pickle
            return []
    raise ValueError("It is not from torch.save.")


@lru_cache(4096)
def _holds_weights(path: Path, _version: tuple[int, int]) -> bool:
    """`_version` is only there to key the cache, so that a file is read again once it has changed."""
    if path.suffix == ".safetensors":
        return True
    try:
        literals = _zipped_literals(path) if zipfile.is_zipfile(path) else _unzipped_literals(path)
    except (ValueError, zipfile.BadZipFile):
        return named_as_weights(path.name)  # so that a broken checkpoint is not skipped, and fails with its cause
    if not any(isinstance(literal, str) and literal.endswith(_FLOATS) for literal in literals):
        return False
    is_one_tensor = str(literals[0]).startswith("torch._utils")
    is_optimiser = literals[0] == "state" and (isinstance(literals[1], int) or literals[1] == "param_groups")
    return not is_one_tensor and not is_optimiser


def holds_weights(path: Path) -> bool:
    """Tell whether a file holds a model's weights, by its contents. A folder does if it has a weights file."""
    if path.is_dir():
        return bool(find_weights(path, IN_A_FOLDER))
    if not path.is_file() or path.name.startswith("._"):  # macOS's notes on the file of the same name
        return False
    stat = path.stat()
    return _holds_weights(path.absolute(), (stat.st_mtime_ns, stat.st_size))
