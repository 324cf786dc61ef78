"""What a row's provenance says of its model."""

import re
from collections.abc import Mapping
from dataclasses import replace
from math import inf, nan
from typing import Any

from encoder_probe.model_spec import ModelSpec
from encoder_probe.models import checkpoint_paths, fingerprint
from encoder_probe.models.encoders import registry
from encoder_probe.models.options import READOUTS

Row = Mapping[str, Any]


def spec_of(label: str, row: Row) -> ModelSpec:
    model = ModelSpec.parse(row.get("encoder_name", label))  # before 0.4, the label was the name
    if not model.is_baseline:
        readout = row["readout"] if row.get("readout") in READOUTS else ""
        model = replace(
            model, weights=row.get("weights", ""), readout=readout, metric=row["metric"].removeprefix("cosine")
        )
    return model if model.label == label else replace(model, given_label=label)


def own_settings(label: str, row: Row) -> dict[str, Any]:
    """Those that name this row on the command line, besides `encoder`."""
    model = spec_of(label, row)
    own = {"weights": model.weights, "readout": model.readout, "metric": model.metric, "label": model.given_label}
    is_given = model.backend in registry.OPEN_SIZES or row.get("input_size_setting") == row["input_size"]
    if model.checkpoint and row.get("series") != checkpoint_paths.series_alone(model):
        own["series"] = row.get("series", "")
    own["input_size"] = row["input_size"] if is_given else ""
    return {key: value for key, value in own.items() if value}


def is_same_model(first: Row, second: Row) -> bool:
    """As far as they tell: a fingerprint is of one readout and metric, and rows from before 0.5 have none."""
    if first["weights_sha256"] != second["weights_sha256"]:
        return False
    has_prints = first.get("fingerprint") and second.get("fingerprint")
    is_comparable = has_prints and all(first[key] == second[key] for key in ("readout", "metric"))
    return not is_comparable or fingerprint.same(first, second) is not False


def is_later(row: Row, other: Row) -> bool:
    return any(row.get(key, nan) > other.get(key, nan) for key in ("step", "epoch"))


def at_its_step(row: Row) -> str:
    """Make the ending of the label of a row whose file has since been overwritten."""
    return next((f" ({key} {row[key]:.0f})" for key in ("step", "epoch") if row.get(key, nan) >= 0), "")


def is_earlier_point(label: str, row: Row) -> bool:
    return bool(ending := at_its_step(row)) and label.endswith(ending)


def place_in_training(label: str, row: Row) -> tuple[Any, ...]:
    """Sorts rows by label, with a run's checkpoints together and in step order."""
    counters = (row.get(key, nan) for key in ("step", "epoch"))
    in_label = [int(digits) for digits in re.findall(r"\d+", label)]
    series = row.get("series") or ""
    return bool(series), series or label, *(each if each == each else inf for each in counters), in_label
