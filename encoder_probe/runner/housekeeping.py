"""Finds the rows that a command names, and removes, renames or merges them in all of a study's stages at once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.experiments import Stage, stages_in
from encoder_probe.model_spec import READOUTS, ModelSpec, size_mark
from encoder_probe.models.weights import checkpoint_paths
from encoder_probe.runner.collecting import store_cube
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.store import rows
from encoder_probe.store.changes import changing, complete_change, working_copy
from encoder_probe.store.cubes import open_cube, relabel_rows
from encoder_probe.store.files import copy_new, holds_something, remove
from encoder_probe.store.records import Record, recorded_labels
from encoder_probe.store.rows import cube_rows, model_of
from encoder_probe.store.study import Store, check_report, check_writable, new_removed_folder, not_ours
from encoder_probe.wording import some_of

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


def _fits_wildcards(name: str, label: str) -> bool:
    """Match a label.

    Only `*` is special. In a checkpoint's path it stays within a folder, and `@*` alone takes any weights.
    """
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


def _sizes(store: Store, label: str) -> set[int]:
    return {each.input_size for each in rows.provenance_of(store, label)}


def _is_of_size(store: Store, label: str, size: int | None) -> bool:
    """Tell whether a stage's row is of the size that is named, if one is and the row has any."""
    return size is None or _sizes(store, label) <= {size}


def _matches_at_size(model: ModelSpec, known: Rows, stores: Sequence[Store]) -> list[str]:
    """Find the rows of the model's own size, if it has one. Their labels may end in that size."""
    if not (size := model.input_size):
        return _matches(model, known)
    mark = size_mark(size)
    unmarked = {label.removesuffix(mark): stored for label, stored in known.items() if label.endswith(mark)}
    found = [*_matches(model, known), *(label + mark for label in _matches(model, unmarked))]
    return [
        label for label in found if any(label in labels_in(each) and _is_of_size(each, label, size) for each in stores)
    ]


def find_rows(out: Path, name: Name) -> list[str]:
    """List the labels that `name` stands for, among the stages that take its key."""
    rows: dict[str, ModelSpec | None] = {}
    derived: dict[str, str] = {}
    stores = [stage.store(out) for stage in stages_in(out) if stage.model_key == name.key]
    for store in stores:
        for label in labels_in(store):
            rows[label] = rows.get(label) or model_of(store, label)
            derived |= dict.fromkeys(cube_rows(store, label)[1:], label)
    found = list(dict.fromkeys(label for model in name.models for label in _matches_at_size(model, rows, stores)))
    if not found:
        label = name.models[0].label
        hint = did_you_mean(label, rows) or " stage=status lists them."
        at_size = f" at {name.size} px" if name.size else ""
        raise ProbeError(f"{out} has no {name.key} row {label}{at_size}.{hint}")
    if alone := [label for label in found if label in derived and derived[label] not in found]:
        raise ProbeError(f"{alone[0]} goes with its base model. Name {derived[alone[0]]}.")
    return [label for label in found if label not in derived]


def _stores(out: Path) -> list[tuple[Stage, Store]]:
    return [(stage, stage.store(out)) for stage in stages_in(out, needs_all=True)]


def _own_files(out: Path) -> dict[str, bool]:
    return {name: is_linked for _, store in _stores(out) for name, is_linked in store.own_files().items()}


def _restore(copy: Path) -> None:
    for stage, store in _stores(copy):
        store.pin(store.settings())
        store.pin_source(stage.source)
        if isinstance(stage, EncoderStage):
            stage.restore(store)


def _refuse_while_running(out: Path) -> None:
    for _, store in _stores(out):
        store.check_writable()
        for label in recorded_labels(store):
            if (status := Record(store, label).status()).state == "running":
                raise ProbeError(f"{label} is running in {out} ({status.detail}). Wait for it, or stop it.")


@contextmanager
def _editing(out: Path) -> Iterator[Path]:
    """Give a copy of the study, whose state it takes at the end."""
    check_writable(out, out / "parts")
    check_report(out / "report")
    with changing(out, partial(_own_files, out)) as copy:
        _refuse_while_running(out)
        try:
            _restore(copy)
            yield copy
        except ProbeError as error:
            raise ProbeError(str(error).replace(str(copy), str(out))) from error


def _set_aside(store: Store, labels: Sequence[str], kept: Path) -> None:
    """Copy rows into a study of their own, which can be merged back. It shares the questions, which are large."""
    target = replace(store, out=kept)
    target.pin_like(store)
    if not store.layout.questions:
        rows.merge_shared(store, target)
    elif not target.questions.is_symlink():
        target.questions.symlink_to(Path("..", "..", store.layout.questions))
    for label in labels:
        rows.copy_row(store, label, target, label)
    if store.cube.exists():
        copy_new(store.cube, target.cube)
        others = set(labels_in(store)) - {row for label in labels for row in rows.cube_rows(store, label)}
        relabel_rows(target.cube, store.layout.row, dict.fromkeys(others))


def remove_rows(out: Path, names: Sequence[Name]) -> tuple[list[str], Path]:
    """Return a line for each row that went from a stage, and the study that now has them."""
    lines = []
    with _editing(out) as copy:
        named = {(name.key, label): name.size for name in names for label in find_rows(copy, name)}
        kept = new_removed_folder(out).relative_to(out)
        for stage, store in _stores(copy):
            sizes = {
                label: named[stage.model_key, label] for label in labels_in(store) if (stage.model_key, label) in named
            }
            if not (labels := [label for label, size in sizes.items() if _is_of_size(store, label, size)]):
                continue
            lines += [f"{label} from {stage.name} ({rows.describe_row(store, label)})" for label in labels]
            _set_aside(store, labels, copy / kept)
            gone = [row for label in labels for row in rows.cube_rows(store, label)]
            relabel_rows(store.cube, store.layout.row, dict.fromkeys(gone))
            for label in labels:
                rows.drop_row(store, label)
            store_cube(stage, store)
    return lines, out / kept


def _relabel(store: Store, label: str, new_label: str) -> None:
    rows.copy_row(store, label, store, new_label)
    rows.drop_row(store, label)
    renamed = zip(rows.cube_rows(store, label), rows.cube_rows(store, new_label), strict=True)
    relabel_rows(store.cube, store.layout.row, dict(renamed))


def rename_row(out: Path, name: Name, new_label: str) -> str:
    """Return the row's old label."""
    with _editing(out) as copy:
        label, *others = find_rows(copy, name)
        if others:
            raise ProbeError(f"stage=rename takes one row, and this names {some_of([label, *others])}.")
        for stage, store in _stores(copy):
            labels = labels_in(store) if stage.model_key == name.key else []
            if new_label in labels:
                raise ProbeError(f"{out} has a row {new_label} already. Choose another label, or remove that row.")
            if label in labels and _is_of_size(store, label, name.size):
                _relabel(store, label, new_label)
                store_cube(stage, store)
    return label


def _check_one_model_a_label(own: Sequence[Store], others: Sequence[Store]) -> None:
    """Compare across the stages too. The input size is part of a model's digest, and stages may differ in it."""
    for label in {label for store in others for label in recorded_labels(store)}:
        sides = ([each for store in stores for each in rows.provenance_of(store, label)] for stores in (own, others))
        alike = [
            here.may_be_same_model(there) for here, there in product(*sides) if here.input_size == there.input_size
        ]
        if alike and not any(alike):
            raise rows.another_model(label)


def _tell_sizes_apart(source: Store, target: Store) -> None:
    """Put the size into the label of each of the source's rows whose model the target has at another size."""
    for label in recorded_labels(source):
        sizes, theirs = _sizes(source, label), _sizes(target, label)
        if len(sizes) == 1 and theirs - sizes and model_of(source, label) == model_of(target, label):
            _relabel(source, label, label + size_mark(sizes.pop()))


def _merge_stage(stage: Stage, source: Store, target: Store) -> None:
    _tell_sizes_apart(source, target)
    rows.merge_shared(source, target)
    for label in recorded_labels(source):
        if rows.has_work(source, label):
            rows.merge_row(source, target, label)
    cube = store_cube(stage, target)
    row = source.layout.row
    in_cube = open_cube(source.cube)[row].values if source.cube.exists() else ()
    if lost := [label for label in in_cube if cube is None or label not in cube[row]]:
        raise ProbeError(f"Its {source.cube.name} has {lost[0]}, but the files that it was made from are gone.")


def merge_studies(sources: Sequence[Path], out: Path) -> None:
    """Copy the sources into `out`, and only read them. Where both have a row of one model, that of `out` stays."""
    for source in sources:
        complete_change(source)
        if not _stores(source):
            raise ProbeError(f"{source} holds no study.")
        for name in _own_files(source).keys() - _own_files(out).keys():
            if (source / name).exists() and holds_something(out / name):
                raise not_ours(out / name)
    with _editing(out) as copy:
        for source in sources:
            working_copy(source, _own_files(source), theirs := copy.parent / "source")
            try:
                _restore(theirs)
                _check_one_model_a_label(*([store for _, store in _stores(each)] for each in (copy, theirs)))
                for stage, store in _stores(theirs):
                    _merge_stage(stage, store, stage.store(copy))
            except ProbeError as error:
                cause = str(error).replace(str(theirs), str(source))
                raise ProbeError(f"Nothing was merged, because of {source}. {cause}") from error
            remove(theirs)
