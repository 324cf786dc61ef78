"""The layout of a study's folder for one stage.

OUT/STAGE.zarr                 the cube, collected from the parts
OUT/parts/STAGE/settings.json  what all models of the stage share
OUT/parts/STAGE/MODEL.*        each model's task record, lock, checkpoint and result
"""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.store.atomic import read_json, write_json

FORMAT_VERSION = 1


def check_format(found: object, where: Path) -> None:
    if not isinstance(found, int):
        raise ProbeError(f"{where} was not written by encoder_probe. Choose another out.")
    if found > FORMAT_VERSION:
        raise ProbeError(f"{where} has format {found}, from a newer encoder_probe. Upgrade to use it.")


def slug(label: str) -> str:
    """A file name for any label; the hash keeps labels apart that differ only in case or punctuation."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', label)[:60].strip('-')}-{hashlib.sha256(label.encode()).hexdigest()[:10]}"


@dataclass(frozen=True)
class Study:
    out: Path
    stage: str

    @property
    def parts(self) -> Path:
        return self.out / "parts" / self.stage

    @property
    def cube(self) -> Path:
        return self.out / f"{self.stage}.zarr"

    def file(self, label: str, suffix: str) -> Path:
        return self.parts / f"{slug(label)}{suffix}"

    def settings(self) -> dict[str, Any] | None:
        """The shared settings. A cube that was copied without its parts still has them."""
        path = self.parts / "settings.json"
        stored = read_json(path)
        if stored is None and self.cube.exists():
            path, stored = self.cube, (read_json(self.cube / "zarr.json") or {}).get("attributes", {})
        if stored is None:
            if path.exists() and read_json(path) is None:
                raise ProbeError(
                    f"{path} is damaged, so the settings of these results are unknown. Choose another out."
                )
            return read_json(path) and self.settings()  # another run may have written it just now
        check_format(stored.get("format_version"), path)
        return stored["protocol"]

    def check(self, settings: dict[str, Any]) -> None:
        stored = self.settings()
        if stored is not None and stored != settings:
            changes = [f"{k} is {stored.get(k)} there, not {v}" for k, v in settings.items() if stored.get(k) != v]
            raise ProbeError(f"{self.out} holds another protocol: {'; '.join(changes)}. Choose another out.")

    def pin(self, settings: dict[str, Any]) -> None:
        """Creates the study with these settings, or checks that it has them."""
        self.check(settings)
        self.parts.mkdir(parents=True, exist_ok=True)
        path = self.parts / "settings.json"
        if read_json(path) is None:
            write_json(
                path,
                {"format_version": FORMAT_VERSION, "protocol": settings},
                keep_existing=not self.cube.exists(),
            )
        self.check(settings)
