"""Every path in a study's folder.

OUT/STAGE.zarr                 the cube, collected from the parts
OUT/parts/STAGE/settings.json  what all models of the stage share
OUT/parts/STAGE/stimuli.json   the hash of what they are shown
OUT/parts/STAGE/source.json    where the user's own stage is defined
OUT/parts/STAGE/MODEL.*        each model's task record, lock, checkpoint and result
OUT/removed/TIME/              what was taken out of the study then
"""

import itertools
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.hashing import sha256
from encoder_probe.store import upgrade
from encoder_probe.store.files import holds_something, read_json, write_json
from encoder_probe.store.upgrade import FORMAT_VERSION, check_format
from encoder_probe.wording import some_of

PICTURES = "parts/pictures"  # in `out`
# The hashes of the user's own code, and what a change of each means.
_DRAWINGS = {
    "scene_sha256": "the scene does not draw or measure what it did there",
    "scene_source_sha256": "the scene's code has changed",
    "stage_sha256": "the stage does not draw or measure what it did there",
    "stage_source_sha256": "the stage's code has changed",
}


def slug(label: str) -> str:
    """Make a file name for any label. The hash keeps labels apart that differ only in case or punctuation."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', label)[:60].strip('-')}-{sha256(label)[:10]}"


def new_removed_folder(out: Path) -> Path:
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    names = itertools.chain([stamp], (f"{stamp}_{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := out / "removed" / name).exists())


def not_ours(path: Path) -> ProbeError:
    return ProbeError(f"{path} was not written by encoder_probe, and is in its way. Move it, or choose another out.")


def check_report(folder: Path) -> None:
    """Refuse the user's own folder. Ours has its lock file from the start; a copy may lack that, but has our page."""
    page = folder / "index.html"
    if not holds_something(folder) or (folder / ".lock").exists():
        return
    if not (page.is_file() and " · encoder_probe</title>".encode() in page.read_bytes()):
        raise not_ours(folder)


def check_writable(*folders: Path) -> None:
    for folder in folders:
        existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if not os.access(existing, os.W_OK | os.X_OK, effective_ids=True):
            raise ProbeError(
                f"{existing} is read-only for you. stage=status and xarray can read a study there; "
                "for anything else, copy it to a folder of your own, or choose another out."
            )


def _is_foreign_cube(path: Path) -> bool:
    """Tell the user's folder from a cube of ours, which may be damaged. Ours has its rows under one of two names."""
    if path.is_dir() and (described := read_json(path / "zarr.json")) is not None:
        return "format_version" not in described.get("attributes", {})
    has_rows = any((path / rows / "zarr.json").exists() for rows in ("encoder", "model"))
    return not has_rows and holds_something(path)


def differences(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Word how two sets of shared settings differ. The user's own scene is known by its hashes, and not by its name."""
    found = []
    for key in (key for key in {**stored, **now} if stored.get(key) != now.get(key)):
        text = f"{key} is {stored.get(key)} there, not {now.get(key)}"
        if key in _DRAWINGS:
            if key in stored and key in now:
                found.append(_DRAWINGS[key])
        elif key != "scene" or not ("scene_sha256" in stored and "scene_sha256" in now):
            found.append(text if len(text) < 300 and "sha256" not in text else f"{key} is not the same there")
    return found


def own_stages_in(out: Path) -> dict[str, str]:
    """Find the stages of the user's own in a study: by name, the `python:MODULE:STAGE` that last ran it."""
    cubes = {path.stem: Store(out, path.stem).cube_attributes() for path in sorted(out.glob("*.zarr"))}
    found = {name: attributes.get("stage_source") for name, attributes in cubes.items()}
    found |= {path.parent.name: read_json(path) for path in sorted(out.glob("parts/*/source.json"))}
    return {name: source for name, source in found.items() if source}


@dataclass(frozen=True)
class Layout:
    """A stage's files in `out`, besides its parts and its cube. Remove, rename and merge need nothing else."""

    row: str = "encoder"  # the cube's dimension for the models: encoder, or model for VLMs
    folders: tuple[str, ...] = ()  # in which a row's files begin with its slug
    shared: tuple[str, ...] = ()  # files and folders that belong to no row
    questions: str = ""  # the folder of a VLM's images
    variants_of: str = ""  # a stage, of which the folder named after this one holds a study for each variant
    companion: str = ""  # after a label, it names a second row that the same task makes
    is_adaptive: bool = False  # each question depends on the earlier replies, so two runs cannot be pooled
    is_drawn_on_demand: bool = False  # so two studies of the same stimuli need not have one hash for them
    merge_shared: "Callable[[Store, Store], None] | None" = None  # from source to target, where copying is not enough


@dataclass(frozen=True)
class Store:
    """One stage's part of a study."""

    out: Path
    stage: str
    layout: Layout = field(default=Layout(), compare=False)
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

    @property
    def questions(self) -> Path:
        return self.out / self.layout.questions

    @property
    def questions_lock(self) -> Path:
        return self.out / "parts" / f"{self.layout.questions}.lock"

    def file(self, label: str, suffix: str) -> Path:
        return self.parts / f"{slug(label)}{suffix}"

    def folder(self, kind: str) -> Path:
        """Give the stage's folder of replies, judgements or the like."""
        return self.out / f"{self.stage}-{kind}"

    def variant(self, name: str) -> "Store":
        return Store(self.out / self.stage / name, self.layout.variants_of, Layout(), self.defaults)

    def variants(self) -> list["Store"]:
        folders = sorted((self.out / self.stage).glob("*")) if self.layout.variants_of else []
        return [store for each in folders if (store := self.variant(each.name)).exists()]

    def own_files(self) -> dict[str, bool]:
        """List all that the stage keeps in `out`, each with whether it is large and never changed."""
        layout = self.layout
        found = dict.fromkeys([f"parts/{self.stage}", self.cube.name, *layout.folders, *layout.shared], False)
        if layout.variants_of:
            found[self.stage] = False
        if layout.questions:
            found[layout.questions] = True
        return found

    def exists(self) -> bool:
        return self.parts.is_dir() or self.cube.exists()

    def cube_attributes(self) -> dict[str, Any]:
        described = read_json(self.cube / "zarr.json") if self.cube.is_dir() else None
        return (described or {}).get("attributes", {})

    def settings(self) -> dict[str, Any]:
        """Read the shared settings, which are none for a new study. A cube without its parts still has them."""
        path = self.parts / "settings.json"
        existed = path.exists()
        stored = read_json(path)
        if stored is None and self.cube.exists():
            path = self.cube
            stored = self.cube_attributes()
        if stored is None and existed:
            raise ProbeError(f"{path} is damaged, so the settings of these results are unknown. Choose another out.")
        if stored is None:
            return {}
        check_format(stored.get("format_version"), path)
        return self.completed(stored["protocol"])

    def completed(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Add the shared settings that are newer than these."""
        return self.defaults | upgrade.settings(self.stage, stored)

    def stimuli_hash(self) -> str | None:
        return read_json(self.parts / "stimuli.json") or self.cube_attributes().get("stimuli_sha256")

    def check_open(self) -> None:
        """Refuse to measure a row into a study whose method has been replaced."""
        if why := upgrade.why_closed(self.settings()):
            raise ProbeError(f"{self.out} takes no new rows of stage={self.stage}: {why}. Choose another out.")

    def check(self, settings: dict[str, Any]) -> None:
        if self.out.exists() and not self.out.is_dir():
            raise ProbeError(f"out={self.out} is a file; it must be a folder.")
        if changes := differences(self.settings() or settings, settings):
            raise ProbeError(f"{self.out} holds another protocol: {'; '.join(changes)}. Choose another out.")

    def check_free(self, name: str) -> None:
        """Refuse a file in `out` that the stage would write, if it was there before the study."""
        if not self.exists() and (self.out / name).exists():
            raise not_ours(self.out / name)

    def check_writable(self) -> None:
        if all(_is_foreign_cube(self.cube) for _ in range(2)):  # one look may fall between another run's two renames
            raise not_ours(self.cube)
        check_writable(self.out, self.parts)

    def pin(self, settings: dict[str, Any]) -> None:
        """Create the study with these settings, or check that it has them."""
        self.check(settings)
        self.check_writable()
        self.parts.mkdir(parents=True, exist_ok=True)
        path = self.parts / "settings.json"
        if read_json(path) is None:
            stored = {"format_version": FORMAT_VERSION, "protocol": settings}
            write_json(path, stored, keep_existing=not self.cube.exists())
        self.check(settings)

    def pin_stimuli(self, digest: str) -> None:
        """Record the hash of the stimuli, or check that the study has it."""
        if self.stimuli_hash() not in (None, digest):
            raise ProbeError(
                f"The stimuli of stage={self.stage} are not those that {self.out} was measured on. Choose another out."
            )
        if read_json(path := self.parts / "stimuli.json") is None:
            write_json(path, digest)

    def pin_source(self, source: str) -> None:
        """Record where the user's own stage is defined, so that other commands can find it."""
        if source and read_json(path := self.parts / "source.json") != source:
            write_json(path, source)

    def pin_like(self, other: "Store") -> None:
        """Create the study with the settings and stimuli of `other`, or check that it has them."""
        is_new = not self.exists()
        self.pin(other.settings())
        if is_new:
            self.pin_source(own_stages_in(other.out).get(self.stage, ""))
        if (digest := other.stimuli_hash()) and not self.layout.is_drawn_on_demand:
            self.pin_stimuli(digest)


def only_in_cube(store: Store, labels: Sequence[str]) -> ProbeError:
    return ProbeError(
        f"Only {store.cube} has the scores of {some_of(labels)}, and it cannot be built again with them whole, so it "
        "is left as it is. Copy the study's missing files in, measure that again, or drop it with stage=remove."
    )
