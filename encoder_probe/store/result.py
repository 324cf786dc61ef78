"""One encoder's measurement in one stage, finished or not, and its file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoder_probe.store.atomic import replacing

Arrays = dict[str, NDArray[Any]]


@dataclass
class Result:
    arrays: Arrays
    provenance: dict[str, Any]  # becomes the cube's coordinates along `encoder`
    stamps: dict[str, str]  # see store.stamps

    def save(self, path: Path) -> None:
        notes = json.dumps({"provenance": self.provenance, "stamps": self.stamps})
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, notes=notes, **self.arrays)

    @classmethod
    def read(cls, path: Path) -> "Result | None":
        """None where the file is absent or damaged; zip's checksums find the damage."""
        try:
            with path.open("rb") as file, np.load(file) as saved:
                arrays = dict(saved)
            notes = json.loads(str(arrays.pop("notes")))
        except PermissionError:
            raise
        except Exception:  # a damaged zip fails in many ways
            return None
        return cls(arrays, **notes)
