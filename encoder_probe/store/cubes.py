"""Reads and writes zarr cubes."""

import errno
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from tenacity import Retrying, stop_after_attempt, wait_random_exponential

from encoder_probe.errors import DamagedCube, ProbeError, describe
from encoder_probe.store.atomic import replacing_folder
from encoder_probe.store.result import Result
from encoder_probe.store.scratch import remove
from encoder_probe.store.study import FORMAT_VERSION, check_format

# Provenance that is kept as data variables, so that `cube[names]` brings the same coordinates in every release.
_AS_VARIABLES = (
    *("precision_setting", "precision_error", "encoder_name", "weights", "fingerprint"),
    *("solver_error", "solver_error_limit", "flagged_cells"),
    *("series", "step", "epoch", "weights_set"),
)


def _read_whole(path: Path, names: Sequence[str] | None) -> xr.Dataset:
    """A collect elsewhere may swap the folder in mid-read, and zarr would fill the chunks that it misses."""

    def identity() -> tuple[int, int]:
        stat = (path / "zarr.json").stat()
        return stat.st_ino, stat.st_mtime_ns

    for attempt in Retrying(stop=stop_after_attempt(8), wait=wait_random_exponential(0.02), reraise=True):
        with attempt:
            before, cube = identity(), xr.open_zarr(path, chunks=None)
            cube = (cube if names is None else cube[list(names)]).load()
            if identity() != before:
                raise OSError(errno.EAGAIN, "other runs keep replacing it")
    return cube


def with_plain_text(cube: xr.Dataset) -> xr.Dataset:
    """zarr gives numpy's string type, which pandas and matplotlib take badly."""
    return cube.assign({name: each.astype(object) for name, each in cube.variables.items() if each.dtype.kind == "T"})


def _may_pass(error: Exception) -> bool:
    is_the_systems = isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.ENOTDIR)
    return is_the_systems or isinstance(error, MemoryError)


def open_cube(path: Path, names: Sequence[str] | None = None) -> xr.Dataset:
    """Read the whole cube into memory, or these variables."""
    try:
        cube = with_plain_text(_read_whole(path, names))
        if not all(index.is_unique and "" not in index for index in cube.indexes.values()):
            raise ValueError("its labels are missing")  # zarr fills in a missing chunk without a word
    except Exception as error:
        cause = f"{path} cannot be read ({describe(error)})."
        if _may_pass(error):
            raise ProbeError(f"{cause} It is left as it is; try again.") from error
        raise DamagedCube(f"{cause} stage=collect builds it again.") from error
    check_format(cube.attrs.get("format_version"), path)
    if names is None and "encoder" in cube.dims and "encoder_name" not in cube:  # from 0.3 or before
        cube = _with_provenance(cube, [Result({}, row).provenance for row in provenance_by_encoder(cube).values()])
    return cube


def previous_cube(path: Path, names: Sequence[str] | None = None) -> xr.Dataset | None:
    """Read the cube that is about to be replaced, unless it is absent or damaged."""
    try:
        return open_cube(path, names) if path.exists() else None
    except DamagedCube:
        return None


def stable_order(previous: Iterable[str], labels: Iterable[str]) -> list[str]:
    """Rows keep their places and new ones follow in the order given.

    xarray reads lazily, so a cube that is open in a notebook would otherwise show one model's
    numbers under another's name after the next collect.
    """
    wanted = dict.fromkeys(labels)
    return [label for label in dict.fromkeys([*previous, *wanted]) if label in wanted]


def column(values: Sequence[Any]) -> NDArray[Any]:
    """A coordinate's values. None becomes NaN, or "" among text. zarr stores objects with no fixed width."""
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values], dtype=object)
    return np.array([np.nan if value is None else value for value in values])


def _with_provenance(cube: xr.Dataset, rows: Sequence[Mapping[str, Any]]) -> xr.Dataset:
    """Rows from different releases need not have the same fields."""
    rows = [{"encoder_name": label, "weights": "", **row} for label, row in zip(cube.encoder.values, rows, strict=True)]
    facts = {key: ("encoder", column([row.get(key) for row in rows])) for key in sorted(set().union(*rows))}
    return cube.assign_coords(facts).reset_coords([name for name in _AS_VARIABLES if name in facts])


def encoder_cube(
    variables: Mapping[str, Any], coords: Mapping[str, Any], results: Mapping[str, Result], settings: Mapping[str, Any]
) -> xr.Dataset:
    """A cube with a row for each result, and its provenance."""
    attrs = {"format_version": FORMAT_VERSION, "protocol": settings}
    cube = xr.Dataset(variables, {"encoder": column(list(results)), **coords}, attrs)
    return _with_provenance(cube, [result.provenance for result in results.values()])


def provenance_by_encoder(cube: xr.Dataset) -> dict[str, dict[str, Any]]:
    names = [name for name in (*cube.coords, *_AS_VARIABLES) if name in cube and cube[name].dims == ("encoder",)]
    return cube[names].to_dataframe().to_dict("index")


def write_cube(cube: xr.Dataset, path: Path) -> None:
    """Chunks have a fixed size along the dimensions that grow, for the same reason as `stable_order`."""
    encoding = {}
    for name, variable in cube.variables.items():
        fixed = {
            "encoder": 8 if {"sample", "pair", "color", "layer", "condition"} & {*variable.dims} else 1024,
            "layer": 256,
            "variant": 64,
            "model": 16,
            "question": 4096,
        }
        encoding[name] = {"chunks": tuple(fixed.get(str(dim), size) for dim, size in variable.sizes.items())}
    with replacing_folder(path) as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Consolidated metadata")
        cube.to_zarr(folder, mode="w", zarr_format=3, consolidated=True, encoding=encoding)


def relabel_rows(path: Path, row: str, labels: Mapping[str, str | None]) -> None:
    """Rename rows of a stored cube, or drop them for None. Collecting would bring back a row that stayed in it."""
    if (cube := previous_cube(path)) is None:
        return
    new = [labels.get(label, label) for label in cube[row].values]
    kept = [label is not None and label not in new[:place] for place, label in enumerate(new)]
    if any(kept):
        cube = cube.isel({row: kept}).drop_encoding()
        write_cube(cube.assign_coords({row: column(list(compress(new, kept)))}), path)
    else:
        remove(path)
