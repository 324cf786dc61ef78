"""Trained encoders against their untrained twins."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.experiments.encoder_base.provenance import Row, spec_of
from encoder_probe.model_spec import ModelSpec
from encoder_probe.stats import paired_t
from encoder_probe.store.cubes import provenance_by_encoder
from encoder_probe.wording import some_of


def _kind(spec: ModelSpec, row: Row) -> tuple[Any, ...]:
    """Collect what a control must share. Modules of one class may be of different sizes."""
    size = row.get("parameters") if spec.backend == "module" else None
    return replace(spec, weights="", given_label=""), row.get("input_size"), row.get("readout"), size


def twins(cube: xr.Dataset) -> list[tuple[str, str]]:
    """Pair the label of each trained row with that of one untrained row for each seed, its own if it has one."""
    rows = provenance_by_encoder(cube)
    specs = {label: spec_of(label, row) for label, row in rows.items()}
    kinds = {label: _kind(spec, rows[label]) for label, spec in specs.items()}
    owners = {
        label: label.replace(f"@{spec.weights}", "") for label, spec in specs.items() if spec.untrained_seed is not None
    }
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


def paired_gain(trained: NDArray[Any], untrained: NDArray[Any]) -> dict[str, float]:
    """From two scores by unit."""
    test = {key: float(value) for key, value in paired_t(trained - untrained).items()}
    return {"trained": trained.mean(), "untrained": untrained.mean(), "gain": test.pop("difference"), **test}


def gain_table(cube: xr.Dataset, compare: Callable[[str, str], Iterable[Mapping[str, Any]]]) -> dict[str, pd.DataFrame]:
    """A section's table `training_gain`, if the cube has twins. `compare` gives the rows for their two labels."""
    rows = [
        {"encoder": label, "control": cube.weights.sel(encoder=control).item(), **row}
        for label, control in twins(cube)
        for row in compare(label, control)
    ]
    return {"training_gain": pd.DataFrame(rows)} if rows else {}


def missing_controls(cube: xr.Dataset) -> list[str]:
    """A section's warning, if a trained encoder has no untrained twin."""
    trained, paired = cube.encoder.values[~np.isin(cube.paradigm.values, ("baseline", "untrained"))], dict(twins(cube))
    if not (alone := [label for label in trained if label not in paired]):
        return []
    which = f" for {some_of(alone)}" if paired else ""
    return [f"No untrained control{which}, so a score may come from the architecture alone. Add weights=untrained."]
