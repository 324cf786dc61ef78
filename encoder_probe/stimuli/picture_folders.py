"""Which files of a folder are pictures, and which are their masks.

docs/experiments/discrimination.md states the rule.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from encoder_probe.errors import ProbeError

OWN_MASK = ".mask.png"
_READABLE = "png jpg jpeg jfif webp avif tif tiff bmp gif ppm pgm jp2"
_UNREADABLE = "heic heif jxl"  # listed so that these are refused, and not passed over
_SUFFIXES = {f".{each}" for each in f"{_READABLE} {_UNREADABLE}".split()}
_MASK_WORD = re.compile(r"(?<![a-z])masks?(?![a-z])")
_SEPARATOR = re.compile(r"[._ -]")


@dataclass(frozen=True)
class PictureFolder:
    masks: dict[Path, list[Path]]  # of each picture; the pictures are in order
    strays: list[Path]  # pictures that are named as masks, of nothing that is here

    @property
    def pictures(self) -> list[Path]:
        return [path for path in self.masks if not path.name.lower().endswith(OWN_MASK)]


def _files_in(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.suffix.lower() in _SUFFIXES and each.name[0] != ".")


def _has_one_channel(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return len(image.getbands()) == 1
    except (OSError, Image.DecompressionBombError):  # reading it will say what is wrong
        return False


def _namesake(path: Path, by_name: dict[str, list[Path]]) -> tuple[Path | None, str]:
    """Find the file with the longest name that this one's begins or ends with. Give the rest of its name too."""
    stem = path.stem.lower()
    cuts = [(stem, "")]
    for mark in _SEPARATOR.finditer(stem):
        before, after = stem[: mark.start()], stem[mark.end() :]
        cuts += [(before, after), (after, before)]
    cuts.sort(key=lambda cut: (not _MASK_WORD.search(cut[1]), -len(cut[0])))
    for name, rest in cuts:
        if others := [each for each in by_name.get(name, ()) if each != path]:
            return others[0], rest
    return None, ""


def read_folder(folder: Path) -> PictureFolder:
    """Sort the files directly in a folder, and those in its folder `masks`."""
    files = _files_in(folder)
    by_name: dict[str, list[Path]] = {}
    for path in files:
        for name in (path.stem, path.name):
            by_name.setdefault(name.lower(), []).append(path)
    owners = {}
    for path in files:
        namesake, rest = _namesake(path, by_name)
        if namesake and _MASK_WORD.search(rest):
            owners[path] = namesake
        elif namesake and _has_one_channel(path) and not _has_one_channel(namesake):
            raise ProbeError(
                f"{path} may be a picture, or the mask of {namesake.name}. "
                f"Name it {namesake.stem}{OWN_MASK} if it is the mask, and otherwise give it a name of its own."
            )
    for inner in (each for each in folder.iterdir() if each.is_dir() and _MASK_WORD.fullmatch(each.name.lower())):
        owners |= {path: namesake for path in _files_in(inner) if (namesake := _namesake(path, by_name)[0])}
    masks: dict[Path, list[Path]] = {path: [] for path in files if path not in owners}
    for mask, picture in owners.items():
        masks.get(picture, []).append(mask)
    return PictureFolder(masks, [path for path in masks if _MASK_WORD.search(path.stem.lower()) and not masks[path]])


def pictures_below(folder: Path) -> list[Path]:
    """List the pictures in a folder and all its subfolders, masks included. Hidden ones are left out."""
    pictures = _files_in(folder)
    above = {each.resolve() for each in (folder, *folder.parents)}  # to which a link may lead back
    for inner in sorted(folder.iterdir()):
        if inner.is_dir() and not inner.name.startswith(".") and inner.resolve() not in above:
            pictures += pictures_below(inner)
    return pictures


def is_named_as_mask(path: Path) -> bool:
    return bool(_MASK_WORD.search(path.stem.lower()) or _MASK_WORD.fullmatch(path.parent.name.lower()))


def picture_files(path: Path) -> list[Path]:
    """List the file itself, or the pictures directly in a folder, without their masks."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ProbeError(f"There is no file or folder {path} to take pictures from.")
    if not (pictures := read_folder(path).pictures):
        raise ProbeError(f"{path} has 0 pictures directly in it.")
    return pictures
