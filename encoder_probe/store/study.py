"""Every path in a study's folder.

OUT/STAGE.zarr                 the cube, collected from the parts
OUT/parts/STAGE/settings.json  what all models of the stage share
OUT/parts/STAGE/stimuli.json   the hash of what they are shown
OUT/parts/STAGE/source.json    where the user's own stage is defined
OUT/parts/STAGE/MODEL.*        each model's task record, lock, checkpoint and result
OUT/removed/TIME/              what was taken out of the study then
"""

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
_CODE_HASHES = {
    "scene_sha256": "the scene does not draw or measure what it did there",
    "scene_source_sha256": "the scene's code has changed",
    "stage_sha256": "the stage does not draw or measure what it did there",
    "stage_source_sha256": "the stage's code has changed",
}


def slug(label: str) -> str:
    """Make a file name for any label. The hash keeps labels apart that differ only in case or punctuation."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", label)[:60].strip("-")
    return f"{readable}-{sha256(label)[:10]}"


def new_removed_folder(out: Path) -> Path:
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    path = out / "removed" / stamp
    number = 1
    while path.exists():
        number += 1
        path = path.with_name(f"{stamp}_{number}")
    return path


def not_ours(path: Path) -> ProbeError:
    return ProbeError(f"{path} was not written by encoder_probe, and is in its way. Move it, or choose another out.")


def check_report(folder: Path) -> None:
    """Refuse a report folder that is the user's own.

    Ours has its lock file from the start. A copy of ours may lack that, but has our page.
    """
    page = folder / "index.html"
    if not holds_something(folder) or (folder / ".lock").exists():
        return
    if not (page.is_file() and " · encoder_probe</title>".encode() in page.read_bytes()):
        raise not_ours(folder)


def check_writable(*folders: Path) -> None:
    for folder in folders:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not os.access(existing, os.W_OK | os.X_OK, effective_ids=True):
            raise ProbeError(
                f"{existing} is read-only for you. stage=status and xarray can read a study there; "
                "for anything else, copy it to a folder of your own, or choose another out."
            )


def _is_foreign_cube(path: Path) -> bool:
    """Tell whether the user's own data lie where a cube belongs.

    A damaged cube of ours may lack its attributes, but still has its rows under one of two names.
    """
    metadata = read_json(path / "zarr.json") if path.is_dir() else None
    if metadata is not None:
        return "format_version" not in metadata.get("attributes", {})
    has_rows = any((path / rows / "zarr.json").exists() for rows in ("encoder", "model"))
    return not has_rows and holds_something(path)


def differences(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describe how two sets of shared settings differ."""
    both_have_own_scene = "scene_sha256" in stored and "scene_sha256" in now
    changes = []
    for key in {**stored, **now}:
        if stored.get(key) == now.get(key):
            continue
        if key == "scene" and both_have_own_scene:  # such a scene is known by its hashes, and not by its name
            continue
        if key in _CODE_HASHES:
            if key in stored and key in now:
                changes.append(_CODE_HASHES[key])
            continue
        text = f"{key} is {stored.get(key)} there, not {now.get(key)}"
        is_readable = len(text) < 300 and "sha256" not in text
        changes.append(text if is_readable else f"{key} is not the same there")
    return changes


def own_stages_in(out: Path) -> dict[str, str]:
    """Find the stages of the user's own in a study: by name, the `python:MODULE:STAGE` that last ran it."""
    sources = {}
    for path in sorted(out.glob("*.zarr")):
        sources[path.stem] = Store(out, path.stem).cube_attributes().get("stage_source")
    for path in sorted(out.glob("parts/*/source.json")):
        sources[path.parent.name] = read_json(path)
    return {name: source for name, source in sources.items() if source}


@dataclass(frozen=True)
class Layout:
    """A stage's files in `out`, besides its parts and its cube. Remove, rename and merge need nothing else."""

    row: str = "encoder"  # the cube's dimension for the models: encoder, or model for VLMs
    folders: tuple[str, ...] = ()  # in which a row's files begin with its slug
    shared: tuple[str, ...] = ()  # files and folders that belong to no row
    questions: str = ""  # the folder of a VLM's images
    variants_of: str = ""  # the stage that each variant is a study of; they lie in OUT/STAGE/VARIANT
    companion: str = ""  # a suffix to a label, which names a second row that the same task makes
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
        if not self.layout.variants_of:
            return []
        folders = sorted((self.out / self.stage).glob("*"))
        stores = [self.variant(folder.name) for folder in folders]
        return [store for store in stores if store.exists()]

    def own_files(self) -> dict[str, bool]:
        """List all that the stage keeps in `out`, each with whether it is large and never changed."""
        layout = self.layout
        files = dict.fromkeys([f"parts/{self.stage}", self.cube.name, *layout.folders, *layout.shared], False)
        if layout.variants_of:
            files[self.stage] = False
        if layout.questions:
            files[layout.questions] = True
        return files

    def exists(self) -> bool:
        return self.parts.is_dir() or self.cube.exists()

    def cube_attributes(self) -> dict[str, Any]:
        metadata = read_json(self.cube / "zarr.json") if self.cube.is_dir() else None
        return metadata.get("attributes", {}) if metadata else {}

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
        """Fill in the shared settings that did not exist yet when these were stored."""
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
        # Look twice, since one look may fall between the two renames with which another run replaces the cube.
        if _is_foreign_cube(self.cube) and _is_foreign_cube(self.cube):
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
        self.check(settings)  # again, since another run may have written its own first

    def pin_stimuli(self, digest: str) -> None:
        """Record the hash of the stimuli, or check that the study has it."""
        if self.stimuli_hash() not in (None, digest):
            raise ProbeError(
                f"The stimuli of stage={self.stage} are not those that {self.out} was measured on. Choose another out."
            )
        path = self.parts / "stimuli.json"
        if read_json(path) is None:
            write_json(path, digest)

    def pin_source(self, source: str) -> None:
        """Record where the user's own stage is defined, so that other commands can find it."""
        path = self.parts / "source.json"
        if source and read_json(path) != source:
            write_json(path, source)

    def pin_like(self, other: "Store") -> None:
        """Create the study with the settings and stimuli of `other`, or check that it has them."""
        is_new = not self.exists()
        self.pin(other.settings())
        if is_new:
            self.pin_source(own_stages_in(other.out).get(self.stage, ""))
        digest = other.stimuli_hash()
        if digest and not self.layout.is_drawn_on_demand:
            self.pin_stimuli(digest)


def only_in_cube(store: Store, labels: Sequence[str]) -> ProbeError:
    return ProbeError(
        f"Only {store.cube} has the scores of {some_of(labels)}, and it cannot be built again with them whole, so it "
        "is left as it is. Copy the study's missing files in, measure that again, or drop it with stage=remove."
    )
