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

    parts = (part for task in tasks for part in task.parts)
    own = {f"encoder_probe.experiments.{task.stage.name}.section" for task in parts if not task.stage.source}
    for name in (*own, "zarr", "matplotlib.backends.backend_pdf"):
        import_module(name)
    srgb_to_cam16ucs([0.5, 0.5, 0.5])  # which imports colour-science


def in_pool(tasks: Sequence[Task], _: Callable[[], object]) -> None:
    LocalPool(tasks).run(partial(_import_for_collecting, tasks))


def _after_baselines(tasks: Sequence[Task], here: Executor) -> list[Task]:
    """Run the encoder baselines on this machine, and return the other tasks. An array would hold a GPU for each."""
    light = [task for task in tasks if task.model.is_baseline and isinstance(task.stage, EncoderStage)]
    with redirect_stdout(sys.stderr):  # a script reads the plan
        here([Task(task.settings.model_copy(update={"device": "cpu"}), task.model) for task in light], lambda: None)
    return [task for task in tasks if task not in light]


def _announce(left: Sequence[Task], tell: Callable[[str], None]) -> None:
    """Say what each study has left to do."""
    for store in dict.fromkeys(task.store for task in left):
        own = [task for task in left if task.store == store]
        stage: Any = own[0].stage
        models = [task.model for task in own if not task.model.is_baseline]
        who = [(len(models), "model"), (len(own) - len(models), "baseline")]
        told = f"stage={stage.name}: {some_of([count(*each) for each in who if each[0]])} to run, into {store.out}"
        work = stage.work(own[0].settings, models) if models else ""
        tell(f"{told}: {work}." if work else f"{told}.")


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
    is_well = True
    for task in left:
        status = task.status()
        state = task.record.read()
        if status.state == "done" and state.state == "failed":
            notice(f"{state.label} keeps its earlier result. {state.cause}")
        if state.hidden == "unknown":
            notice(collecting.status_line(state.label, status))
        is_well &= status.state == "done" and state.state != "failed"
    return 0 if is_well else 1


def _stages_of(settings: StageSettings) -> Sequence[StageSettings]:
    return settings.stages() if isinstance(settings, CardSettings) else [settings]


def run_sweep(
    variants: Sequence[StageSettings],
    launcher: Launcher | None,
    here: Executor,
    *,
    plan_only: bool,
    baselines_here: bool,
) -> int:
    """Return the exit code. `here` runs tasks on this machine."""
    is_card = any(isinstance(each, CardSettings) for each in variants)
    variants = [each for given in variants for each in _stages_of(given.among(variants))]
    sweep = Sweep(variants)
    gate.check_in_advance(sweep.tasks)

    def for_executor(tasks: Sequence[Task]) -> list[Task]:
        return chained(tasks, sweep.tasks) if is_card else list(tasks)

    numbering = Numbering(variants, for_executor(sweep.tasks))
    if (number := variants[0].array_task) is not None:
        task = numbering.task(number)
        for part in task.parts:
            part.stage.pin(part.settings, [part.model])
            part.plan()  # a refusal is bad input, and no failure of the task
        return 0 if task.run_in_array() else 1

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
    code = _exit_code(sweep.run(execute, partial(collecting.finish, studies, variants[0].report)))
    gate.check_tasks(sweep.tasks, is_whole=code == 0)
    return code
