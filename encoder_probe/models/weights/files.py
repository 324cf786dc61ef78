"""The files of a model's folder: which hold weights, by name and by contents, and whether they can be read.

Nothing here imports torch, or runs a file's code.
"""

import json
import pickletools
import re
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import IO

from encoder_probe.errors import ProbeError, describe

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth|ckpt|pth\.tar|pt\.tar)", re.IGNORECASE)

_FLOATS = ("FloatStorage", "HalfStorage", "BFloat16Storage", "DoubleStorage")
_OLD_FORMAT = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_OLD_HEADERS = 3  # the pickles that come before the contents


def weights_names(*plain: str) -> tuple[str, ...]:
    """List what transformers and diffusers call these weights, best first: whole or sharded, then in half precision."""
    forms = ("{}{}.{}", "{0}.{2}.index{1}.json", "{}{}.{}.index.json")
    names = (
        form.format(stem, variant, suffix)
        for variant in ("", ".fp32", ".fp16", ".bf16")
        for stem, suffix in (name.rsplit(".", 1) for name in plain)
        for form in forms
    )
    return tuple(dict.fromkeys(names))


TRANSFORMERS_WEIGHTS = weights_names("model.safetensors", "pytorch_model.bin")
DIFFUSERS_WEIGHTS = weights_names("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")
OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
IN_A_FOLDER = (*ADAPTER_WEIGHTS, *TRANSFORMERS_WEIGHTS, *DIFFUSERS_WEIGHTS, *OPEN_CLIP_WEIGHTS)


def variant(weights: Path) -> str | None:
    return found[1] if (found := re.search(r"\.(fp32|fp16|bf16)\.", weights.name)) else None


def is_half(name: str) -> bool:
    return variant(Path(name)) in ("fp16", "bf16")


def named_as_weights(name: str) -> bool:
    return bool(_WEIGHTS.fullmatch(name))


def check_usable(path: Path) -> None:
    """Refuse a file that a download or a copy has left broken, by its name.

    The libraries' own errors do not name it.
    """
    with path.open("rb") as file:
        start = file.read(32)
    try:
        if not start or start.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; run `git lfs pull`" if start else "it is empty")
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
    """List the files that an index names."""
    if not (weights.suffix == ".json" and ".index." in weights.name):
        return []
    check_usable(weights)
    return [weights.parent / name for name in sorted(set(json.loads(weights.read_text())["weight_map"].values()))]


def find_weights(folder: Path, names: Sequence[str]) -> Path | None:
    """Find the first that is there with all its shards, or else the first. Half precision is no stand-in."""
    present = [folder / name for name in names if (folder / name).is_file()]
    present = [path for path in present if not is_half(path.name)] or present
    return min(present, key=lambda path: not all(map(Path.is_file, shards(path))), default=None)


def lacking(folder: Path, names: Sequence[str], needs: Sequence[Sequence[str]]) -> list[str]:
    """Say what `folder` lacks of one of the weights `names`, and of one file from each of `needs`."""
    missing = [options[0] for options in needs if not any((folder / name).is_file() for name in options)]
    if weights := find_weights(folder, names):
        return missing + [shard.name for shard in shards(weights) if not shard.is_file()]
    return [*missing, f"{names[0]} (or another form of it)" if len(names) > 1 else names[0]]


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
        return named_as_weights(path.name)  # so that a broken one fails with its cause
    if not any(isinstance(each, str) and each.endswith(_FLOATS) for each in literals):
        return False
    is_one_tensor = str(literals[0]).startswith("torch._utils")
    is_optimiser = literals[0] == "state" and (isinstance(literals[1], int) or literals[1] == "param_groups")
    return not is_one_tensor and not is_optimiser


def holds_weights(path: Path) -> bool:
    """Judge a file, or a folder by the weights file in it."""
    if path.is_dir():
        return bool(find_weights(path, IN_A_FOLDER))
    if not path.is_file() or path.name.startswith("._"):  # macOS's notes on the file of the same name
        return False
    return _holds_weights(path.absolute(), (path.stat().st_mtime_ns, path.stat().st_size))
