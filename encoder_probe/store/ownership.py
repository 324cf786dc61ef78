"""`out` may be a folder with the user's own files in it, or one that cannot be written."""

import os
from pathlib import Path

from encoder_probe.errors import ProbeError
from encoder_probe.store.atomic import read_json


def not_ours(path: Path) -> ProbeError:
    return ProbeError(f"{path} was not written by encoder_probe, and is in its way. Move it, or choose another out.")


def holds_something(path: Path) -> bool:
    return path.is_file() or any(path.glob("*"))


def check_cube(path: Path) -> None:
    """A damaged cube of ours may be replaced. Each has its rows under one of two names."""

    def is_foreign() -> bool:
        if path.is_dir() and (described := read_json(path / "zarr.json")) is not None:
            return "format_version" not in described.get("attributes", {})
        has_rows = any((path / rows / "zarr.json").exists() for rows in ("encoder", "model"))
        return not has_rows and holds_something(path)

    if is_foreign() and is_foreign():  # the first look may fall between another run's two renames
        raise not_ours(path)


def check_report(folder: Path) -> None:
    """Ours has its lock file from the start. A copy may lack that, and still has our page."""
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
