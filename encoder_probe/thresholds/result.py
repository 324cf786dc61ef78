"""One encoder's measurement, finished or not, and its file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from encoder_probe.store.atomic import replacing
from encoder_probe.thresholds.field import Field


@dataclass
class Result:
    field: Field
    provenance: dict[str, Any]  # becomes the cube's coordinates along `encoder`
    stamps: dict[str, str]  # see store.stamps

    def save(self, path: Path) -> None:
        embeddings = dict(self.field.embeddings)
        with replacing(path) as file:
            np.savez(
                file,
                distance=self.field.distance,
                measured=self.field.measured,
                colors=np.array(list(embeddings), dtype=np.int64),
                embeddings=np.array(list(embeddings.values())),
                notes=json.dumps({"provenance": self.provenance, "stamps": self.stamps}),
            )

    @classmethod
    def read(cls, path: Path) -> "Result | None":
        """None where the file is absent or damaged; zip's checksums find the damage."""
        try:
            with path.open("rb") as file, np.load(file) as saved:
                embeddings = dict(zip(saved["colors"].tolist(), saved["embeddings"], strict=True))
                return cls(Field(saved["distance"], saved["measured"], embeddings), **json.loads(str(saved["notes"])))
        except PermissionError:
            raise
        except Exception:  # a damaged zip fails in many ways
            return None
