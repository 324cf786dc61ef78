"""Writes back the results that a cube has and the study's parts have lost."""

from typing import Any

import numpy as np
import xarray as xr

from encoder_probe.experiments import part
from encoder_probe.store.cubes import previous_cube, provenance_by_encoder
from encoder_probe.store.records import Record
from encoder_probe.store.result import RESULT, Result
from encoder_probe.store.study import Study


def _as_result(row: xr.Dataset, provenance: dict[str, Any]) -> Result:
    """Its arrays have the names and shapes of the cube's variables, which `build_cube` must accept."""
    values = {str(name): each.isel(encoder=0).values for name, each in row.items() if "encoder" in each.dims}
    return Result(
        {name: each.astype(str) if each.dtype == object else each for name, each in values.items()}, provenance
    )


def _gives_again(stored: xr.DataArray, rebuilt: xr.Dataset) -> bool:
    """Compare all but the fill values, which a missing chunk reads as. Intervals change between releases."""
    name = str(stored.name)
    if stored.dtype.kind not in "fiu" or name.endswith(("_low", "_high")) or "encoder" not in stored.dims:
        return True
    if name not in rebuilt:
        return True
    # A later release may have more pairs or data sets.
    values = rebuilt[name].isel({dim: slice(size) for dim, size in stored.sizes.items()}).values
    known = (stored.notnull() & (stored != 0)).values
    return values.shape == known.shape and np.allclose(values[known], stored.values[known], rtol=1e-3, atol=1e-4)


def _is_whole(study: Study, row: xr.Dataset, result: Result) -> bool:
    """Tell whether `result` gives the row's own scores again."""
    try:
        with np.errstate(all="ignore"):
            rebuilt = part(study.stage, "cube").build_cube(study, {row.encoder.item(): result})
    except (ValueError, LookupError, ArithmeticError):  # from a piece that is missing
        return False
    return all(_gives_again(each, rebuilt) for each in row.values())


def restore_results(study: Study) -> list[str]:
    """Restore those that are whole in the cube. Returns all its labels."""
    cube = previous_cube(study.cube)
    if cube is None or study.defaults | cube.attrs["protocol"] != study.settings():
        return []
    for label, provenance in provenance_by_encoder(cube).items():
        if Result.read(study.file(label, RESULT)) is None:
            row = cube.sel(encoder=[label])
            if not _is_whole(study, row, result := _as_result(row, provenance)):
                continue
            result.save(study.file(label, RESULT))
        if not Record(study, label).state:
            Record(study, label).update(state="ended")
    return list(cube.encoder.values)
