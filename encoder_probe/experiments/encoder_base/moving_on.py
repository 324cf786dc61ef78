"""A checkpoint file that training overwrites, such as last.ckpt. Its label means one step in every stage."""

from encoder_probe.errors import ProbeError
from encoder_probe.experiments import experiments_in
from encoder_probe.experiments.encoder_base.provenance import Row, at_its_step, is_later
from encoder_probe.stage.experiment import Experiment
from encoder_probe.stage.monitor import Monitor
from encoder_probe.store.locks import locked
from encoder_probe.store.records import Record
from encoder_probe.store.study import Study


def _keep_point(experiment: Experiment, label: str, new_label: str, *, is_running: bool) -> None:
    """Move a row to `new_label`. After a kill at any moment, doing it again completes it."""
    from encoder_probe.store.cubes import relabel_rows

    study, record = experiment.study, Record(experiment.study, label)
    with locked(study.cube_lock):
        if experiment.copy_result(label, new_label):
            relabel_rows(study.cube, experiment.row, {label: new_label})
        task = record.read()
        experiment.drop_row(label)
        if is_running:
            record.update(**task)


def _is_another(stored: Row, now: Row) -> bool:
    """The input size is part of a model's digest, and stages may differ in it."""
    if at_its_step(stored) and at_its_step(now) and (is_later(stored, now) or is_later(now, stored)):
        return True
    return stored["input_size"] == now["input_size"] and stored["weights_sha256"] != now["weights_sha256"]


def follow(study: Study, label: str, now: Row, monitor: Monitor, *, may_move: bool, is_redo: bool) -> None:
    """Keep the earlier points of a file that holds a later step `now`, and refuse any other mix among the stages."""
    for experiment in (each for each in experiments_in(study.out) if each.row == "encoder"):
        is_running = experiment.study == study
        if not (is_running or experiment.study.parts.is_dir()):
            experiment.study.pin(experiment.study.settings())
            experiment.restore()
        others = [row for row in experiment.provenance(label) if _is_another(row, now)]
        if others and (may_move or is_redo) and all(is_later(now, row) for row in others):
            new_label = label + at_its_step(others[-1])
            monitor.note(f"training has moved on. In {experiment.study.stage}, the earlier point is now {new_label}")
            _keep_point(experiment, label, new_label, is_running=is_running)
        elif others and not (is_running or is_redo):
            raise ProbeError(
                f"stage={experiment.study.stage} has other weights as {label} in {study.out}. "
                "Give these another label, or add redo=true here and in that stage."
            )
