"""Finds the rows of a study that a command names, by their labels, their models or a pattern."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.experiments import stages_in
from encoder_probe.model_spec import READOUTS, ModelSpec, size_mark
from encoder_probe.models.weights import checkpoint_paths
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.records import recorded_labels
from encoder_probe.store.rows import cube_rows, model_of, provenance_of
from encoder_probe.store.study import Store

Rows = Mapping[str, ModelSpec | None]  # by label: the model, where anything of it has been measured
_EARLIER_POINT = re.compile(r" \((step|epoch) \d+\)$")
_VARIANT = re.compile(rf"(\+({'|'.join(READOUTS)}|euclidean))*$")


@dataclass(frozen=True)
class Name:
    key: str  # encoder or vlm
    models: Sequence[ModelSpec]  # of which the study must have at least one

    @property
    def size(self) -> int | None:
        return next((model.input_size for model in self.models if model.input_size), None)


def labels_in(store: Store) -> list[str]:
    """List every row that it has a trace of."""
    row = store.layout.row
    in_cube = open_cube(store.cube, [row])[row].values if store.cube.exists() else ()
    return list(dict.fromkeys([*in_cube, *recorded_labels(store, hidden=True)]))


def _as_regex(pattern: str, star: str) -> str:
    return star.join(re.escape(piece) for piece in pattern.split("*"))


def _fits_wildcards(name: str, label: str) -> bool:
    """Match a label.

    Only `*` is special. In a checkpoint's path it stays within a folder, and `@*` alone takes any weights.
    """
    model, mark, path = name.partition("@")
    star_in_path = ".*" if path == "*" else "[^/]*"
    path_regex = ".*".join(_as_regex(piece, star_in_path) for piece in path.split("**"))
    return re.fullmatch(_as_regex(model, ".*") + mark + path_regex, label) is not None


def _weights_in_label(model: ModelSpec, label: str) -> str:
    """Read the weights from the label of a row that has no other record of them."""
    return _VARIANT.sub("", label.removeprefix(f"{model.source}@"))


def _is_match_of_pattern(model: ModelSpec, label: str, stored: ModelSpec | None) -> bool:
    weights = stored.weights if stored else _weights_in_label(model, label)
    if not weights or (stored and not stored.checkpoint):
        return False
    pattern = checkpoint_paths.split(model.weights)[0]
    path = checkpoint_paths.split(weights)[0]
    if not checkpoint_paths.would_match(pattern.parts, path.parts):
        return False
    return checkpoint_paths.at_match(model, path).label in (label, _EARLIER_POINT.sub("", label))


def _is_that_model(model: ModelSpec, stored: ModelSpec | None) -> bool:
    """Tell whether the model beside a label is the row's own. Its weights may be left out."""
    if stored is None or model.source == model.label:
        return True
    has_other_weights = model.weights and not model.pattern and Path(model.weights) != Path(stored.weights)
    return model.source == stored.source and not has_other_weights


def _check_models(model: ModelSpec, labels: Sequence[str], rows: Rows) -> None:
    """Refuse a label that stands beside the name of another model."""
    for label in labels:
        stored = rows[label]
        if stored and not _is_that_model(model, stored):
            named = replace(model, given_label="").label
            advice = "Name a row by one of the two."
            raise ProbeError(f"The row {label} is not of {named}, but of {stored.source}. {advice}")


def _matches(model: ModelSpec, rows: Rows) -> list[str]:
    if model.label in rows:
        labels = [model.label]
    elif model.checkpoint and checkpoint_paths.is_pattern(model.weights):
        labels = [label for label, stored in rows.items() if _is_match_of_pattern(model, label, stored)]
        model = replace(model, pattern=model.weights)
    elif model.given_label:
        labels = []
    else:
        labels = [label for label in rows if _fits_wildcards(model.label, label)]
    if model.given_label:
        _check_models(model, labels, rows)
    return labels


def sizes_of(store: Store, label: str) -> set[int]:
    return {provenance.input_size for provenance in provenance_of(store, label)}


def is_of_size(store: Store, label: str, size: int | None) -> bool:
    """Tell whether a stage's row is of the size that is named, if one is and the row has any."""
    return size is None or sizes_of(store, label) <= {size}


def _matches_at_size(model: ModelSpec, rows: Rows, stores: Sequence[Store]) -> list[str]:
    """Find the rows of the model's own size, if it has one. Their labels may end in that size."""
    labels = _matches(model, rows)
    size = model.input_size
    if not size:
        return labels
    mark = size_mark(size)
    without_mark = {label.removesuffix(mark): stored for label, stored in rows.items() if label.endswith(mark)}
    labels += [label + mark for label in _matches(model, without_mark)]

    def is_stored_at_size(label: str) -> bool:
        return any(label in labels_in(store) and is_of_size(store, label, size) for store in stores)

    return [label for label in labels if is_stored_at_size(label)]


def find_rows(out: Path, name: Name) -> list[str]:
    """List the labels that `name` stands for, among the stages that take its key."""
    rows: dict[str, ModelSpec | None] = {}
    base_of: dict[str, str] = {}  # for a row that was made from another, as a fine-tuned one is
    stores = [stage.store(out) for stage in stages_in(out) if stage.model_key == name.key]
    for store in stores:
        for label in labels_in(store):
            rows[label] = rows.get(label) or model_of(store, label)
            base_of |= dict.fromkeys(cube_rows(store, label)[1:], label)

    labels = []
    for model in name.models:
        labels += _matches_at_size(model, rows, stores)
    labels = list(dict.fromkeys(labels))
    if not labels:
        label = name.models[0].label
        hint = did_you_mean(label, rows) or " stage=status lists them."
        at_size = f" at {name.size} px" if name.size else ""
        raise ProbeError(f"{out} has no {name.key} row {label}{at_size}.{hint}")
    for label in labels:
        if label in base_of and base_of[label] not in labels:
            raise ProbeError(f"{label} goes with its base model. Name {base_of[label]}.")
    return [label for label in labels if label not in base_of]
