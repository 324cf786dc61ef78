"""An encoder's measurement in one stage, finished or not, with what it tells of the model."""

import io
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from encoder_probe.hashing import sha256
from encoder_probe.model_spec import READOUTS, ModelSpec
from encoder_probe.store import fingerprint, upgrade
from encoder_probe.store.files import read_json, replacing, write_json
from encoder_probe.store.study import Store

Arrays = dict[str, Any]  # numpy arrays, or lists of them, which are stacked when they are saved

Facts = dict[str, Any]  # further provenance, which a measurement finds out

# Separate files, so that a second run of the same task cannot overwrite a finished result with its checkpoint.
RESULT = ".result.npz"
CHECKPOINT = ".checkpoint.npz"
REDO = ".redo"
_COUNTERS = ("step", "epoch")


def array_hash(*arrays: ArrayLike) -> str:
    """Hash the values to five decimals, which hides the last bits in which machines differ."""
    rounded = [np.round(1e5 * np.asarray(array, dtype=float)).ravel() for array in arrays]
    return sha256(b"".join(array.astype("<i8").tobytes() for array in rounded))


def is_missing(value: object) -> bool:
    """Tell whether a cube has filled this value in for a row that lacks it."""
    return value in (None, "") or (isinstance(value, float) and math.isnan(value))


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What was measured, and how. All of it goes into the cube, along `encoder`."""

    encoder_name: str = ""
    weights: str = ""
    readout: str = ""
    metric: str = "cosine"
    input_size: int = 0
    revision: str = ""
    weights_sha256: str = ""
    fingerprint: str = ""  # empty where none was taken
    paradigm: str = "unknown"
    precision: str = "fp32"
    precision_setting: str = "auto"
    precision_guard: str = ""
    precision_error: float = math.nan
    device: str = ""
    versions: str = ""
    more: Mapping[str, Any] = field(default_factory=dict)  # of the architecture, a checkpoint or the stage

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        names = {known.name for known in fields(cls)}
        more = {key: value for key, value in values.items() if key not in names}
        return cls(more=more, **{key: value for key, value in values.items() if key in names})

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "more"} | dict(self.more)

    def updated(self, values: Mapping[str, Any]) -> Self:
        return self.from_json({**self.to_json(), **values})

    def spec(self, label: str) -> ModelSpec:
        """Rebuild the ModelSpec of the row with this label."""
        model = ModelSpec.parse(self.encoder_name)
        if not model.is_baseline:
            readout = self.readout if self.readout in READOUTS else ""
            metric = "" if self.metric == "cosine" else self.metric
            model = replace(model, weights=self.weights, readout=readout, metric=metric)
        return model if model.label == label else replace(model, given_label=label)

    def is_read_like(self, other: "Provenance") -> bool:
        """Tell whether both have the same readout and the same metric."""
        return (self.readout, self.metric) == (other.readout, other.metric)

    def behaves_as(self, other: "Provenance") -> bool | None:
        """Compare the fingerprints. Return None where they cannot tell, as between two readouts."""
        if not (self.fingerprint and other.fingerprint and self.is_read_like(other)):
            return None
        return fingerprint.same(self.fingerprint, other.fingerprint, on_one_device=self.device == other.device)

    def may_be_same_model(self, other: "Provenance") -> bool:
        has_same_parts = self.weights_sha256 == other.weights_sha256 and not self.has_other_source(other)
        return has_same_parts and self.behaves_as(other) is not False

    def has_other_source(self, other: "Provenance") -> bool:
        """Tell whether the user's own code differs. It is False unless both have a hash of its source."""
        first = self.more.get("source_sha256")
        second = other.more.get("source_sha256")
        return not (is_missing(first) or is_missing(second)) and first != second

    @property
    def series(self) -> str:
        return str(self.more.get("series") or "")

    @property
    def counters(self) -> dict[str, float]:
        """Give a checkpoint's step and epoch, as far as they are known."""
        return {key: self.more[key] for key in _COUNTERS if not is_missing(self.more.get(key))}

    def is_later_than(self, other: "Provenance") -> bool:
        return any(value > other.counters.get(key, math.inf) for key, value in self.counters.items())

    @property
    def point_suffix(self) -> str:
        """Make the ending that its label gets once its checkpoint file has been overwritten."""
        if not self.counters:
            return ""
        unit = "step" if "step" in self.counters else "epoch"
        return f" ({unit} {self.counters[unit]:.0f})"

    def is_earlier_point(self, label: str) -> bool:
        return bool(self.point_suffix) and label.endswith(self.point_suffix)

    def sort_key(self, label: str) -> tuple[Any, ...]:
        """Sort rows by label, with a run's checkpoints together and in step order."""
        counters = (self.counters.get(key, math.inf) for key in _COUNTERS)
        numbers_in_label = [int(digits) for digits in re.findall(r"\d+", label)]
        return bool(self.series), self.series or label, *counters, numbers_in_label


def save_arrays(path: Path, arrays: Arrays, provenance: Mapping[str, Any] | None = None) -> None:
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, notes=json.dumps({"provenance": provenance or {}}), **arrays)


def read_arrays(path: Path) -> tuple[Arrays, dict[str, Any]] | None:
    """Read arrays and their provenance, or None where the file is absent or damaged. Any other fault is raised."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    try:
        with np.load(io.BytesIO(content)) as saved:
            arrays = dict(saved)
        notes = json.loads(str(arrays.pop("notes")))
    except MemoryError:
        raise
    except Exception:  # zip's checksums find the damage, which fails in many ways
        return None
    return arrays, notes["provenance"]


@dataclass(frozen=True)
class Result:
    arrays: Arrays
    provenance: Provenance

    def save(self, store: Store, label: str, kind: str = RESULT) -> None:
        save_arrays(store.file(label, kind), self.arrays, self.provenance.to_json())

    @classmethod
    def read(cls, store: Store, label: str, kind: str = RESULT) -> "Result | None":
        """Read a row's RESULT or CHECKPOINT, unless it is absent or damaged."""
        saved = read_arrays(store.file(label, kind))
        if saved is None:
            return None
        arrays, provenance = saved
        if kind == CHECKPOINT:
            arrays = upgrade.checkpoint_arrays(arrays, provenance)
        return cls(arrays, Provenance.from_json(upgrade.provenance(provenance, label)))


def facts_of(results: Mapping[str, Result]) -> dict[str, dict[str, Any]]:
    """Give each row's provenance as a cube takes it."""
    return {label: result.provenance.to_json() for label, result in results.items()}


@dataclass(frozen=True)
class RedoMark:
    """Left by `redo=true`. The row counts as not done, while its old result stays until the new one is whole."""

    asked: str = ""  # the model and the settings
    command: str = ""  # a hash of all the rows that the command marked; empty until it has marked the last
    loaded: Provenance | None = None  # the model that the redo has begun on

    @classmethod
    def read(cls, store: Store, label: str) -> "RedoMark | None":
        path = store.file(label, REDO)
        if not path.exists():
            return None
        stored = read_json(path) or {}
        loaded = Provenance.from_json(stored["loaded"]) if stored.get("loaded") else None
        return cls(stored.get("asked", ""), stored.get("command", ""), loaded)

    def save(self, store: Store, label: str) -> None:
        loaded = self.loaded.to_json() if self.loaded else None
        write_json(store.file(label, REDO), vars(self) | {"loaded": loaded})
