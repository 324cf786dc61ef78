"""Trained encoders against their untrained controls."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.model_spec import ModelSpec, size_mark
from encoder_probe.store.cubes import provenance_by_encoder
from encoder_probe.store.results import Provenance
from encoder_probe.wording import some_of


def is_trained(cube: xr.Dataset) -> NDArray[np.bool_]:
    return ~np.isin(cube.paradigm.values, ("baseline", "untrained"))


def text_of(cube: xr.Dataset, name: str) -> "pd.Series[str]":
    """Give a fact of each row, which is empty where the cube lacks it."""
    values = cube[name].values.astype(object) if name in cube.variables else ""
    return pd.Series(values, cube.encoder.values.astype(object), object).fillna("").astype(str)


def _kind(spec: ModelSpec, row: Provenance) -> tuple[Any, ...]:
    """Collect what a control must share. Modules of one class may be of different sizes."""
    size = row.more.get("parameters") if spec.backend == "module" else None
    return replace(spec, weights="", given_label=""), row.input_size, row.readout, size


def _untrained_pairs(cube: xr.Dataset) -> list[tuple[str, str]]:
    """Pair the label of each trained row with that of one untrained row for each seed, its own if it has one."""
    rows = provenance_by_encoder(cube)
    specs = {label: row.spec(label) for label, row in rows.items()}
    kinds = {label: _kind(spec, rows[label]) for label, spec in specs.items()}
    controls = {label: spec for label, spec in specs.items() if spec.untrained_seed is not None}
    owners = {label: label.replace(f"@{spec.weights}", "") for label, spec in controls.items()}
    pairs = []
    for label in (label for label in specs if label not in owners):
        by_seed: dict[int | None, str] = {}
        is_own = {each: label == owner or label.startswith(f"{owner}@") for each, owner in owners.items()}
        for control in sorted(owners, key=lambda each: not is_own[each]):
            is_anothers = specs[label].backend == "module" and not is_own[control] and owners[control] in specs
            if kinds[control] == kinds[label] and not is_anothers:
                by_seed.setdefault(specs[control].untrained_seed, control)
        pairs += [(label, control) for control in owners if control in by_seed.values()]
    return pairs


def named_controls(cube: xr.Dataset) -> dict[str, str]:
    """Give the control of each row that names one of the cube's, at the row's own image size if there are several.

    It is empty for a checkpoint whose own pretrained weights are there only at another size.
    """
    controls = text_of(cube, "control")
    named = {str(label): each for label, each in controls.items() if each in controls.index and each != label}
    if "input_size" not in cube.variables:
        return named
    sizes = dict(zip(controls.index, cube.input_size.values, strict=True))
    sources, weights = (text_of(cube, name) for name in ("encoder_name", "weights"))
    for label, control in named.items():
        if (sized := control + size_mark(sizes[label])) in sizes and sized != label:
            named[label] = sized
        elif sizes[control] != sizes[label] and weights[label] and control == sources[label]:
            named[label] = ""
    return named


def control_pairs(cube: xr.Dataset) -> list[tuple[str, str]]:
    """Pair the label of each trained row with the control that it names, or else with its untrained ones."""
    named = named_controls(cube)
    untrained = _untrained_pairs(cube) if "encoder_name" in cube else []
    return [
        *((label, each) for label, each in named.items() if each),
        *(each for each in untrained if each[0] not in named),
    ]


def missing_controls(cube: xr.Dataset) -> list[str]:
    """Give a section's warning, if a trained encoder has no untrained control."""
    pairs = control_pairs(cube)
    paired = {label for pair in pairs for label in pair if label == pair[0] or label in text_of(cube, "control").values}
    if not (alone := [label for label in cube.encoder.values[is_trained(cube)] if label not in paired]):
        return []
    which = f" for {some_of(alone)}" if paired else ""
    return [f"No untrained control{which}, so a score may come from the architecture alone. Add weights=untrained."]
