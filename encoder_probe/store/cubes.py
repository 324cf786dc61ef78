"""Reads and writes zarr cubes."""

import errno
import json
import os
import shutil
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import xarray as xr
import zarr
from tenacity import Retrying, stop_after_attempt, wait_random_exponential

from encoder_probe.errors import DamagedCube, ProbeError, describe
from encoder_probe.store import upgrade
from encoder_probe.store.files import remove, replacing_folder
from encoder_probe.store.results import Provenance
from encoder_probe.store.schema import PROVENANCE, column, with_plain_text
from encoder_probe.store.study import Store
from encoder_probe.store.upgrade import check_format


def _version(path: Path) -> tuple[int, int]:
    """Give a value that changes whenever the cube is replaced."""
    stat = (path / "zarr.json").stat()
    return stat.st_ino, stat.st_mtime_ns


def _replaced() -> OSError:
    return OSError(errno.EAGAIN, "other runs keep replacing it")


def _read_whole(path: Path, names: Sequence[str] | None) -> xr.Dataset:
    """Load the cube, and start again if another run replaces it meanwhile: zarr would fill in the missed chunks."""
    for attempt in Retrying(stop=stop_after_attempt(8), wait=wait_random_exponential(0.02), reraise=True):
        with attempt:
            before = _version(path)
            cube = xr.open_zarr(path, chunks=None)
            if names is not None:
                cube = cube[list(names)]
            cube.load()
            if _version(path) != before:
                raise _replaced()
    return cube


def _may_be_temporary(error: Exception) -> bool:
    """Tell a fault of the system, which may pass, from damage to the cube."""
    is_system_fault = isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.ENOTDIR)
    return is_system_fault or isinstance(error, MemoryError)


def open_cube(path: Path, names: Sequence[str] | None = None) -> xr.Dataset:
    """Read the whole cube into memory, or these variables."""
    try:
        cube = with_plain_text(_read_whole(path, names))
        if not all(index.is_unique and "" not in index for index in cube.indexes.values()):
            raise ValueError("its labels are missing")  # zarr fills in a missing chunk without a word
    except Exception as error:
        cause = f"{path} cannot be read ({describe(error)})."
        if _may_be_temporary(error):
            raise ProbeError(f"{cause} It is left as it is; try again.") from error
        raise DamagedCube(f"{cause} stage=collect builds it again.") from error
    check_format(cube.attrs.get("format_version"), path)
    return upgrade.cube(cube) if names is None else cube


def open_rows(store: Store) -> xr.Dataset:
    """Read what the stage's cube says of each row, without its measurements."""
    with warnings.catch_warnings(action="ignore"):
        variables = xr.open_zarr(store.cube, chunks=None).variables
    names = [str(name) for name, variable in variables.items() if variable.dims == (store.layout.row,)]
    return open_cube(store.cube, names)


def previous_cube(path: Path, names: Sequence[str] | None = None) -> xr.Dataset | None:
    """Read the cube that is about to be replaced, unless it is absent or damaged."""
    try:
        return open_cube(path, names) if path.exists() else None
    except DamagedCube:
        return None


def stored_rows(store: Store) -> list[str] | None:
    """List the rows of a stage's cube. Return None where the cube is too damaged to tell."""
    if not store.cube.exists():
        return []
    cube = previous_cube(store.cube, [store.layout.row])
    return None if cube is None else cube[store.layout.row].values.tolist()


def stable_order(previous: Iterable[str], labels: Iterable[str]) -> list[str]:
    """Keep the rows in their places, and let new ones follow in the order given.

    xarray reads lazily, so a cube that is open in a notebook would otherwise show one model's
    numbers under another's name after the next collect.
    """
    wanted = dict.fromkeys(labels)
    return [label for label in dict.fromkeys([*previous, *wanted]) if label in wanted]


def provenance_by_encoder(cube: xr.Dataset) -> dict[str, Provenance]:
    names = [name for name in (*cube.coords, *PROVENANCE) if name in cube and cube[name].dims == ("encoder",)]
    rows = cube[list(dict.fromkeys(names))].to_dataframe().to_dict("index")
    return {label: Provenance.from_json(row) for label, row in rows.items()}


@contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    with replacing_folder(path) as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Consolidated metadata")
        yield folder


def write_cube(cube: xr.Dataset, path: Path) -> None:
    """Replace the stored cube. Of each variable's encoding, only its chunks are kept."""
    chunks = {}
    for name, variable in cube.variables.items():
        chunks[name] = {"chunks": variable.encoding.get("chunks", variable.shape)}
    with _new_folder(path) as folder:
        cube.drop_encoding().to_zarr(folder, mode="w", zarr_format=3, consolidated=True, encoding=chunks)


def _form_of_rows(cube: xr.Dataset, row: str) -> dict[Hashable, object]:
    """Describe each variable along `row` by its dimensions, their other sizes, and its kind of values."""
    form: dict[Hashable, object] = {}
    for name, variable in cube.variables.items():
        if row in variable.dims:
            sizes = dict(variable.sizes) | {row: 0}
            kind = variable.dtype.kind.replace("T", "O")  # numpy's strings and Python's are both text
            form[name] = (variable.dims, sizes, kind)
    return form


def _can_follow(new: xr.Dataset, stored: xr.Dataset, row: str) -> bool:
    """Tell whether the two cubes agree in everything but their rows."""
    shared = with_plain_text(stored.drop_dims(row).load())
    has_same_attributes = json.loads(json.dumps(new.attrs)) == stored.attrs
    has_same_form = _form_of_rows(new, row) == _form_of_rows(stored, row)
    return has_same_attributes and has_same_form and shared.equals(new.drop_dims(row))


def append_rows(new: xr.Dataset, path: Path, row: str) -> bool:
    """Add rows without reading or writing the others. Return False, with nothing changed, where they do not fit.

    The cube is still replaced as a whole, by a folder of hard links. That is safe, since zarr writes each chunk as a
    new file.
    """
    try:
        before = _version(path)
        if not _can_follow(new, xr.open_zarr(path, chunks=None), row):
            return False
        with _new_folder(path) as folder:
            shutil.copytree(path, folder, copy_function=os.link, dirs_exist_ok=True)
            group = zarr.open_group(folder, mode="r+", use_consolidated=False)
            for name, variable in new.variables.items():
                if row in variable.dims:
                    array = cast(zarr.Array, group[str(name)])
                    array.append(variable.values, axis=variable.dims.index(row))
            zarr.consolidate_metadata(folder)
            if _version(path) != before:
                raise _replaced()
    except (OSError, ValueError, RuntimeError):  # no hard links here, or damage, which a whole collect mends
        return False
    return True


def relabel_rows(path: Path, row: str, labels: Mapping[str, str | None]) -> None:
    """Rename rows of a stored cube, or drop them for None. Collecting would bring back a row that stayed in it."""
    cube = previous_cube(path)
    if cube is None:
        return
    places: dict[str, int] = {}  # by new label; of two rows with the same one, the first stays
    for place, label in enumerate(cube[row].values):
        new_label = labels.get(label, label)
        if new_label is not None:
            places.setdefault(new_label, place)
    if not places:
        remove(path)
        return
    names = xr.Variable(row, column(list(places)), cube[row].attrs, cube[row].encoding)
    write_cube(cube.isel({row: list(places.values())}).assign_coords({row: names}), path)
