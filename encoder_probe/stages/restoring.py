"""Writes back the results that a cube has and the study's parts have lost."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import xarray as xr

from encoder_probe.store.cubes import previous_cube, provenance_by_encoder
from encoder_probe.store.records import Record
from encoder_probe.store.results import Provenance, Result
from encoder_probe.store.study import Store

Build = Callable[[Store, Mapping[str, Result]], xr.Dataset]


def _as_result(row: xr.Dataset, provenance: Provenance, more_names: Iterable[str]) -> Result:
    """Take the row's variables along `encoder`, and those of `more_names`, as a result's arrays."""
    names = [str(name) for name, variable in row.items() if "encoder" in variable.dims]
    names += [name for name in more_names if name in row]
    arrays = {}
    for name in names:
        values = row[name].isel(encoder=0, missing_dims="ignore").values
        arrays[name] = values.astype(str) if values.dtype == object else values
    return Result(arrays, provenance)


def _gives_again(stored: xr.DataArray, rebuilt: xr.Dataset) -> bool:
    """Compare all but the fill values, which a missing chunk reads as, and the intervals, whose method may change."""
    name = str(stored.name)
    is_score = stored.dtype.kind in "fiu" and "encoder" in stored.dims and not name.endswith(("_low", "_high"))
    if not is_score or name not in rebuilt:
        return True
    # The new cube may have more pairs or data sets.
    values = rebuilt[name].isel({dim: slice(size) for dim, size in stored.sizes.items()}).values
    known = (stored.notnull() & (stored != 0)).values
    return values.shape == known.shape and np.allclose(values[known], stored.values[known], rtol=1e-3, atol=1e-4)


def _is_whole(store: Store, build: Build, row: xr.Dataset, result: Result) -> bool:
    """Tell whether `result` gives the row's own scores again."""
    try:
        with np.errstate(all="ignore"):
            rebuilt = build(store, {row.encoder.item(): result})
    except (ValueError, LookupError, ArithmeticError):  # from a piece that is missing
        return False
    return all(_gives_again(variable, rebuilt) for variable in row.values())


def restore_results(store: Store, build: Build, more_names: Iterable[str]) -> list[str]:
    """Restore the results that are whole in the cube, and return all its labels."""
    cube = previous_cube(store.cube)
    if cube is None or store.completed(cube.attrs["protocol"]) != store.settings():
        return []
    rows = provenance_by_encoder(cube)
    controls = {provenance.more.get("control") for provenance in rows.values()}
    controls_first = sorted(rows, key=lambda label: label not in controls)  # a row's scores may need its control's
    for label in controls_first:
        provenance = rows[label]
        if Result.read(store, label) is None:
            row = cube.sel(encoder=[label])
            result = _as_result(row, provenance, more_names)
            if not _is_whole(store, build, row, result):
                continue
            result.save(store, label)
        if not Record(store, label).read().state:
            Record(store, label).update(state="ended")
    return list(cube.encoder.values)
