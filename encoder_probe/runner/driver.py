"""A sweep from start to end: check everything, run what is left, and finish."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module

from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.experiments import open_experiment, part
from encoder_probe.models.checkpoint_paths import tell_of_skipped
from encoder_probe.runner.cluster import Launcher
from encoder_probe.runner.collecting import print_statuses
from encoder_probe.runner.local import LocalPool
from encoder_probe.runner.numbering import Numbering
from encoder_probe.runner.task import Task
from encoder_probe.stage.config import StageSettings
from encoder_probe.stage.experiment import Experiment
from encoder_probe.store.changes import complete_change
from encoder_probe.store.ownership import check_report
from encoder_probe.store.study import Study


def configured(settings: StageSettings) -> Experiment:
    complete_change(settings.out)
    return open_experiment(settings.out, settings.stage).configure(settings)


def _check_one_protocol_each(experiments: Sequence[Experiment]) -> None:
    first: dict[Study, Experiment] = {}
    for experiment in experiments:
        if first.setdefault(experiment.study, experiment).shared != experiment.shared:
            raise ProbeError(
                f"The commas in this command make several protocols for the one folder {experiment.study.out}. "
                "Write a list in brackets ('protocol.hues=[0,20]'), or give each its own out "
                "('out=outputs/seed${protocol.seed}')."
            )


def _run_one(task: Task) -> int:
    experiment, study = task.experiment, task.experiment.study
    study.pin(experiment.shared)
    task.is_done()  # a refusal is bad input, and no failure of the task
    study.pin_stimuli(experiment.stimuli_hash())
    return 0 if task.run_in_array() else 1


def _tasks(experiments: Sequence[Experiment]) -> list[Task]:
    """Where commas make several commands for one study, each row is measured once."""
    found: dict[tuple[Study, str], Task] = {}
    for task in (Task(experiment, model) for experiment in experiments for model in experiment.models):
        first = found.setdefault((task.experiment.study, task.model.label), task)
        if first.model != task.model and not task.model.is_optional:
            raise ProbeError(f"Two models would have the label {task.model.label}. Use models=FILE.yaml.")
    return list(found.values())


def prepare(experiments: Sequence[Experiment]) -> list[Task]:
    """Sets up the studies, and returns the tasks that are left."""
    tasks = _tasks(experiments)
    tell_of_skipped(task.model for task in tasks)
    for experiment in experiments:
        if experiment.settings.report:
            check_report(experiment.study.out / "report")  # now, and not after hours of measuring
    for experiment in experiments:
        experiment.study.pin(experiment.shared)
        experiment.prepare()
        experiment.study.pin_stimuli(experiment.stimuli_hash())
    return _record_tasks(tasks)


def _record_tasks(tasks: list[Task]) -> list[Task]:
    """So that status knows of them before they start. Returns those not yet done."""
    left = [task for task in tasks if not task.is_done()]
    for task in tasks:
        if task.record.status().state != "running":
            task.record.update(**{"state": "waiting"} if task in left else {"state": "ended", "outdated": False})
    return left


def tell_of_finished(experiments: Sequence[Experiment], left: list[Task], *, error: bool = False) -> None:
    count = len(_tasks(experiments))
    to_check = sum(task.experiment.has_finished(task.model) for task in left)
    if finished := count - len(left) + to_check:
        checking = f" Loading {to_check} of them, to see that they have not changed." if to_check else ""
        say(f"{finished} of {count} already done.{checking}", error=error)


def _run_light(tasks: list[Task]) -> None:
    """On this machine, which may have no GPU. They take seconds, and an array task would hold a GPU for each."""
    on_cpu = [
        Task(configured(task.experiment.settings.model_copy(update={"device": "cpu"})), task.model) for task in tasks
    ]
    with redirect_stdout(sys.stderr):  # a script reads the plan
        LocalPool(on_cpu).run()


def _import_for_collecting(experiments: Sequence[Experiment]) -> None:
    from encoder_probe.color.spaces import srgb_to_cam16ucs

    for experiment in experiments:
        part(experiment.study.stage, "section")
    for name in ("zarr", "matplotlib.backends.backend_pdf"):
        import_module(name)
    srgb_to_cam16ucs([0.5, 0.5, 0.5])  # which imports colour-science


def _conclude(experiments: Sequence[Experiment], tasks: Sequence[Task]) -> None:
    for experiment in {each.study: each for each in experiments}.values():
        own = (task for task in tasks if task.experiment.study == experiment.study)
        experiment.conclude(is_finished=all(task.status().state == "done" for task in own))


def run_sweep(
    variants: Sequence[StageSettings],
    launcher: Launcher | None,
    finish: Callable[[list[Experiment], bool], object],
    *,
    plan_only: bool,
    baselines_here: bool,
) -> int:
    """The exit code. `finish` collects and reports, here and in an array's last task."""
    experiments = list(map(configured, variants))
    _check_one_protocol_each(experiments)
    tasks = _tasks(experiments)
    numbering = Numbering(variants, tasks)
    if variants[0].array_task is not None:
        return _run_one(numbering.task(variants[0].array_task))

    if launcher:
        launcher.check()
    left = queued = prepare(experiments)
    if baselines_here or (launcher and not plan_only):
        queued = [task for task in left if not task.experiment.is_light(task.model)]
        _run_light([task for task in left if task not in queued])
    if plan_only:
        _conclude(experiments, left)
        say(str(variants[0].out / "logs"))
        numbering.save()
        for task in queued:
            say(f"{numbering.number(task)} {task.model.label}")
        return 0
    tell_of_finished(experiments, left)
    studies = list({experiment.study: experiment for experiment in experiments}.values())
    finish_all = partial(finish, studies, variants[0].report)
    if queued and launcher:
        launcher.run(queued, finish_all)
    else:
        LocalPool(queued).run(partial(_import_for_collecting, studies))
    finish_all()
    _conclude(experiments, left)
    done = [task for task in left if task.status().state == "done"]
    kept = [record for task in done if (record := task.record.read()).get("state") == "failed"]
    for record in kept:
        say(f"{record['label']} keeps its earlier result. {record['cause']}", error=True)
    unknown = {task.model.label: task.status() for task in left if task.record.read().get("hidden") == "unknown"}
    print_statuses(unknown, error=True)  # this once only: the study does not list them
    return 1 if kept or done != left else 0
