"""Turns IoUs that a user has selected or averaged back into a threshold cube that can be ranked."""

from typing import Any

import numpy as np
import xarray as xr

from encoder_probe.errors import ProbeError
from encoder_probe.experiments.thresholds import CELL, SCHEMA
from encoder_probe.experiments.thresholds.cube import (
    cell_coordinates,
    cell_dims,
    restored,
    stimulus_variables,
    with_means,
)
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.schema import Schema

FACTS = ("paradigm", "architecture", "training_data", "parameters", "solver", "precision", "published_miou")
_ROW_VARIABLES = ("encoder", "solver_error", "input_size", "group", "control", "series", "weights", "step", "epoch")
_NEEDED_FOR_RANKING = {"iou", "chance", "ceiling", *CELL, *_ROW_VARIABLES, *FACTS}
_IOU_SCHEMA = Schema("thresholds", **{"iou": SCHEMA.stage_variables["iou"], **SCHEMA.stage_variables})


def _is_as_measured(cube: xr.Dataset) -> bool:
    """Tell whether the cube still has its rows and its samples, so that nothing has been averaged."""
    has_rows = "encoder" in cube.coords or set(cube.iou.dims) <= {"encoder", *CELL}
    has_samples = {"distance", "inside"} <= set(cube.variables)
    if not (has_rows and has_samples):
        return False
    has_averaged_flags = (cube.inside.fillna(0) % 1).any()
    return not has_averaged_flags


def _with_one_iou_per_cell(cube: xr.Dataset) -> xr.Dataset:
    """Drop a single variant or layer. If the rows lie along a dimension of another name, call it `encoder`."""
    for dim in {"variant", "layer"} & set(cube.iou.dims):
        if cube.sizes[dim] > 1:
            raise ProbeError(f"Select one {dim}, or average over them: cube.sel({dim}=…) or cube.mean({dim!r}).")
        cube = cube.squeeze(dim)
    if not {"hue", "reference"} & set(cube.iou.dims):
        raise ProbeError("This needs the IoU of each hue or reference, for the intervals. Do not average over those.")
    row_dims = set(cube.iou.dims) - set(CELL)
    if "encoder" not in cube.coords and len(row_dims) == 1:
        return cube.rename({row_dims.pop(): "encoder"})
    return cube


def _protocol_settings(cube: xr.Dataset) -> dict[str, Any]:
    """Give the cube's protocol, with the lightness and the seed of its variant if it comes from robustness."""
    settings = dict(cube.attrs.get("protocol", {}))
    for key in ("lightness", "seed"):
        if key in cube.coords and cube[key].notnull():
            settings[key] = cube[key].item()
    return settings


def _blank_variables(cube: xr.Dataset) -> dict[str, xr.DataArray]:
    """Make a placeholder for each variable that a ranking reads, besides the IoU."""
    unknown = xr.full_like(cube.iou.isel(encoder=0, drop=True), np.nan)
    blanks = {"chance": unknown, "ceiling": unknown, "reference_in_gamut": unknown.notnull()}
    for name in FACTS:
        blank = "unknown" if name == "paradigm" else np.nan
        blanks[name] = xr.full_like(cube.encoder, blank, object)
    return blanks


def _rebuilt_stimuli(protocol: Protocol, cube: xr.Dataset) -> dict[str, xr.DataArray]:
    """Build the stimulus variables of the cube's cells again. There are none if the protocol lacks one of the cells."""
    values = stimulus_variables(build_stimuli(protocol)) | cell_coordinates(protocol)
    stimuli = SCHEMA.cube(values, {}, {}).drop_dims("encoder")
    cells = {dim: cube[dim] for dim in cell_dims(cube)}
    if not all(np.isin(labels, stimuli[dim]).all() for dim, labels in cells.items()):
        return {}
    return {str(name): variable for name, variable in stimuli.sel(cells).items()}


def as_threshold_cube(source: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Make a cube to rank from a threshold cube, one variant of a robustness cube, or averaged IoUs."""
    cube = source.to_dataset(name="iou") if isinstance(source, xr.DataArray) else source
    if not isinstance(cube, xr.Dataset) or "iou" not in cube or _is_as_measured(cube):
        return restored(cube)
    cube = _with_one_iou_per_cell(cube)
    settings = _protocol_settings(cube)
    cube = _IOU_SCHEMA.restore(cube.drop_vars(set(cube.variables) - _NEEDED_FOR_RANKING))
    fallbacks = _blank_variables(cube)
    if "seed" in settings:
        fallbacks |= _rebuilt_stimuli(Protocol.parse(settings), cube)
    missing = {name: variable for name, variable in fallbacks.items() if name not in cube.variables}
    return with_means(cube.assign(missing))
