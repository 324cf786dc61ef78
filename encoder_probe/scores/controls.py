"""Finds each encoder's control: the row that the user named, or else the same model untrained."""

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
    """Give a text variable by row label. It is "" for a row that has no value, or if the cube lacks the variable."""
    values = cube[name].values.astype(object) if name in cube.variables else ""
    return pd.Series(values, cube.encoder.values.astype(object), object).fillna("").astype(str)


def _architecture(spec: ModelSpec, row: Provenance) -> tuple[Any, ...]:
    """Collect what a model and its untrained control must have in common. Modules of one class may differ in size."""
    size = row.more.get("parameters") if spec.backend == "module" else None
    return replace(spec, weights="", given_label=""), row.input_size, row.readout, size


def _untrained_pairs(cube: xr.Dataset) -> list[tuple[str, str]]:
    """Pair each trained row with one untrained row for each seed. One that was made for this very row is preferred."""
    rows = provenance_by_encoder(cube)
    specs = {label: row.spec(label) for label, row in rows.items()}
    architectures = {label: _architecture(spec, rows[label]) for label, spec in specs.items()}
    untrained = [label for label, spec in specs.items() if spec.untrained_seed is not None]
    owners = {control: control.replace(f"@{specs[control].weights}", "") for control in untrained}

    pairs = []
    for label, spec in specs.items():
        if label in untrained:
            continue
        matching = [control for control in untrained if architectures[control] == architectures[label]]
        made_for_it = [name for name in matching if label == owners[name] or label.startswith(f"{owners[name]}@")]
        borrowed = [name for name in matching if name not in made_for_it]
        if spec.backend == "module":  # another row's module may differ from this one, even at the same size
            borrowed = [name for name in borrowed if owners[name] not in specs]
        by_seed: dict[int | None, str] = {}
        for control in made_for_it + borrowed:
            by_seed.setdefault(specs[control].untrained_seed, control)
        pairs += [(label, control) for control in matching if control in by_seed.values()]
    return pairs


def named_controls(cube: xr.Dataset) -> dict[str, str]:
    """Give the control of each row whose `control` names another row. Of several sizes, the row's own is taken.

    The control is "" for a checkpoint whose pretrained weights were measured only at another image size.
    """
    asked = text_of(cube, "control")
    named = {str(label): control for label, control in asked.items() if control in asked.index and control != label}
    if "input_size" not in cube.variables:
        return named
    sizes = dict(zip(asked.index, cube.input_size.values, strict=True))
    encoder_names = text_of(cube, "encoder_name")
    weights = text_of(cube, "weights")
    for label, control in named.items():
        at_same_size = control + size_mark(sizes[label])
        is_its_pretrained_model = weights[label] != "" and control == encoder_names[label]
        if at_same_size in sizes and at_same_size != label:
            named[label] = at_same_size
        elif is_its_pretrained_model and sizes[control] != sizes[label]:
            named[label] = ""
    return named


def control_pairs(cube: xr.Dataset) -> list[tuple[str, str]]:
    """Pair the label of each trained row with the control that it names, or else with its untrained ones."""
    named = named_controls(cube)
    pairs = [(label, control) for label, control in named.items() if control]
    if "encoder_name" in cube:
        pairs += [(label, control) for label, control in _untrained_pairs(cube) if label not in named]
    return pairs


def missing_controls(cube: xr.Dataset) -> list[str]:
    """Warn of trained encoders that have no control, and that are not named as one either."""
    pairs = control_pairs(cube)
    named = set(text_of(cube, "control"))
    paired = {label for label, _ in pairs}
    paired |= {control for _, control in pairs if control in named}
    unpaired = [label for label in cube.encoder.values[is_trained(cube)] if label not in paired]
    if not unpaired:
        return []
    which = f" for {some_of(unpaired)}" if paired else ""
    return [f"No untrained control{which}, so a score may come from the architecture alone. Add weights=untrained."]
