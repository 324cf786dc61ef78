"""Removes, renames and merges rows, in all of a study's stages at once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from encoder_probe.errors import ProbeError
from encoder_probe.experiments import Stage, stages_in
from encoder_probe.model_spec import size_mark
from encoder_probe.runner.collecting import store_cube
from encoder_probe.runner.finding_rows import Name, find_rows, is_of_size, labels_in, sizes_of
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.store import rows
from encoder_probe.store.changes import changing, complete_change, working_copy
from encoder_probe.store.cubes import open_cube, relabel_rows
from encoder_probe.store.files import copy_new, holds_something, remove
from encoder_probe.store.records import Record, recorded_labels
from encoder_probe.store.results import Provenance
from encoder_probe.store.rows import model_of
from encoder_probe.store.study import Store, check_report, check_writable, new_removed_folder, not_ours
from encoder_probe.wording import some_of


def _stores(out: Path) -> list[tuple[Stage, Store]]:
    return [(stage, stage.store(out)) for stage in stages_in(out, needs_all=True)]


def _study_files(out: Path) -> dict[str, bool]:
    """List the study's files, each with whether it is large and never changed."""
    files: dict[str, bool] = {}
    for _, store in _stores(out):
        files |= store.own_files()
    return files


def _cube_rows(store: Store, labels: Sequence[str]) -> list[str]:
    return [row for label in labels for row in rows.cube_rows(store, label)]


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
            status = Record(store, label).status()
            if status.state == "running":
                raise ProbeError(f"{label} is running in {out} ({status.detail}). Wait for it, or stop it.")


@contextmanager
def _editing(out: Path) -> Iterator[Path]:
    """Give a copy of the study, whose state it takes at the end."""
    check_writable(out, out / "parts")
    check_report(out / "report")
    with changing(out, partial(_study_files, out)) as copy:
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
        others = set(labels_in(store)) - set(_cube_rows(store, labels))
        relabel_rows(target.cube, store.layout.row, dict.fromkeys(others))


def remove_rows(out: Path, names: Sequence[Name]) -> tuple[list[str], Path]:
    """Return a line for each row that went from a stage, and the study that now has them."""
    lines = []
    with _editing(out) as copy:
        sizes: dict[tuple[str, str], int | None] = {}  # that the command names, by each row's key and label
        for name in names:
            sizes |= {(name.key, label): name.size for label in find_rows(copy, name)}
        kept = new_removed_folder(out).relative_to(out)
        for stage, store in _stores(copy):
            labels = [label for label in labels_in(store) if (stage.model_key, label) in sizes]
            labels = [label for label in labels if is_of_size(store, label, sizes[stage.model_key, label])]
            if not labels:
                continue
            lines += [f"{label} from {stage.name} ({rows.describe_row(store, label)})" for label in labels]
            _set_aside(store, labels, copy / kept)
            gone = _cube_rows(store, labels)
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
            if label in labels and is_of_size(store, label, name.size):
                _relabel(store, label, new_label)
                store_cube(stage, store)
    return label


def _provenance_in(stores: Sequence[Store], label: str) -> list[Provenance]:
    return [provenance for store in stores for provenance in rows.provenance_of(store, label)]


def _check_one_model_a_label(target: Path, source: Path) -> None:
    """Compare across the stages too. The input size is part of a model's digest, and stages may differ in it."""
    targets = [store for _, store in _stores(target)]
    sources = [store for _, store in _stores(source)]
    for label in {label for store in sources for label in recorded_labels(store)}:
        pairs = product(_provenance_in(targets, label), _provenance_in(sources, label))
        comparable = [(here, there) for here, there in pairs if here.input_size == there.input_size]
        if comparable and not any(here.may_be_same_model(there) for here, there in comparable):
            raise rows.another_model(label)


def _tell_sizes_apart(source: Store, target: Store) -> None:
    """Put the size into the label of each of the source's rows whose model the target has at another size."""
    for label in recorded_labels(source):
        sizes = sizes_of(source, label)
        other_sizes = sizes_of(target, label) - sizes
        if len(sizes) == 1 and other_sizes and model_of(source, label) == model_of(target, label):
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
        for name in _study_files(source).keys() - _study_files(out).keys():
            if (source / name).exists() and holds_something(out / name):
                raise not_ours(out / name)
    with _editing(out) as copy:
        for source in sources:
            source_copy = copy.parent / "source"
            working_copy(source, _study_files(source), source_copy)
            try:
                _restore(source_copy)
                _check_one_model_a_label(copy, source_copy)
                for stage, store in _stores(source_copy):
                    _merge_stage(stage, store, stage.store(copy))
            except ProbeError as error:
                cause = str(error).replace(str(source_copy), str(source))
                raise ProbeError(f"Nothing was merged, because of {source}. {cause}") from error
            remove(source_copy)
