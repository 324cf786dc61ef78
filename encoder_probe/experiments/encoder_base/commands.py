"""The settings that reproduce a cube of encoders."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.encoders.registry import OPEN_SIZES
from encoder_probe.models.options import PLAIN
from encoder_probe.store.cubes import provenance_by_encoder


def measuring_commands(
    cube: xr.Dataset,
    shared: Mapping[str, object],
    per_row: Callable[[dict[str, Any]], dict[str, object]] = lambda _: {},
) -> list[dict[str, object]]:
    """One for each combination of settings that the encoders were run with. `per_row` reads a row's provenance."""
    groups = defaultdict(list)
    for label, row in provenance_by_encoder(cube).items():
        guarded = row["precision_guard"] and row["precision"] not in PLAIN
        run = per_row(row) | {"precision": row["precision_setting" if guarded else "precision"]}
        if ModelSpec.parse(label).backend in OPEN_SIZES:
            run["input_size"] = row["input_size"]
        groups[tuple(run.items())].append(label)
    return [{**shared, "encoder": labels, **dict(run)} for run, labels in groups.items()]
