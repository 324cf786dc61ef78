"""A catalogue: a folder of photographs, and a table of their colours and kinds. docs/guides/search.md has the rules."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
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
    # The columns are file, color, kind and stamp. The rows are sorted by hash, which is unrelated to the labels.
    photos: pd.DataFrame = field(compare=False, repr=False)
    unlabelled: list[str] = field(compare=False, repr=False)  # files in the folder that have no label
    absent: list[str] = field(compare=False, repr=False)  # names in the table that match no file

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
    """Give labels that differ only in case, spacing or a full stop their commonest spelling. Blanks become empty."""
    keys = labels.map(_key).str.rstrip(".")
    spelling = labels.groupby(keys).agg(lambda variants: variants.mode()[0])
    return keys.map(spelling).mask(keys.isin(BLANKS), "")


def _read_labels(table: Table) -> pd.DataFrame:
    rows = pd.DataFrame({"name": table.text("file")})
    color_heading = "color" if table.has("color") else "colour"
    rows["color"] = _in_one_spelling(table.text(color_heading))
    rows["kind"] = _in_one_spelling(table.text("kind")) if table.has("kind") else ""
    if table.has("color", "colour"):
        raise ProbeError(f"{table.path} has both color and colour. Keep one.")
    table.refuse(rows.name == "", "it names no file")
    is_number = table.holds_numbers("file")  # a workbook stores 10031 as 10031.0
    rows["name"] = rows.name.mask(is_number, rows.name.str.removesuffix(".0"))
    return rows


def _endings(file: str) -> Iterator[str]:
    """Yield the ends of a path, each with and without the suffix: a/b.jpg has a/b.jpg, b.jpg, a/b and b."""
    path = PurePosixPath(file)
    for parts in (path.parts, path.with_suffix("").parts):
        for start in range(len(parts)):
            yield "/".join(parts[start:])


class _Finder:
    """Finds the file that a row names: by its path, or else by the end of its path, with or without the suffix."""

    def __init__(self, folder: Path, files: list[str]) -> None:
        self._folder = folder
        self._files = set(files)
        self._by_end = defaultdict(list)
        for file in files:
            for ending in _endings(file):
                self._by_end[_key(ending)].append(file)

    def files(self, name: str, table: Path) -> list[str]:
        path = PurePosixPath(name.replace("\\", "/"))
        if str(path) in self._files:
            return [str(path)]
        if matches := self._by_end.get(_key(str(path))):
            return matches
        # Last, the path may be relative to the table.
        from_table = (table.parent / path).parent.resolve() / path.name
        if not from_table.is_relative_to(self._folder):
            return []
        file = from_table.relative_to(self._folder).as_posix()
        return [file] if file in self._files else []


def _with_files(rows: pd.DataFrame, finder: _Finder, table: Table) -> pd.DataFrame:
    """Add each row's `file`, which is empty if there is none. A row that repeats another is dropped."""
    files = []
    for line, name in rows.name.items():
        matches = finder.files(name, table.path)
        if len(matches) > 1:
            raise table.error(line, f"{name} may be {some_of(matches)}. Write its whole path")
        files.append(matches[0] if matches else "")
    rows = rows.assign(file=files)
    is_repeat = (rows.file != "") & rows.duplicated(["file", "color", "kind"])
    rows = rows[~is_repeat]
    is_relabelled = (rows.file != "") & rows.file.duplicated()
    if is_relabelled.any():
        line = is_relabelled.idxmax()
        raise table.error(line, f"{rows.file[line]} has other labels further up. Keep one row")
    return rows


def _labelled_photos(rows: pd.DataFrame) -> pd.DataFrame:
    """Select the rows that have a file and a colour, and a kind too if any row has one."""
    is_usable = (rows.file != "") & (rows.color != "")
    has_kind = rows.kind != ""
    if has_kind.any():
        is_usable &= has_kind
    return rows[is_usable]


def read_catalogue(folder: Path, labels: Path) -> Catalogue:
    if not folder.is_dir():
        raise ProbeError(f"search.pictures: there is no folder {folder}.")
    folder = folder.resolve()
    files = [path.relative_to(folder).as_posix() for path in pictures_below(folder)]
    table = Table(
        labels, ["file", "color"], ["file", "colour"], needs="the columns file, color and, if you have it, kind"
    )
    rows = _with_files(_read_labels(table), _Finder(folder, files), table)
    photos = _labelled_photos(rows)
    if photos.empty:
        raise ProbeError(
            f"No labelled row of {labels} names a picture in {folder}. Its first is {rows.name.iloc[0]!r}."
        )
    if len(photos) > MOST_PHOTOS:
        raise ProbeError(
            f"{labels} labels {len(photos):,} photographs, and the limit is {MOST_PHOTOS:,}. Take a sample."
        )
    colors = photos.color.nunique()
    if not 2 <= colors <= MOST_COLORS:
        raise ProbeError(f"The photographs of {labels} need 2 to {MOST_COLORS} colour names, and have {colors:,}.")
    paths = [folder / file for file in photos.file]
    photos = photos.assign(stamp=[_stamp(path) for path in paths], sha256=[identity(path) for path in paths])
    photos = photos.sort_values(["sha256", "file"], ignore_index=True)
    hashed_rows = photos[["sha256", "file", "color", "kind"]].to_numpy().tolist()
    unlabelled = set(files) - set(photos.file)
    return Catalogue(
        digest=sha256(repr(hashed_rows)),
        folder=folder,
        photos=photos[["file", "color", "kind", "stamp"]],
        unlabelled=sorted(file for file in unlabelled if not is_named_as_mask(Path(file))),
        absent=rows.name[rows.file == ""].tolist(),
    )
