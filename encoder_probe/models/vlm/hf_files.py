"""Finds the files of a local VLM: its base model, the user's weights for it, and its adapters."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from encoder_probe.errors import ProbeError
from encoder_probe.hashing import sha256
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.weights import checkpoint_paths, files, hf_folders, hub
from encoder_probe.store.files import read_json, write_json


@dataclass(frozen=True)
class Tuned(hub.Snapshot):
    """Weights that replace the base model's."""

    is_folder: bool  # or the user has named one file
    wanted_set: str


def is_folder(name: str) -> bool:
    return Path(name).expanduser().is_dir()


def _locate_model(name: str) -> list[hub.Snapshot]:
    """Find the base model's files, and then its adapter's if it has one."""
    found = hub.locate(name, (*files.TRANSFORMERS_WEIGHTS, *files.ADAPTER_WEIGHTS))
    own = [("config.json",), ("tokenizer_config.json",)]
    if not any((found.folder / each).exists() for each in (files.ADAPTER_CONFIG, *files.ADAPTER_WEIGHTS)):
        return [hub.locate(name, files.TRANSFORMERS_WEIGHTS, own)]
    adapter = hub.locate(name, files.ADAPTER_WEIGHTS, [(files.ADAPTER_CONFIG,)])
    if found.weights.name not in files.ADAPTER_WEIGHTS:
        return [hub.locate(name, files.TRANSFORMERS_WEIGHTS, own), adapter]
    base = json.loads((found.folder / files.ADAPTER_CONFIG).read_bytes()).get("base_model_name_or_path")
    if not base or Path(base).expanduser().resolve() == found.folder.resolve():
        raise ProbeError(f"The adapter {name} names no base model in its {files.ADAPTER_CONFIG}.")
    return [*_locate_model(base), *_with_its_weights(adapter)]


def _with_its_weights(adapter: hub.Snapshot) -> list[hub.Snapshot]:
    weights = hf_folders.training_notes(adapter.folder).get("base_weights")
    return [*(_locate_weights(weights) if weights else ()), adapter]


def _locate_weights(weights: str) -> list[hub.Snapshot]:
    path, wanted_set = checkpoint_paths.split(weights)
    if not path.is_dir() and path.name not in files.ADAPTER_WEIGHTS:
        files.check_usable(path)
        return [Tuned(path.parent, path, "", [path, *files.shards(path)], False, wanted_set)]
    found = hub.locate(str(path if path.is_dir() else path.parent), files.IN_A_FOLDER)
    if found.weights.name in files.ADAPTER_WEIGHTS:
        return _with_its_weights(found)
    return [Tuned(found.folder, found.weights, "", found.sources, True, wanted_set)]


def locate(name: str, weights: str = "") -> list[hub.Snapshot]:
    """Locate the base model's files, and then what is applied to it, in order."""
    return _locate_model(name) + (_locate_weights(weights) if weights else [])


def adapter_folders(model: ModelSpec) -> list[Path]:
    """List the local adapters that it is run with, without asking the hub."""
    names = [model.name, *([str(checkpoint_paths.split(model.weights)[0])] if model.weights else [])]
    paths = [Path(name).expanduser() for name in names] if model.backend == "hf" else []
    folders = [path.parent if path.name in files.ADAPTER_WEIGHTS else path for path in paths]
    return [folder for folder in folders if (folder / files.ADAPTER_CONFIG).is_file()]


def fetch(model: ModelSpec) -> None:
    if model.backend == "hf":
        locate(model.name)


def _file_hash(path: Path, hashes: Path | None) -> bytes:
    """Hash a file, unless the folder `hashes` has its hash from since it last changed."""
    stat = path.stat()
    entry = hashes and hashes / f"{sha256(str(path.resolve()))[:16]}.json"
    version = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
    if entry and (known := read_json(entry) or {}).get("version") == version:
        return bytes.fromhex(known["sha256"])
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    if entry:
        with suppress(OSError):  # the study may be read-only
            entry.parent.mkdir(exist_ok=True)
            write_json(entry, {"version": version, "sha256": digest.hexdigest()})
    return digest.digest()


def revision(snapshots: Sequence[hub.Snapshot], hashes: Path | None = None) -> str:
    """Give the hub's commit, or a hash of a local folder's weights and configs."""

    def of(snapshot: hub.Snapshot) -> str:
        return "sha256:" + sha256(b"".join(_file_hash(path, hashes) for path in snapshot.sources))[:16]

    return " + ".join(snapshot.revision or of(snapshot) for snapshot in snapshots)
