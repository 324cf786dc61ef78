"""The stages that measure, from the command line: here, as a SLURM array, as one task of an array, or as a plan."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from typing import Any

from encoder_probe.console import notice, print_frame, say
from encoder_probe.experiments.battery import CardSettings
from encoder_probe.runner import collecting, gate
from encoder_probe.runner.chain import chained
from encoder_probe.runner.cluster import Launcher
from encoder_probe.runner.driver import Numbering, Sweep
from encoder_probe.runner.local import LocalPool
from encoder_probe.runner.task import Executor, Task
from encoder_probe.stage_settings.common import StageSettings
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.wording import count, some_of


def _import_for_collecting(tasks: Sequence[Task]) -> None:
    from encoder_probe.color.spaces import srgb_to_cam16ucs

    parts = [part for task in tasks for part in task.parts]
    for name in {part.stage.name for part in parts if not part.stage.source}:
        import_module(f"encoder_probe.experiments.{name}.section")
    import_module("zarr")
    import_module("matplotlib.backends.backend_pdf")
    srgb_to_cam16ucs([0.5, 0.5, 0.5])  # which imports colour-science


def in_pool(tasks: Sequence[Task], _: Callable[[], object]) -> None:
    LocalPool(tasks).run(partial(_import_for_collecting, tasks))


def _after_baselines(tasks: Sequence[Task], here: Executor) -> list[Task]:
    """Run the encoder baselines on this machine, and return the other tasks. An array would hold a GPU for each."""
    baselines = [task for task in tasks if task.model.is_baseline and isinstance(task.stage, EncoderStage)]
    on_cpu = [Task(task.settings.model_copy(update={"device": "cpu"}), task.model) for task in baselines]
    with redirect_stdout(sys.stderr):  # a script reads the plan
        here(on_cpu, lambda: None)
    return [task for task in tasks if task not in baselines]


def _announce(left: Sequence[Task], tell: Callable[[str], None]) -> None:
    """Say what each study has left to do."""
    for store in dict.fromkeys(task.store for task in left):
        tasks = [task for task in left if task.store == store]
        stage: Any = tasks[0].stage
        models = [task.model for task in tasks if not task.model.is_baseline]
        numbers = {"model": len(models), "baseline": len(tasks) - len(models)}
        rows = some_of([count(number, noun) for noun, number in numbers.items() if number])
        line = f"stage={stage.name}: {rows} to run, into {store.out}"
        work = stage.work(tasks[0].settings, models) if models else ""
        tell(f"{line}: {work}." if work else f"{line}.")


def _tell_costs(left: Sequence[Task], launcher: Launcher | None) -> None:
    from encoder_probe.cli.limits import Forecast

    rows = [(task.model, task.settings) for task in left if not task.model.is_baseline]
    if not rows:
        return
    forecast = Forecast.of(rows, launcher, left[0].settings.device)
    with redirect_stdout(sys.stderr):  # a script reads the plan
        print_frame(forecast.table())
    for line in forecast.remarks():
        notice(line)
    for line in forecast.problems():
        notice(f"PROBLEM: {line}")
    if unchecked := forecast.unchecked():
        notice(f"Not known offline: {'; '.join(unchecked)}.")


def _exit_code(left: Sequence[Task]) -> int:
    """Tell of the failures that the study's status does not show."""
    code = 0
    for task in left:
        status = task.status()
        record = task.record.read()
        if status.state == "done" and record.state == "failed":
            notice(f"{record.label} keeps its earlier result. {record.cause}")
        if record.hidden == "unknown":
            notice(collecting.status_line(record.label, status))
        if status.state != "done" or record.state == "failed":
            code = 1
    return code


def _by_stage(variants: Sequence[StageSettings]) -> list[StageSettings]:
    """Replace a card's settings by those of its stages."""
    by_stage: list[StageSettings] = []
    for settings in variants:
        settings = settings.among(variants)
        by_stage += settings.stages() if isinstance(settings, CardSettings) else [settings]
    return by_stage


def _run_array_task(task: Task) -> int:
    for part in task.parts:
        part.stage.pin(part.settings, [part.model])
        part.plan()  # raises a refusal here, since that is bad input and no failure of the task
    return 0 if task.run_in_array() else 1


def run_sweep(
    variants: Sequence[StageSettings],
    launcher: Launcher | None,
    here: Executor,
    *,
    plan_only: bool,
    baselines_here: bool,
) -> int:
    """Return the exit code. `here` runs tasks on this machine."""
    is_card = any(isinstance(settings, CardSettings) for settings in variants)
    variants = _by_stage(variants)
    sweep = Sweep(variants)
    gate.check_in_advance(sweep.tasks)

    def for_executor(tasks: Sequence[Task]) -> list[Task]:
        return chained(tasks, sweep.tasks) if is_card else list(tasks)

    numbering = Numbering(variants, for_executor(sweep.tasks))
    if variants[0].array_task is not None:
        return _run_array_task(numbering.task(variants[0].array_task))

    if launcher:
        launcher.check()
    if plan_only:
        left = [task for task, _ in sweep.prepare()]
        _announce(left, notice)  # a script reads the plan
        if baselines_here:  # for slurm/submit.sh, whose jobs' limits we do not know
            queued = _after_baselines(left, here)
        else:
            queued = left
            _tell_costs(left, launcher)
        sweep.conclude(left)
        say(str(variants[0].out / "logs"))
        numbering.save()
        for task in for_executor(queued):
            say(f"{numbering.number(task)} {task.model.label}")
        return 0

    def execute(tasks: Sequence[Task], finish: Callable[[], object]) -> None:
        _announce(tasks, say)
        if not launcher:
            here(for_executor(tasks), finish)
        elif queued := _after_baselines(tasks, here):
            launcher.run(for_executor(queued), finish)

    studies = [(settings.stage, settings.out) for settings in sweep.studies.values()]
    finish = partial(collecting.finish, studies, variants[0].report)
    code = _exit_code(sweep.run(execute, finish))
    gate.check_tasks(sweep.tasks, is_whole=code == 0)
    return code
