"""A stage's variables, with their dimensions, units and descriptions."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from encoder_probe.errors import ProbeError
from encoder_probe.store import upgrade
from encoder_probe.store.upgrade import FORMAT_VERSION

if TYPE_CHECKING:
    import xarray as xr

_SAME_CHANCE = 0.02  # by how much the chance levels of rows may differ
_CHUNK_VALUES = 100_000  # about how many values a chunk holds
_ROWS_IN_A_CHUNK = (8, 1024)  # least and most


@dataclass(frozen=True)
class Variable:
    """One variable of a cube. One that is named after its only dimension holds that dimension's labels.

    Examples
    --------
    >>> from encoder_probe.extend import Variable
    >>> Variable(("encoder", "level"), "distance from black").units
    '1'
    """

    dims: tuple[str, ...]
    long_name: str = ""
    units: str = "1"
    _: KW_ONLY
    is_flag: bool = False  # a bool, until a `concat` fills it up with NaN
    is_coordinate: bool = False
    blank: object = None  # what stands for a coordinate that a selection has dropped
    chunk: int | None = None  # for a dimension that grows as a study does


def coordinate(dim: str, long_name: str, units: str = "1", **more: Any) -> Variable:
    """Describe labels along a dimension."""
    return Variable((dim,), long_name, units, is_coordinate=True, **more)


def with_interval_ends(name: str, variable: Variable) -> dict[str, Variable]:
    """Describe an estimate, and the ends of its interval as NAME_low and NAME_high."""
    variables = {name: variable}
    for suffix, end in (("low", "lower"), ("high", "upper")):
        long_name = f"{variable.long_name}: {end} end of the 95% interval"
        variables[f"{name}_{suffix}"] = replace(variable, long_name=long_name)
    return variables


_ROW = ("encoder",)
PROVENANCE = {
    "encoder": coordinate("encoder", "label of the row"),
    "paradigm": coordinate("encoder", "training paradigm", blank="unknown"),
    "architecture": coordinate("encoder", "kind of architecture", blank="unknown"),
    "training_data": coordinate("encoder", "training data", blank="unknown"),
    "parameters": coordinate("encoder", "parameters that affect the embedding", blank=np.nan),
    "published_miou": coordinate("encoder", "published mean IoU, from another protocol", blank=np.nan),
    "activation": coordinate("encoder", "activation modules in use"),
    "readout": coordinate("encoder", "how the embedding is read out"),
    "metric": coordinate("encoder", "distance between embeddings", blank=""),
    "input_size": coordinate("encoder", "side of the input image", "pixel"),
    "input_size_setting": coordinate("encoder", "side of the input image, as it was asked for", "pixel"),
    "revision": coordinate("encoder", "revision of the weights"),
    "weights_sha256": coordinate("encoder", "hash of the weights and the preprocessing"),
    "solver": coordinate("encoder", "solver that ran", blank=""),
    "precision": coordinate("encoder", "arithmetic that ran", blank=""),
    "precision_guard": coordinate("encoder", "outcome of the checks of half precision"),
    "device": coordinate("encoder", "device that it ran on"),
    "versions": coordinate("encoder", "versions of the libraries"),
    # These are not coordinates, so that `cube[names]` brings the same ones in every release.
    "encoder_name": Variable(_ROW, "name of the encoder"),
    "weights": Variable(_ROW, "weights, if not the pretrained ones"),
    "weights_set": Variable(_ROW, "set of weights used from the checkpoint"),
    "fingerprint": Variable(_ROW, "embeddings of a few fixed images, folded"),
    "source_sha256": Variable(_ROW, "hash of the source of the user's own module"),
    "raised_scales": Variable(_ROW, "scales of an untrained model that were started at 1"),
    "series": Variable(_ROW, "training run of the checkpoint"),
    "group": Variable(_ROW, "condition that the row is a run of"),
    "control": Variable(_ROW, "label of the row that it is compared with"),
    "step": Variable(_ROW, "training step of the checkpoint"),
    "epoch": Variable(_ROW, "training epoch of the checkpoint"),
    "precision_setting": Variable(_ROW, "arithmetic that was asked for"),
    "precision_error": Variable(_ROW, "largest relative error of the chords in a cell"),
    "solver_error": Variable(_ROW, "estimated error of the mean IoU"),
    "solver_error_limit": Variable(_ROW, "95% upper limit of the error of the mean IoU"),
    "flagged_cells": Variable(_ROW, "cells that failed their check"),
}


def column(values: Sequence[Any]) -> NDArray[Any]:
    """Make a coordinate's values. None becomes NaN, or "" among text.

    Text is an array of objects, which zarr stores with no fixed width.
    """
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values], dtype=object)
    return np.array([np.nan if value is None else value for value in values])


def stacked(rows: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack the rows' arrays. One that is shorter than another is filled up with NaN, or "" among text."""
    rows = [row.astype(object) if row.dtype.kind == "U" else row for row in rows]
    if len({row.shape for row in rows}) == 1:
        return np.stack(rows)
    shape = (len(rows), *np.max([row.shape for row in rows], axis=0))
    filled = np.full(shape, "", dtype=object) if rows[0].dtype == object else np.full(shape, np.nan)
    for place, row in enumerate(rows):
        corner = tuple(slice(size) for size in row.shape)
        filled[place][corner] = row
    return filled


def with_plain_text(cube: "xr.Dataset") -> "xr.Dataset":
    """Replace numpy's string type, which zarr gives and which pandas and matplotlib take badly."""
    texts = {name: variable.astype(object) for name, variable in cube.variables.items() if variable.dtype.kind == "T"}
    return cube.assign(texts)


def _first_known(variable: "xr.Variable", dim: str) -> "xr.Variable":
    """Remove a dimension that a `concat` added to a shared variable, by taking the first value that is not NaN."""
    import pandas as pd

    values, *copies = variable.transpose(dim, ...).values
    if np.any(pd.isna(values)):
        for copy in copies:
            values = np.where(pd.isna(values), copy, values)
    other_dims = [other for other in variable.dims if other != dim]
    return type(variable)(other_dims, values)


def _numbered(names: Iterable[str]) -> list[str]:
    """Make names unique: a second "a" becomes "a (2)"."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} ({seen[name]})" if seen[name] > 1 else name)
    return numbered


class Schema:
    """A stage's variables, each as a `Variable` or just as its dimensions. The first is the main one.

    A cube of encoders also has their provenance, along `encoder`.

    Examples
    --------
    >>> from encoder_probe.extend import Schema
    >>> Schema(length=("encoder", "level")).variables["length"].dims
    ('encoder', 'level')
    """

    def __init__(self, stage: str = "", /, **variables: Variable | tuple[str, ...]) -> None:
        self.stage = stage  # for messages
        self.stage_variables: dict[str, Variable] = {}  # the stage's variables, without the provenance
        for name, variable in variables.items():
            self.stage_variables[name] = variable if isinstance(variable, Variable) else Variable(variable)
        self.main = next(iter(self.stage_variables))
        self.row = "model" if "model" in self.stage_variables else "encoder"
        provenance = PROVENANCE if self.row == "encoder" else {}
        self.variables = provenance | self.stage_variables
        self._dims = {self.row}
        for variable in self.stage_variables.values():
            self._dims.update(variable.dims)

    def _dims_of(self, name: str, *, has_references: bool) -> tuple[str, ...]:
        """Give a variable's dimensions. Where a stage lists both, named references replace chroma and hue."""
        if name in self._dims:
            return (name,)
        if name not in self.variables:
            return (self.row,)
        dims = self.variables[name].dims
        if "reference" not in dims:
            return tuple(dims)
        unused = ("chroma", "hue") if has_references else ("reference",)
        return tuple(dim for dim in dims if dim not in unused)

    def cube(self, values: Mapping[str, Any], rows: Mapping[str, Mapping[str, Any]], protocol: Any) -> "xr.Dataset":
        """Build a cube from its variables' values, and from each row's facts, which need not have the same keys."""
        import xarray as xr

        arrays = {self.row: column(list(rows))}
        for name in sorted(set().union(*rows.values())):
            arrays[name] = column([facts.get(name) for facts in rows.values()])
        arrays.update(values)
        has_references = "reference" in values
        variables = {}
        for name, array in arrays.items():
            variables[name] = (self._dims_of(name, has_references=has_references), array)
        cube = xr.Dataset(variables, attrs={"format_version": FORMAT_VERSION, "protocol": protocol})
        # Whatever the schema does not list is a fact about the rows, and becomes a coordinate.
        coordinates = [name for name in arrays if name not in self.variables or self.variables[name].is_coordinate]
        return cube.set_coords(coordinates)

    def _chunks(self, variable: "xr.Variable") -> tuple[int, ...]:
        """Fix the size along each dimension that grows, so that a cube that is open elsewhere stays right."""
        fixed = {name: about.chunk for name, about in self.stage_variables.items() if about.chunk}
        sizes = {dim: fixed.get(str(dim), size) for dim, size in variable.sizes.items() if dim != self.row}
        values_in_a_row = max(math.prod(sizes.values()), 1)
        sizes[self.row] = int(np.clip(_CHUNK_VALUES // values_in_a_row, *_ROWS_IN_A_CHUNK))
        return tuple(sizes[dim] for dim in variable.dims)

    def described(self, cube: "xr.Dataset") -> "xr.Dataset":
        """Give every variable its `long_name`, its units and its chunks."""
        cube = cube.copy()
        for name, variable in cube.variables.items():
            about = self.variables.get(str(name), Variable(()))
            variable.attrs = {"long_name": about.long_name or str(name).replace("_", " "), "units": about.units}
            variable.encoding = {"chunks": self._chunks(variable)}
        return cube

    def _as_rows(self, cube: "xr.Dataset", dim: str) -> "xr.Dataset":
        """Turn a dimension of the user's own, such as `run`, into further rows."""
        import xarray as xr

        parts = []
        for place, value in enumerate(cube[dim].values):
            part = self.restore(cube.isel({dim: place}, drop=True))
            has_values = [bool(row.notnull().any()) for row in part[self.main]]
            part = part.isel({self.row: has_values})
            labels = [f"{label} ({dim} {value})" for label in part[self.row].values]
            parts.append(part.assign_coords({self.row: labels}))
        return xr.concat(parts, self.row, data_vars="all", coords="all", join="outer", compat="equals")

    def _check_same_chance(self, cube: "xr.Dataset") -> None:
        if "chance" not in cube or self.row not in cube.chance.dims:
            return
        by_row = cube.chance.mean(set(cube.chance.dims) - {self.row})
        if np.ptp(by_row.values) > _SAME_CHANCE:
            raise ProbeError("The rows of this cube have different chance levels, so they cannot be compared.")

    def _reshaped(self, cube: "xr.Dataset") -> "dict[str, xr.Variable]":
        """Give each variable the dimensions that the schema lists, in that order, and make flags bool again."""
        has_references = bool("reference" in cube.coords or cube.attrs.get("protocol", {}).get("references"))
        variables = {}
        for key, variable in cube.variables.items():
            name = str(key)
            wanted = self._dims_of(name, has_references=has_references)
            for dim in set(variable.dims) - set(wanted):
                variable = _first_known(variable.to_base_variable(), str(dim))
            if variable.dims != wanted:
                sizes = {dim: cube.sizes.get(dim, 1) for dim in wanted}
                variable = variable.set_dims(sizes).transpose(*wanted).copy()
            if name in self.stage_variables and self.stage_variables[name].is_flag and variable.dtype != bool:
                variable = variable.fillna(0).astype(bool)
            variables[name] = variable
        return variables

    def _row_labels(self, variables: "Mapping[str, xr.Variable]") -> list[str]:
        """Give the rows unique labels. If `drop=True` has dropped theirs, the encoders' names stand in."""
        for name in (self.row, "encoder_name"):
            if name in variables:
                return _numbered(map(str, variables[name].values))
        return [self.row]

    def _blanks(self, cube: "xr.Dataset", variables: "Mapping[str, xr.Variable]") -> "dict[str, xr.Variable]":
        """Make stand-ins for the coordinates that `drop=True` has dropped together with their dimension."""
        import xarray as xr

        dims = {str(dim) for variable in variables.values() for dim in variable.dims}
        dropped_dims = dims - set(cube.coords)
        blanks = {}
        for name, about in self.variables.items():
            if about.blank is not None and name not in variables and about.dims[0] in dropped_dims:
                size = cube.sizes.get(about.dims[0], 1)
                blanks[name] = xr.Variable(about.dims, column([about.blank] * size))
        return blanks

    def restore(self, cube: "xr.Dataset") -> "xr.Dataset":
        """Give a cube its stored shape back after a user's `sel`, `isel` or `concat`, for the figures and tables."""
        import xarray as xr

        if not isinstance(cube, xr.Dataset) or self.main not in cube:
            raise ProbeError(f"This needs a cube of stage={self.stage}, as an xarray.Dataset with all its variables.")
        if 0 in cube.sizes.values():
            raise ProbeError("This selection of the cube is empty.")
        users_dims = [str(dim) for dim in cube[self.main].dims if dim not in self._dims]
        if users_dims:
            return self.restore(self._as_rows(cube, users_dims[0]))
        cube = with_plain_text(cube.compute())
        self._check_same_chance(cube)

        variables = self._reshaped(cube)
        variables[self.row] = xr.Variable(self.row, column(self._row_labels(variables)))
        coords = {name: variable for name, variable in variables.items() if name in cube.coords or name in self._dims}
        data = {name: variable for name, variable in variables.items() if name not in coords}
        return upgrade.cube(xr.Dataset(data, coords | self._blanks(cube, variables), cube.attrs))
