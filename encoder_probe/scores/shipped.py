"""The card's scores that ship with the package. They join a cube only if it was measured on the very same stimuli."""

import json
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.hashing import sha256
from encoder_probe.model_spec import SHIPPED_MARK
from encoder_probe.store.schema import column

FILE = resources.files("encoder_probe.conf") / "shipped.npz"


@dataclass(frozen=True)
class Shipped:
    """The shipped rows of one stage."""

    identity: str  # of the cube that they were measured for
    kinds: dict[str, str]  # by label
    variables: dict[str, NDArray[Any]]  # those that the stage's scores read, with `encoder` first


def _rounded(label: object) -> object:
    return f"{label:.4g}" if isinstance(label, float) else label


def identity(cube: xr.Dataset, variables: list[str]) -> str:
    """Hash the protocol, the stimuli, and the labels along these variables, which any selection would change."""
    dims = {str(dim) for name in variables for dim in cube[name].dims} - {"encoder"}
    labels = {}
    for dim in sorted(dims):
        labels[dim] = [_rounded(label) for label in cube[dim].values.tolist()]
    described = [cube.attrs.get("protocol"), cube.attrs.get("stimuli_sha256"), labels]
    return sha256(json.dumps(described, sort_keys=True))


@cache
def _stages() -> dict[str, Shipped]:
    stages = {}
    with FILE.open("rb") as file, np.load(file) as saved:
        notes = json.loads(str(saved["notes"]))
        for stage, about in notes["stages"].items():
            variables = {name: saved[f"{stage}.{name}"] for name in about["variables"]}
            stages[stage] = Shipped(about["identity"], about["kinds"], variables)
    return stages


def _shipped_for(cube: xr.Dataset) -> Shipped | None:
    shipped = _stages().get(cube.attrs.get("stage", ""))
    if shipped is None or not shipped.variables.keys() <= set(cube.data_vars):
        return None
    return shipped if identity(cube, list(shipped.variables)) == shipped.identity else None


def shipped_kinds(cube: xr.Dataset) -> dict[str, str]:
    """List the rows that `with_shipped` adds, each as a model or a baseline."""
    shipped = _shipped_for(cube)
    if shipped is None:
        return {}
    return {label + SHIPPED_MARK: kind for label, kind in shipped.kinds.items()}


def with_shipped(cube: xr.Dataset) -> xr.Dataset:
    """Add the shipped rows after the cube's own, if there are any for it. Only what the scores read is kept."""
    shipped = _shipped_for(cube)
    if shipped is None:
        return cube
    joined = {
        name: (cube[name].dims, np.concatenate([cube[name].values, values]))
        for name, values in shipped.variables.items()
    }
    labels = column([*cube.encoder.values, *shipped_kinds(cube)])
    return cube.drop_dims("encoder").assign_coords(encoder=labels).assign(joined)
