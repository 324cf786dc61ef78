"""Stacks the rows' arrays into a cube, for an experiment that has no `cube` function of its own."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from encoder_probe.store.results import Result, facts_of
from encoder_probe.store.schema import Schema, stacked

if TYPE_CHECKING:
    import xarray as xr


def stack_results(
    schema: Schema, results: Mapping[str, Result], shared: Mapping[str, Any], *, skips_absent: bool, pads: bool
) -> "xr.Dataset":
    """Build the cube whose variables are the results' arrays of the same names.

    `skips_absent` leaves out a variable that no row has, since some settings do not measure it.
    `pads` fills in a variable that some rows lack, since they may be older than it. Otherwise both raise KeyError.
    """
    values = {}
    for name, variable in schema.stage_variables.items():
        if skips_absent and not any(name in result.arrays for result in results.values()):
            continue
        arrays = []
        for result in results.values():
            if pads and name not in result.arrays:
                arrays.append(np.empty((0,) * (len(variable.dims) - 1)))
            else:
                arrays.append(np.asarray(result.arrays[name]))
        if "encoder" in variable.dims:
            values[name] = np.moveaxis(stacked(arrays), 0, variable.dims.index("encoder"))
        else:
            values[name] = stacked(arrays[:1])[0]
    return schema.cube(values, facts_of(results), shared)
