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

_SAME_CHANCE = 0.02
_CHUNK_VALUES = 100_000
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
    ends = {f"{name}_low": "lower", f"{name}_high": "upper"}
    found = {key: f"{variable.long_name}: {end} end of the 95% interval" for key, end in ends.items()}
    return {name: variable} | {key: replace(variable, long_name=about) for key, about in found.items()}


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
    # These are no coordinates, so that `cube[names]` brings the same ones in every release.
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
    """Make a coordinate's values. None becomes NaN, or "" among text. zarr stores objects with no fixed width."""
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
        filled[place][tuple(slice(size) for size in row.shape)] = row
    return filled


def with_plain_text(cube: "xr.Dataset") -> "xr.Dataset":
    """Replace numpy's string type, which zarr gives and which pandas and matplotlib take badly."""
    return cube.assign({name: each.astype(object) for name, each in cube.variables.items() if each.dtype.kind == "T"})


def _first_known(variable: "xr.Variable", dim: str) -> "xr.Variable":
    """Undo a `concat`, which gives every entry a copy of what all of them share, with NaN where one had none."""
    import pandas as pd

    first, *others = variable.transpose(dim, ...).values
    for other in others if np.any(pd.isna(first)) else ():
        first = np.where(pd.isna(first), other, first)
    return type(variable)([each for each in variable.dims if each != dim], first)


def _numbered(names: Iterable[str]) -> list[str]:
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
        self.own = {name: each if isinstance(each, Variable) else Variable(each) for name, each in variables.items()}
        self.main = next(iter(self.own))
        self.row = "model" if "model" in self.own else "encoder"
        self.variables = (PROVENANCE if self.row == "encoder" else {}) | self.own
        self._dims = {self.row, *(dim for each in self.own.values() for dim in each.dims)}

    def _dims_of(self, name: str, *, has_references: bool) -> tuple[str, ...]:
        """Give a variable's dimensions. Where a stage lists both, named references replace chroma and hue."""
        if name in self._dims:
            return (name,)
        dims = self.variables[name].dims if name in self.variables else (self.row,)
        absent = ("chroma", "hue") if has_references else ("reference",)
        return tuple(dim for dim in dims if dim not in absent or "reference" not in dims)

    def cube(self, values: Mapping[str, Any], rows: Mapping[str, Mapping[str, Any]], protocol: Any) -> "xr.Dataset":
        """Build a cube from its variables' values, and from each row's facts, which need not have the same keys."""
        import xarray as xr

        names = sorted(set().union(*rows.values()))
        facts = {name: column([row.get(name) for row in rows.values()]) for name in names}
        variables = {self.row: column(list(rows)), **facts, **values}
        cube = xr.Dataset(
            {
                name: (self._dims_of(name, has_references="reference" in values), each)
                for name, each in variables.items()
            },
            attrs={"format_version": FORMAT_VERSION, "protocol": protocol},
        )
        unlisted = Variable((self.row,), is_coordinate=True)
        return cube.set_coords([name for name in variables if self.variables.get(name, unlisted).is_coordinate])

    def _chunks(self, variable: "xr.Variable") -> tuple[int, ...]:
        """Fix the size along each dimension that grows, so that a cube that is open elsewhere stays right."""
        fixed = {name: each.chunk for name, each in self.own.items() if each.chunk}
        sizes = {dim: fixed.get(str(dim), size) for dim, size in variable.sizes.items() if dim != self.row}
        sizes[self.row] = int(np.clip(_CHUNK_VALUES // max(math.prod(sizes.values()), 1), *_ROWS_IN_A_CHUNK))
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
            part = part.isel({self.row: [bool(row.notnull().any()) for row in part[self.main]]})
            parts.append(part.assign_coords({self.row: [f"{x} ({dim} {value})" for x in part[self.row].values]}))
        return xr.concat(parts, self.row, data_vars="all", coords="all", join="outer", compat="equals")

    def _reshaped(self, cube: "xr.Dataset") -> "dict[str, xr.Variable]":
        has_references = bool("reference" in cube.coords or cube.attrs.get("protocol", {}).get("references"))
        found = {}
        for key, variable in cube.variables.items():
            name = str(key)
            wanted = self._dims_of(name, has_references=has_references)
            for dim in set(variable.dims) - set(wanted):
                variable = _first_known(variable.to_base_variable(), str(dim))
            if variable.dims != wanted:
                variable = variable.set_dims({dim: cube.sizes.get(dim, 1) for dim in wanted}).transpose(*wanted).copy()
            if name in self.own and self.own[name].is_flag and variable.dtype != bool:
                variable = variable.fillna(0).astype(bool)
            found[name] = variable
        return found

    def restore(self, cube: "xr.Dataset") -> "xr.Dataset":
        """Give a cube its stored shape back after a user's `sel`, `isel` or `concat`, for the figures and tables."""
        import xarray as xr

        if not isinstance(cube, xr.Dataset) or self.main not in cube:
            raise ProbeError(f"This needs a cube of stage={self.stage}, as an xarray.Dataset with all its variables.")
        if 0 in cube.sizes.values():
            raise ProbeError("This selection of the cube is empty.")
        if own := [str(dim) for dim in cube[self.main].dims if dim not in self._dims]:
            return self.restore(self._as_rows(cube, own[0]))
        cube = with_plain_text(cube.compute())
        chance = cube.get("chance", xr.DataArray(0))
        if self.row in chance.dims and np.ptp(chance.mean(set(chance.dims) - {self.row}).values) > _SAME_CHANCE:
            raise ProbeError("The rows of this cube have different chance levels, so they cannot be compared.")
        variables = self._reshaped(cube)
        names = variables.get(self.row, variables.get("encoder_name", xr.Variable(self.row, [self.row])))
        variables[self.row] = xr.Variable(self.row, column(_numbered(map(str, names.values))))
        dropped = {str(dim) for each in variables.values() for dim in each.dims} - {*cube.coords}
        blanks = {}
        for name, each in self.variables.items():
            if each.blank is not None and name not in variables and each.dims[0] in dropped:
                blanks[name] = xr.Variable(each.dims, column([each.blank] * cube.sizes.get(each.dims[0], 1)))
        coords = {name: variables.pop(name) for name in list(variables) if name in cube.coords or name in self._dims}
        return upgrade.cube(xr.Dataset(variables, coords | blanks, cube.attrs))
