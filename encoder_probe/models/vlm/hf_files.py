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

_BASE_MODEL_NEEDS = [("config.json",), ("tokenizer_config.json",)]


@dataclass(frozen=True)
class Tuned(hub.Snapshot):
    """Weights that replace the base model's."""

    is_folder: bool  # False if the user named one file
    wanted_set: str  # the SET of PATH#SET


def is_folder(name: str) -> bool:
    return Path(name).expanduser().is_dir()


def _locate_model(name: str) -> list[hub.Snapshot]:
    """Find the base model's files, and then its adapter's if it has one."""
    snapshot = hub.locate(name, (*files.TRANSFORMERS_WEIGHTS, *files.ADAPTER_WEIGHTS))
    if not files.is_adapter(snapshot.folder):
        return [hub.locate(name, files.TRANSFORMERS_WEIGHTS, _BASE_MODEL_NEEDS)]
    adapter = hub.locate(name, files.ADAPTER_WEIGHTS, [(files.ADAPTER_CONFIG,)])
    holds_base_too = snapshot.weights.name not in files.ADAPTER_WEIGHTS
    if holds_base_too:
        return [hub.locate(name, files.TRANSFORMERS_WEIGHTS, _BASE_MODEL_NEEDS), adapter]
    config = json.loads((snapshot.folder / files.ADAPTER_CONFIG).read_bytes())
    base = config.get("base_model_name_or_path")
    if not base or Path(base).expanduser().resolve() == snapshot.folder.resolve():
        raise ProbeError(f"The adapter {name} names no base model in its {files.ADAPTER_CONFIG}.")
    return [*_locate_model(base), *_with_base_weights(adapter)]


def _with_base_weights(adapter: hub.Snapshot) -> list[hub.Snapshot]:
    """List the user's weights that the adapter was trained on, if any, and then the adapter."""
    if weights := hf_folders.training_notes(adapter.folder).get("base_weights"):
        return [*_locate_weights(weights), adapter]
    return [adapter]


def _locate_weights(weights: str) -> list[hub.Snapshot]:
    path, wanted_set = checkpoint_paths.split(weights)
    if not path.is_dir() and path.name not in files.ADAPTER_WEIGHTS:
        files.check_usable(path)
        return [Tuned(path.parent, path, "", [path, *files.shards(path)], is_folder=False, wanted_set=wanted_set)]
    folder = path if path.is_dir() else path.parent
    snapshot = hub.locate(str(folder), files.IN_A_FOLDER)
    if snapshot.weights.name in files.ADAPTER_WEIGHTS:
        return _with_base_weights(snapshot)
    return [Tuned(snapshot.folder, snapshot.weights, "", snapshot.sources, is_folder=True, wanted_set=wanted_set)]


def locate(name: str, weights: str = "") -> list[hub.Snapshot]:
    """Locate the base model's files, and then the weights and adapters that are applied to it, in order."""
    snapshots = _locate_model(name)
    if weights:
        snapshots += _locate_weights(weights)
    return snapshots


def adapter_folders(model: ModelSpec) -> list[Path]:
    """List the local adapters that the model runs with. The hub is not asked."""
    if model.backend != "hf":
        return []
    paths = [Path(model.name).expanduser()]
    if model.weights:
        paths.append(checkpoint_paths.split(model.weights)[0])
    folders = [path.parent if path.name in files.ADAPTER_WEIGHTS else path for path in paths]
    return [folder for folder in folders if (folder / files.ADAPTER_CONFIG).is_file()]


def fetch(model: ModelSpec) -> None:
    if model.backend == "hf":
        locate(model.name)


def _file_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _cached_file_hash(path: Path, hashes: Path) -> bytes:
    """Hash a file, or take its hash from the folder `hashes` if the file has not changed since."""
    stat = path.stat()
    version = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
    entry_path = hashes / f"{sha256(str(path.resolve()))[:16]}.json"
    entry = read_json(entry_path) or {}
    if entry.get("version") == version:
        return bytes.fromhex(entry["sha256"])
    digest = _file_hash(path)
    with suppress(OSError):  # the study may be read-only
        hashes.mkdir(exist_ok=True)
        write_json(entry_path, {"version": version, "sha256": digest.hex()})
    return digest


def _local_revision(snapshot: hub.Snapshot, hashes: Path | None) -> str:
    digests = [_cached_file_hash(path, hashes) if hashes else _file_hash(path) for path in snapshot.sources]
    return "sha256:" + sha256(b"".join(digests))[:16]


def revision(snapshots: Sequence[hub.Snapshot], hashes: Path | None = None) -> str:
    """Identify each snapshot by its commit on the hub, or by a hash of its local weights and configs."""
    return " + ".join(snapshot.revision or _local_revision(snapshot, hashes) for snapshot in snapshots)
