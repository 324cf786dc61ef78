"""Reads a folder in ColorBench's manifest format: ours, or the user's."""

import json
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError, one_of
from encoder_probe.hashing import sha256
from encoder_probe.stimuli.colorbench.families import FAMILIES, check_truth, schema
from encoder_probe.stimuli.question import Question
from encoder_probe.tabular.rows import read_text

Entry = dict[str, Any]


def _checked_design(entry: Entry) -> dict[str, Any]:
    design = entry.get("design") or {}
    if not isinstance(design, dict):
        raise ProbeError("Its design is not an object.")
    separation = design.get("intendedSeparation") or 0
    if type(separation) not in (int, float) or not abs(separation) <= 360:  # NaN fails too
        raise ProbeError(f"Its intendedSeparation must be a number from -360 to 360, not {separation!r}.")
    return design


def _checked_image(entry: Entry, folder: Path) -> tuple[str, str]:
    """Return the image's path inside the folder, and its hash."""
    name = Path(entry["imageFilename"].replace("\\", "/"))
    # Images go to a hosted model, so a manifest must not be able to name any file on the disk.
    if name.is_absolute() or ".." in name.parts or not (folder / name).is_file():
        raise ProbeError(f"Its image {name} is not in {folder}.")
    png = (folder / name).read_bytes()
    digest = sha256(png)
    listed_digest = str(entry.get("imageSha256") or digest).lower()
    if not png.startswith(b"\x89PNG") or listed_digest != digest:
        raise ProbeError(f"Its image {name} is not a PNG, or does not match imageSha256.")
    return name.as_posix(), digest


def _checked_entry(entry: Any, folder: Path) -> Entry:
    if not isinstance(entry, dict):
        raise ProbeError("It is not an object.")
    for key in ("taskId", "family", "imageFilename", "prompt"):
        if not isinstance(entry.get(key), str) or not entry[key].strip():
            raise ProbeError(f"It has no {key}.")
    family = one_of("family", entry["family"].strip(), FAMILIES)
    check_truth(family, entry.get("groundTruth"))
    design = _checked_design(entry)
    file, digest = _checked_image(entry, folder)
    return entry | {"family": family, "imageFilename": file, "imageSha256": digest, "design": design}


def read_entries(path: Path) -> list[Entry]:
    """Check every entry and its image."""
    try:
        listed = json.loads(read_text(path))
    except ValueError as error:
        raise ProbeError(f"{path} is not JSON: {error}.") from error
    if not isinstance(listed, list) or not listed:
        raise ProbeError(f"{path} must hold a non-empty array of questions.")
    entries: dict[str, Entry] = {}
    for number, entry in enumerate(listed, 1):
        try:
            entry = _checked_entry(entry, path.parent)
            if entry["taskId"] in entries:
                raise ProbeError(f"Its taskId {entry['taskId']} is used twice.")
            entries[entry["taskId"]] = entry
        except ProbeError as error:
            raise ProbeError(f"{path}, question {number}: {error}") from None
    return list(entries.values())


def fingerprint(entries: list[Entry]) -> str:
    keys = ("taskId", "family", "prompt", "imageSha256", "groundTruth")
    asked = [[entry[key] for key in keys] for entry in entries]
    return sha256(json.dumps(asked, sort_keys=True))[:16]


def to_question(entry: Entry, folder: Path) -> Question:
    design = entry["design"]
    # The widest set of questions that share their colours.
    group = design.get("interventionSetId") or design.get("optionSetId") or entry.get("groupId") or entry["taskId"]
    return Question(
        entry["taskId"],
        entry["prompt"],
        image=folder / entry["imageFilename"],
        schema=schema(entry["family"]),
        stratum=entry["family"],
        group=str(group),
        entry=entry,
        image_sha256=entry["imageSha256"],
    )
