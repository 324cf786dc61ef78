"""One encoder's measurement in one stage, finished or not, and its file."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from encoder_probe.hashing import sha256
from encoder_probe.store.atomic import replacing

Arrays = dict[str, NDArray[Any]]
# Separate files, so that a slow twin's checkpoint can never replace a finished result.
RESULT, CHECKPOINT, REDO = ".result.npz", ".checkpoint.npz", ".redo"


def array_hash(*arrays: ArrayLike) -> str:
    """SHA-256 of the values to five decimals, which hides the last bits in which machines differ."""
    steps = np.concatenate([np.round(1e5 * np.asarray(array, dtype=float)).ravel() for array in arrays])
    return sha256(steps.astype("<i8").tobytes())


def precision_facts(precision: str, guard: str) -> dict[str, Any]:
    """For a row from 0.2 or before, where fp16 and bf16 were plain autocast and only `auto` had a guard."""
    return {
        "precision": precision if precision == "fp32" else f"{precision}_plain",
        "precision_setting": "auto" if guard else precision,
        "precision_guard": guard,
        "precision_error": 0.0 if precision == "fp32" else np.nan,
    }


@dataclass
class Result:
    arrays: Arrays
    provenance: dict[str, Any]  # goes into the cube, along `encoder`

    def __post_init__(self) -> None:
        if "precision" in (known := self.provenance) and "precision_setting" not in known:
            self.provenance = known | precision_facts(known["precision"], known.get("precision_guard", ""))

    def save(self, path: Path) -> None:
        notes = json.dumps({"provenance": self.provenance})
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, notes=notes, **self.arrays)

    @classmethod
    def read(cls, path: Path) -> "Result | None":
        """Give None where the file is absent or damaged. A failure to read it is neither, and is raised."""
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
        return cls(arrays, notes["provenance"])
