"""Finds the rows that a command names, as measuring would have named them. Their models need not exist any more."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models import checkpoint_paths
from encoder_probe.models.options import READOUTS
from encoder_probe.stage.experiment import Experiment
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.records import recorded_labels

Rows = Mapping[str, ModelSpec | None]  # by label: the model, where anything of it has been measured
_EARLIER_POINT = re.compile(r" \((step|epoch) \d+\)$")
_VARIANT = re.compile(rf"(\+({'|'.join(READOUTS)}|euclidean))*$")


@dataclass(frozen=True)
class Name:
    key: str  # encoder or vlm
    models: Sequence[ModelSpec]  # of which the study must have at least one


def labels_in(experiment: Experiment) -> list[str]:
    """List every row that it has a trace of."""
    study = experiment.study
    in_cube = open_cube(study.cube, [experiment.row])[experiment.row].values if study.cube.exists() else ()
    return list(dict.fromkeys([*in_cube, *recorded_labels(study, hidden=True)]))


def _fits_wildcards(name: str, label: str) -> bool:
    """Only `*` is special. In a checkpoint's path it stays within a folder, and `@*` alone takes any weights."""
    stem, mark, path = name.partition("@")
    within = ".*" if path == "*" else "[^/]*"
    pieces = (within.join(map(re.escape, piece.split("*"))) for piece in path.split("**"))
    return re.fullmatch(".*".join(map(re.escape, stem.split("*"))) + mark + ".*".join(pieces), label) is not None


def _unmeasured(model: ModelSpec, label: str) -> str:
    """Read the weights from the label of a row that has no other record of them."""
    return _VARIANT.sub("", label.removeprefix(f"{model.source}@"))


def _is_match_of_pattern(model: ModelSpec, label: str, stored: ModelSpec | None) -> bool:
    weights = stored.weights if stored else _unmeasured(model, label)
    pattern, path = (checkpoint_paths.split(each)[0] for each in (model.weights, weights))
    if not weights or (stored and not stored.checkpoint) or not checkpoint_paths.would_match(pattern.parts, path.parts):
        return False
    return checkpoint_paths.at_match(model, path).label in (label, _EARLIER_POINT.sub("", label))


def _is_that_model(model: ModelSpec, stored: ModelSpec | None) -> bool:
    """Tell whether the model beside a label is the row's own. Its weights may be left out."""
    if stored is None or model.source == model.label:
        return True
    has_other_weights = model.weights and not model.pattern and Path(model.weights) != Path(stored.weights)
    return model.source == stored.source and not has_other_weights


def _matches(model: ModelSpec, rows: Rows) -> list[str]:
    if model.label in rows:
        found = [model.label]
    elif model.checkpoint and checkpoint_paths.is_pattern(model.weights):
        found = [label for label, stored in rows.items() if _is_match_of_pattern(model, label, stored)]
        model = replace(model, pattern=model.weights)
    elif model.given_label:
        found = []
    else:
        found = [label for label in rows if _fits_wildcards(model.label, label)]
    for label in found if model.given_label else ():
        if (stored := rows[label]) and not _is_that_model(model, stored):
            named = replace(model, given_label="").label
            raise ProbeError(
                f"The row {label} is not of {named}, but of {stored.source}. Name a row by one of the two."
            )
    return found


def find_rows(experiments: Sequence[Experiment], name: Name, out: Path) -> list[str]:
    """List the labels that `name` stands for, among the stages that take its key."""
    rows: dict[str, ModelSpec | None] = {}
    derived: dict[str, str] = {}
    for experiment in (each for each in experiments if each.model_key == name.key):
        for label in labels_in(experiment):
            rows[label] = rows.get(label) or experiment.model_of(label)
            derived |= dict.fromkeys(experiment.rows_of(label)[1:], label)
    found = list(dict.fromkeys(label for model in name.models for label in _matches(model, rows)))
    if not found:
        label = name.models[0].label
        hint = did_you_mean(label, rows) or " stage=status lists them."
        raise ProbeError(f"{out} has no {name.key} row {label}.{hint}")
    if alone := [label for label in found if label in derived and derived[label] not in found]:
        raise ProbeError(f"{alone[0]} goes with its base model. Name {derived[alone[0]]}.")
    return [label for label in found if label not in derived]
