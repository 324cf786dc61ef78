"""The layout of a study's folder for one stage.

OUT/STAGE.zarr                 the cube, collected from the parts
OUT/parts/STAGE/settings.json  what all models of the stage share
OUT/parts/STAGE/stimuli.json   the hash of what they are shown
OUT/parts/STAGE/MODEL.*        each model's task record, lock, checkpoint and result
OUT/removed/TIME/              what was taken out of the study then
"""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.hashing import sha256
from encoder_probe.store import ownership
from encoder_probe.store.atomic import read_json, write_json
from encoder_probe.wording import some_of

FORMAT_VERSION = 1


def check_format(found: object, where: Path) -> None:
    if not isinstance(found, int):
        raise ProbeError(f"{where} was not written by encoder_probe. Choose another out.")
    if found > FORMAT_VERSION:
        raise ProbeError(f"{where} has format {found}, from a newer encoder_probe. Upgrade to use it.")


def slug(label: str) -> str:
    """A file name for any label; the hash keeps labels apart that differ only in case or punctuation."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', label)[:60].strip('-')}-{sha256(label)[:10]}"


def new_removed_folder(out: Path) -> Path:
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    names = (stamp + f"_{number}" * (number > 1) for number in count(1))
    return next(path for name in names if not (path := out / "removed" / name).exists())


def _change(key: str, stored: object, now: object) -> str:
    text = f"{key} is {stored} there, not {now}"
    return text if len(text) < 300 and "sha256" not in text else f"{key} is not the same there"


@dataclass(frozen=True)
class Study:
    out: Path
    stage: str
    defaults: dict[str, Any] = field(default_factory=dict, compare=False)  # for shared settings that it lacks

    @property
    def parts(self) -> Path:
        return self.out / "parts" / self.stage

    @property
    def cube(self) -> Path:
        return self.out / f"{self.stage}.zarr"

    @property
    def cube_lock(self) -> Path:
        return self.parts / "cube.lock"

    @property
    def hashes(self) -> Path:
        return self.out / "parts" / "hashes"

    def exists(self) -> bool:
        return self.parts.is_dir() or self.cube.exists()

    def cube_attributes(self) -> dict[str, Any]:
        described = read_json(self.cube / "zarr.json") if self.cube.is_dir() else None
        return (described or {}).get("attributes", {})

    def file(self, label: str, suffix: str) -> Path:
        return self.parts / f"{slug(label)}{suffix}"

    def settings(self) -> dict[str, Any]:
        """The shared settings, or nothing for a new study. A cube that was copied without its parts still has them."""
        path = self.parts / "settings.json"
        existed, stored = path.exists(), read_json(path)
        if stored is None and self.cube.exists():
            path, stored = self.cube, self.cube_attributes()
        if stored is None:
            if existed:
                raise ProbeError(
                    f"{path} is damaged, so the settings of these results are unknown. Choose another out."
                )
            return {}
        check_format(stored.get("format_version"), path)
        return self.defaults | stored["protocol"]

    def check(self, settings: dict[str, Any]) -> None:
        if self.out.exists() and not self.out.is_dir():
            raise ProbeError(f"out={self.out} is a file; it must be a folder.")
        stored = self.settings() or settings
        differing = [key for key in stored | settings if stored.get(key) != settings.get(key)]
        if changes := [_change(key, stored.get(key), settings.get(key)) for key in differing]:
            raise ProbeError(f"{self.out} holds another protocol: {'; '.join(changes)}. Choose another out.")

    def check_free(self, name: str) -> None:
        """Refuses a file in `out` that the stage would write, if it was there before the study."""
        if not self.exists() and (self.out / name).exists():
            raise ownership.not_ours(self.out / name)

    def check_writable(self) -> None:
        ownership.check_cube(self.cube)
        ownership.check_writable(self.out, self.parts)

    def pin(self, settings: dict[str, Any]) -> None:
        """Creates the study with these settings, or checks that it has them."""
        self.check(settings)
        self.check_writable()
        self.parts.mkdir(parents=True, exist_ok=True)
        path = self.parts / "settings.json"
        if read_json(path) is None:
            write_json(
                path,
                {"format_version": FORMAT_VERSION, "protocol": settings},
                keep_existing=not self.cube.exists(),
            )
        self.check(settings)

    def pin_like(self, other: "Study") -> None:
        """Creates the study with the settings and stimuli of `other`, or checks that it has them."""
        self.pin(other.settings())
        if digest := read_json(other.parts / "stimuli.json") or other.cube_attributes().get("stimuli_sha256"):
            self.pin_stimuli(digest)

    def pin_stimuli(self, digest: str) -> None:
        """Records the hash of the stimuli, or checks that the study has it."""
        path = self.parts / "stimuli.json"
        stored = read_json(path) or self.cube_attributes().get("stimuli_sha256") or digest
        if stored != digest:
            raise ProbeError(
                f"The stimuli of stage={self.stage} are not those that {self.out} was measured on. Choose another out."
            )
        if read_json(path) is None:
            write_json(path, digest)


def only_in_cube(study: Study, labels: Sequence[str]) -> ProbeError:
    return ProbeError(
        f"Only {study.cube} has the scores of {some_of(labels)}, and it cannot be built again with them whole, so it "
        "is left as it is. Copy the study's missing files in, measure that again, or drop it with stage=remove."
    )
