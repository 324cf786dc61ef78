"""Which files of a folder are pictures, and which are their masks.

docs/experiments/discrimination.md states the rule.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from encoder_probe.errors import ProbeError

MASK_SUFFIX = ".mask.png"
_READABLE = "png jpg jpeg jfif webp avif tif tiff bmp gif ppm pgm jp2"
_UNREADABLE = "heic heif jxl"  # listed so that these are refused, and not passed over
_SUFFIXES = {f".{name}" for name in f"{_READABLE} {_UNREADABLE}".split()}
_MASK_WORD = re.compile(r"(?<![a-z])masks?(?![a-z])")
_SEPARATOR = re.compile(r"[._ -]")


@dataclass(frozen=True)
class PictureFolder:
    masks: dict[Path, list[Path]]  # of each picture; the pictures are in order
    strays: list[Path]  # files that are named as masks, but belong to no picture here

    @property
    def pictures(self) -> list[Path]:
        return [path for path in self.masks if not path.name.lower().endswith(MASK_SUFFIX)]


def _files_in(folder: Path) -> list[Path]:
    visible = [path for path in folder.iterdir() if not path.name.startswith(".")]
    return sorted(path for path in visible if path.suffix.lower() in _SUFFIXES)


def _has_mask_word(name: str) -> bool:
    return bool(_MASK_WORD.search(name.lower()))


def _is_mask_folder(folder: Path) -> bool:
    return bool(_MASK_WORD.fullmatch(folder.name.lower()))


def _has_one_channel(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return len(image.getbands()) == 1
    except (OSError, Image.DecompressionBombError):  # reading it will say what is wrong
        return False


def _namesake(path: Path, by_name: dict[str, list[Path]]) -> tuple[Path | None, str]:
    """Find the other file whose name this one's begins or ends with, and return it with the rest of this name.

    A match whose rest has the word mask comes first, and then the longest.
    """
    stem = path.stem.lower()
    cuts = [(stem, "")]  # a name, and the rest
    for separator in _SEPARATOR.finditer(stem):
        before, after = stem[: separator.start()], stem[separator.end() :]
        cuts += [(before, after), (after, before)]
    cuts.sort(key=lambda cut: (not _has_mask_word(cut[1]), -len(cut[0])))
    for name, rest in cuts:
        for other in by_name.get(name, ()):
            if other != path:
                return other, rest
    return None, ""


def _masks_beside(files: list[Path], by_name: dict[str, list[Path]]) -> dict[Path, Path]:
    """Map each of these files that is a mask to its picture."""
    picture_of = {}
    for path in files:
        namesake, rest = _namesake(path, by_name)
        if not namesake:
            continue
        if _has_mask_word(rest):
            picture_of[path] = namesake
        elif _has_one_channel(path) and not _has_one_channel(namesake):
            raise ProbeError(
                f"{path} may be a picture, or the mask of {namesake.name}. "
                f"Name it {namesake.stem}{MASK_SUFFIX} if it is the mask, and otherwise give it a name of its own."
            )
    return picture_of


def _masks_in_subfolder(folder: Path, by_name: dict[str, list[Path]]) -> dict[Path, Path]:
    """Map each file in the subfolder `mask` or `masks` to its picture, if it has one."""
    picture_of = {}
    for subfolder in folder.iterdir():
        if subfolder.is_dir() and _is_mask_folder(subfolder):
            for path in _files_in(subfolder):
                namesake, _ = _namesake(path, by_name)
                if namesake:
                    picture_of[path] = namesake
    return picture_of


def read_folder(folder: Path) -> PictureFolder:
    """Sort the files directly in a folder, and those in its subfolder `masks`, into pictures and their masks."""
    files = _files_in(folder)
    by_name: dict[str, list[Path]] = {}
    for path in files:
        for name in (path.stem, path.name):
            by_name.setdefault(name.lower(), []).append(path)
    picture_of = _masks_beside(files, by_name) | _masks_in_subfolder(folder, by_name)
    masks: dict[Path, list[Path]] = {path: [] for path in files if path not in picture_of}
    for mask, picture in picture_of.items():
        if picture in masks:
            masks[picture].append(mask)
    strays = [path for path in masks if _has_mask_word(path.stem) and not masks[path]]
    return PictureFolder(masks, strays)


def pictures_below(folder: Path) -> list[Path]:
    """List the pictures in a folder and all its subfolders, masks included. Hidden ones are left out."""
    pictures = _files_in(folder)
    ancestors = {path.resolve() for path in (folder, *folder.parents)}  # a link may lead back to one of these
    for subfolder in sorted(folder.iterdir()):
        if subfolder.is_dir() and not subfolder.name.startswith(".") and subfolder.resolve() not in ancestors:
            pictures += pictures_below(subfolder)
    return pictures


def is_named_as_mask(path: Path) -> bool:
    return _has_mask_word(path.stem) or _is_mask_folder(path.parent)


def picture_files(path: Path) -> list[Path]:
    """List the file itself, or the pictures directly in a folder, without their masks."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ProbeError(f"There is no file or folder {path} to take pictures from.")
    pictures = read_folder(path).pictures
    if not pictures:
        raise ProbeError(f"{path} has 0 pictures directly in it.")
    return pictures
