"""Brings what a user has selected or averaged into the shape of a threshold cube, as far as a ranking needs it."""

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
_OF_ROWS = ("encoder", "solver_error", "input_size", "group", "control", "series", "weights", "step", "epoch", *FACTS)
_KEPT = {"iou", "chance", "ceiling", *CELL, *_OF_ROWS}
_SCORES = Schema("thresholds", **{"iou": SCHEMA.own["iou"], **SCHEMA.own})


def _is_as_measured(cube: xr.Dataset) -> bool:
    """Tell whether it has its samples and its rows, which an average would have blurred."""
    has_rows = "encoder" in cube.coords or set(cube.iou.dims) <= {"encoder", *CELL}
    return has_rows and {"distance", "inside"} <= set(cube.variables) and not (cube.inside.fillna(0) % 1).any()


def _with_one_score_a_cell(cube: xr.Dataset) -> xr.Dataset:
    for dim in {"variant", "layer"} & set(cube.iou.dims):
        if cube.sizes[dim] > 1:
            raise ProbeError(f"Select one {dim}, or average over them: cube.sel({dim}=…) or cube.mean({dim!r}).")
        cube = cube.squeeze(dim)
    if not {"hue", "reference"} & set(cube.iou.dims):
        raise ProbeError("This needs the IoU of each hue or reference, for the intervals. Do not average over those.")
    others = set(cube.iou.dims) - {*CELL}
    return cube.rename({others.pop(): "encoder"}) if "encoder" not in cube.coords and len(others) == 1 else cube


def _stimuli(protocol: Protocol, cube: xr.Dataset) -> dict[str, xr.DataArray]:
    """Work the stimuli out again, unless the cube's cells are none of the protocol's."""
    values = stimulus_variables(build_stimuli(protocol)) | cell_coordinates(protocol)
    stimuli = SCHEMA.cube(values, {}, {}).drop_dims("encoder")
    if not all(np.isin(cube[dim], stimuli[dim]).all() for dim in cell_dims(cube)):
        return {}
    return {str(name): each for name, each in stimuli.sel({dim: cube[dim] for dim in cell_dims(cube)}).items()}


def as_scores(given: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Take a threshold cube, one variant of a robustness cube, or IoUs that the user has averaged."""
    cube = given.to_dataset(name="iou") if isinstance(given, xr.DataArray) else given
    if not isinstance(cube, xr.Dataset) or "iou" not in cube or _is_as_measured(cube):
        return restored(cube)
    cube = _with_one_score_a_cell(cube)
    varied = {key: cube[key].item() for key in ("lightness", "seed") if key in cube.coords and cube[key].notnull()}
    protocol = cube.attrs.get("protocol", {}) | varied
    cube = _SCORES.restore(cube.drop_vars(set(cube.variables) - _KEPT))
    unknown = xr.full_like(cube.iou.isel(encoder=0, drop=True), np.nan)
    blanks = {"chance": unknown, "ceiling": unknown, "reference_in_gamut": unknown.notnull()}
    blanks |= {name: xr.full_like(cube.encoder, "unknown" if name == "paradigm" else np.nan, object) for name in FACTS}
    blanks |= _stimuli(Protocol.parse(protocol), cube) if "seed" in protocol else {}
    return with_means(cube.assign({name: each for name, each in blanks.items() if name not in cube.variables}))
