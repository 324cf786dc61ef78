"""Removes, renames and merges the rows of a study, in all its stages at once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.experiments import experiments_in, open_experiment
from encoder_probe.experiments.encoder_base.provenance import is_same_model
from encoder_probe.runner.collecting import store_cube
from encoder_probe.runner.row_names import Name, find_rows, labels_in
from encoder_probe.stage.experiment import Experiment
from encoder_probe.store.changes import changing, complete_change, copy_new, working_copy
from encoder_probe.store.cubes import open_cube, relabel_rows
from encoder_probe.store.ownership import check_report, check_writable, holds_something, not_ours
from encoder_probe.store.records import Record, recorded_labels
from encoder_probe.store.scratch import remove
from encoder_probe.store.study import new_removed_folder
from encoder_probe.wording import some_of


def _own_files(experiments: Sequence[Experiment]) -> list[str]:
    return list(dict.fromkeys(name for each in experiments for name in each.own_files()))


def _restored(copy: Path) -> list[Experiment]:
    for experiment in (experiments := experiments_in(copy)):
        experiment.study.pin(experiment.study.settings())
        experiment.restore()
    return experiments


def _refuse_while_running(out: Path) -> None:
    for experiment in experiments_in(out):
        experiment.study.check_writable()
        for label in recorded_labels(experiment.study):
            if (status := Record(experiment.study, label).status()).state == "running":
                raise ProbeError(f"{label} is running in {out} ({status.detail}). Wait for it, or stop it.")


@contextmanager
def _editing(out: Path) -> Iterator[Path]:
    """Give a copy of the study, whose state it takes at the end."""
    check_writable(out, out / "parts")
    check_report(out / "report")
    with changing(out, lambda: _own_files(experiments_in(out))) as copy:
        _refuse_while_running(out)
        try:
            _restored(copy)
            yield copy
        except ProbeError as error:
            raise ProbeError(str(error).replace(str(copy), str(out))) from error


def _set_aside(experiment: Experiment, labels: Sequence[str], kept: Path) -> None:
    """Copy rows into a study of their own, which can be merged back. It shares the questions, which are large."""
    study, target = experiment.study, open_experiment(kept, experiment.study.stage)
    target.study.pin_like(study)
    for name in experiment.own_files():
        if name.endswith("-questions") and not (kept / name).is_symlink():
            (kept / name).symlink_to(Path("..", "..", name))
    if experiment.row == "encoder":
        target.merge_shared(experiment)
    for label in labels:
        target.take_row(experiment, label, label)
    if study.cube.exists():
        copy_new(study.cube, target.study.cube)
        others = set(labels_in(experiment)) - {row for label in labels for row in experiment.rows_of(label)}
        relabel_rows(target.study.cube, experiment.row, dict.fromkeys(others))


def remove_rows(out: Path, names: Sequence[Name]) -> tuple[list[str], Path]:
    """Returns a line for each row that went from a stage, and the study that now has them."""
    with _editing(out) as copy:
        experiments, gone, lines = experiments_in(copy), [], []
        named = {(name.key, label) for name in names for label in find_rows(experiments, name, out)}
        for experiment in experiments:
            if own := [label for label in labels_in(experiment) if (experiment.model_key, label) in named]:
                gone.append((experiment, own))
                lines += [f"{label} from {experiment.study.stage} ({experiment.describe_row(label)})" for label in own]
        kept = new_removed_folder(out).relative_to(out)
        for experiment, own in gone:
            _set_aside(experiment, own, copy / kept)
            rows = [row for label in own for row in experiment.rows_of(label)]
            relabel_rows(experiment.study.cube, experiment.row, dict.fromkeys(rows))
            for label in own:
                experiment.drop_row(label)
            store_cube(experiment)
    return lines, out / kept


def rename_row(out: Path, name: Name, new_label: str) -> str:
    """Returns the row's old label."""
    with _editing(out) as copy:
        experiments = [each for each in experiments_in(copy) if each.model_key == name.key]
        label, *others = find_rows(experiments, name, out)
        if others:
            raise ProbeError(f"stage=rename takes one row, and this names {some_of([label, *others])}.")
        for experiment in experiments:
            labels = labels_in(experiment)
            if new_label in labels:
                raise ProbeError(f"{out} has a row {new_label} already. Choose another label, or remove that row.")
            if label in labels:
                experiment.take_row(experiment, label, new_label)
                experiment.drop_row(label)
                renamed = dict(zip(experiment.rows_of(label), experiment.rows_of(new_label), strict=True))
                relabel_rows(experiment.study.cube, experiment.row, renamed)
                store_cube(experiment)
    return label


def _check_one_model_a_label(own: Sequence[Experiment], others: Sequence[Experiment]) -> None:
    """Across the stages too. The input size is part of a model's digest, and stages may differ in it."""

    def provenance(experiments: Sequence[Experiment], label: str) -> list[dict[str, Any]]:
        return [row for each in experiments for row in each.provenance(label)]

    for label in {label for each in others for label in recorded_labels(each.study)}:
        pairs = product(provenance(own, label), provenance(others, label))
        alike = [is_same_model(*pair) for pair in pairs if pair[0]["input_size"] == pair[1]["input_size"]]
        if alike and not any(alike):
            raise ProbeError(f"{label} is another model there. Change one of the labels with stage=rename.")


def _merge_stage(source: Experiment, target: Experiment) -> None:
    target.pin_like(source)
    target.merge_shared(source)
    for label in recorded_labels(source.study):
        if source.has_work(label):
            target.merge_row(source, label)
    cube = store_cube(target)
    in_cube = open_cube(source.study.cube)[source.row].values if source.study.cube.exists() else ()
    if lost := [label for label in in_cube if cube is None or label not in cube[source.row]]:
        raise ProbeError(f"Its {source.study.cube.name} has {lost[0]}, but the files that it was made from are gone.")


def merge_studies(sources: Sequence[Path], out: Path) -> None:
    """The sources are only read. Where both have a row of one model, that of `out` stays."""
    for source in sources:
        complete_change(source)
        if not experiments_in(source):
            raise ProbeError(f"{source} holds no study.")
        for name in set(_own_files(experiments_in(source))) - set(_own_files(experiments_in(out))):
            if (source / name).exists() and holds_something(out / name):
                raise not_ours(out / name)
    with _editing(out) as copy:
        for source in sources:
            working_copy(source, _own_files(experiments_in(source)), theirs := copy.parent / "source")
            try:
                _check_one_model_a_label(experiments_in(copy), others := _restored(theirs))
                for each in others:
                    _merge_stage(each, open_experiment(copy, each.study.stage))
            except ProbeError as error:
                cause = str(error).replace(str(theirs), str(source))
                raise ProbeError(f"Nothing was merged, because of {source}. {cause}") from error
            remove(theirs)
