"""A catalogue: a folder of photographs, and a table of their colours and kinds. docs/guides/search.md has the rules."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import pandas as pd

from encoder_probe.errors import ProbeError
from encoder_probe.hashing import sha256
from encoder_probe.stimuli.picture_folders import is_named_as_mask, pictures_below
from encoder_probe.stimuli.pictures import identity
from encoder_probe.tabular.table import BLANKS, Table
from encoder_probe.wording import some_of

MOST_PHOTOS = 100_000
MOST_COLORS = 300


@dataclass(frozen=True)
class Catalogue:
    digest: str  # of the labelled photographs' names, contents and labels
    folder: Path = field(compare=False)
    # file, color, kind and stamp. They are in the order of their hashes, which has nothing to do with their labels.
    photos: pd.DataFrame = field(compare=False, repr=False)
    unlabelled: list[str] = field(compare=False, repr=False)  # files
    absent: list[str] = field(compare=False, repr=False)  # names in the table

    def checked_paths(self) -> list[Path]:
        paths = [self.folder / name for name in self.photos.file]
        for path, stamp in zip(paths, self.photos.stamp, strict=True):
            if not path.is_file() or _stamp(path) != stamp:
                raise ProbeError(f"{path} has changed since this run began.")
        return paths


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {int(status.st_mtime)}"


def _key(text: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(text.split())).casefold()


def _in_one_spelling(labels: "pd.Series[str]") -> "pd.Series[str]":
    """Write labels that differ only in case, spacing or a full stop in one way. A blank one becomes empty."""
    keys = labels.map(_key).str.rstrip(".")
    spelling = labels.groupby(keys).agg(lambda alike: alike.mode()[0])
    return keys.map(spelling).mask(keys.isin(BLANKS), "")


def _read_labels(table: Table) -> pd.DataFrame:
    rows = pd.DataFrame({"name": table.text("file")})
    rows["color"] = _in_one_spelling(table.text("color" if table.has("color") else "colour"))
    rows["kind"] = _in_one_spelling(table.text("kind")) if table.has("kind") else ""
    if table.has("color", "colour"):
        raise ProbeError(f"{table.path} has both color and colour. Keep one.")
    table.refuse(rows.name == "", "it names no file")
    numbered = table.holds_numbers("file")  # a workbook stores 10031 as 10031.0
    return rows.assign(name=rows.name.mask(numbered, rows.name.str.removesuffix(".0")))


class _Finder:
    """Finds the file that a row names: by its path, or else by the end of its path, with or without the suffix."""

    def __init__(self, folder: Path, files: list[str]) -> None:
        self._folder = folder
        self._files = set(files)
        self._by_end = defaultdict(list)
        for file in files:
            for whole in (PurePosixPath(file), PurePosixPath(file).with_suffix("")):
                for start in range(len(whole.parts)):
                    self._by_end[_key("/".join(whole.parts[start:]))].append(file)

    def files(self, name: str, table: Path) -> list[str]:
        path = PurePosixPath(name.replace("\\", "/"))
        if str(path) in self._files:
            return [str(path)]
        if matches := self._by_end.get(_key(str(path))):
            return matches
        beside_table = (table.parent / path).parent.resolve() / path.name
        is_inside = beside_table.is_relative_to(self._folder)
        return list({beside_table.relative_to(self._folder).as_posix()} & self._files) if is_inside else []


def _with_files(rows: pd.DataFrame, finder: _Finder, table: Table) -> pd.DataFrame:
    """Add each row's `file`, which is empty where there is none. A row that repeats another is dropped."""
    matches = rows.name.map(lambda name: finder.files(name, table.path))
    for line, files in matches[matches.map(len) > 1].items():
        raise table.error(line, f"{rows.name[line]} may be {some_of(files)}. Write its whole path")
    rows = rows.assign(file=matches.map("".join))
    rows = rows[(rows.file == "") | ~rows.duplicated(["file", "color", "kind"])]
    for line, file in rows.file[(rows.file != "") & rows.file.duplicated()].items():
        raise table.error(line, f"{file} has other labels further up. Keep one row")
    return rows


def read_catalogue(folder: Path, labels: Path) -> Catalogue:
    if not folder.is_dir():
        raise ProbeError(f"search.pictures: there is no folder {folder}.")
    folder = folder.resolve()
    files = [path.relative_to(folder).as_posix() for path in pictures_below(folder)]
    table = Table(
        labels, ["file", "color"], ["file", "colour"], needs="the columns file, color and, if you have it, kind"
    )
    rows = _with_files(_read_labels(table), _Finder(folder, files), table)
    is_labelled = (rows.color != "") & ((rows.kind != "") | (rows.kind == "").all())
    photos = rows[is_labelled & (rows.file != "")]
    if photos.empty:
        raise ProbeError(
            f"No labelled row of {labels} names a picture in {folder}. Its first is {rows.name.iloc[0]!r}."
        )
    if len(photos) > MOST_PHOTOS:
        raise ProbeError(
            f"{labels} labels {len(photos):,} photographs, and the limit is {MOST_PHOTOS:,}. Take a sample."
        )
    if not 2 <= (colors := photos.color.nunique()) <= MOST_COLORS:
        raise ProbeError(f"The photographs of {labels} need 2 to {MOST_COLORS} colour names, and have {colors:,}.")
    paths = [folder / file for file in photos.file]
    photos = photos.assign(stamp=list(map(_stamp, paths)), sha256=list(map(identity, paths)))
    photos = photos.sort_values(["sha256", "file"], ignore_index=True)
    unlabelled = set(files) - set(photos.file)
    return Catalogue(
        sha256(repr(photos[["sha256", "file", "color", "kind"]].to_numpy().tolist())),
        folder,
        photos[["file", "color", "kind", "stamp"]],
        sorted(file for file in unlabelled if not is_named_as_mask(Path(file))),
        rows.name[rows.file == ""].tolist(),
    )
