"""A sweep from start to end: check everything, run what is left, collect and sum up."""

import sys
from contextlib import redirect_stdout
from typing import Any

from omegaconf import DictConfig

from encoder_probe import checks
from encoder_probe.cli import maintenance
from encoder_probe.console import say
from encoder_probe.errors import ProbeError
from encoder_probe.runner import cluster
from encoder_probe.runner.local import LocalPool
from encoder_probe.runner.task import Task
from encoder_probe.stage import Stage, stage_class
from encoder_probe.store.study import Study


def _check_before_writing(stages: list[Stage]) -> None:
    first: dict[Study, Stage] = {}
    for stage in stages:
        if stage.study.out.exists() and not stage.study.out.is_dir():
            raise ProbeError(f"out={stage.study.out} is a file; it must be a folder.")
        if first.setdefault(stage.study, stage).shared_settings() != stage.shared_settings():
            raise ProbeError(
                f"The commas in this command make several protocols for the one folder {stage.study.out}. "
                "Write a list in brackets ('protocol.hues=[0,20]'), or give each its own out "
                "('out=outputs/seed${protocol.seed}')."
            )
        stage.study.check(stage.shared_settings())


def _record_tasks(tasks: list[Task]) -> list[Task]:
    """Records the tasks, so that status knows of them before they start. Returns those not yet done."""
    left = [task for task in tasks if not task.stage.is_done(task.label)]
    for task in tasks:
        if task.record.status().state != "running":
            task.record.update(state="waiting" if task in left else "ended")
    return left


def _stages(variants: list[dict[str, Any]], **changes: Any) -> list[Stage]:
    return [stage_class(settings["stage"])(settings | changes) for settings in variants]


def _tasks(stages: list[Stage]) -> list[Task]:
    return [Task(stage, label) for stage in stages for label in stage.labels]


def _run_baselines(variants: list[dict[str, Any]]) -> None:
    """On this machine, which may have no GPU. They take seconds, and an array task would hold a GPU for each."""
    light = [task for task in _tasks(_stages(variants, device="cpu")) if task.stage.is_light(task.label)]
    if light := [task for task in light if not task.stage.is_done(task.label)]:
        with redirect_stdout(sys.stderr):  # a script reads the plan
            LocalPool(light).run()


def run_sweep(variants: list[dict[str, Any]], config: DictConfig, *, plan_only: bool, baselines_here: bool) -> int:
    stages = _stages(variants)
    tasks = _tasks(stages)
    _check_before_writing(stages)
    if (index := variants[0]["array_task"]) is not None:
        task = tasks[checks.integer("array_task", index, 0, len(tasks) - 1)]
        task.stage.study.pin(task.stage.shared_settings())
        return 0 if cluster.run_array_task(task) else 1

    cluster.check_launcher(config)
    for stage in stages:
        stage.study.pin(stage.shared_settings())
        stage.prepare()
    left = queued = _record_tasks(tasks)
    if baselines_here:
        _run_baselines(variants)
        queued = [task for task in left if not task.stage.is_light(task.label)]
    if plan_only:
        say(str(stages[0].study.out / "logs"))
        for task in queued:
            say(f"{tasks.index(task)} {task.label}")
        return 0
    if len(left) < len(tasks):
        say(f"{len(tasks) - len(left)} of {len(tasks)} already done.")
    if queued and cluster.has_launcher(config):
        cluster.run_on_cluster(queued, config)
    elif queued:
        LocalPool(queued).run()
    maintenance.finish(stage.study for stage in stages)
    return 0 if all(task.status().state == "done" for task in left) else 1
