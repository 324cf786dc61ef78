"""A sweep from start to end, for the command line and for `probe`: check, prepare, execute, finish."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.experiments import find_stage
from encoder_probe.hashing import sha256
from encoder_probe.models.weights.checkpoint_paths import tell_of_skipped
from encoder_probe.runner.task import Executor, Task
from encoder_probe.stage_settings.common import StageSettings
from encoder_probe.stages.plan import Plan, Step
from encoder_probe.stages.vlm import VlmStage
from encoder_probe.store.changes import complete_change
from encoder_probe.store.files import read_json, write_json
from encoder_probe.store.records import recorded_labels
from encoder_probe.store.study import Store, check_report


class Sweep:
    """The tasks of one command, whose commas may have made several `variants` of the settings.

    Making it refuses all that can be refused, and writes nothing.
    """

    def __init__(self, variants: Sequence[StageSettings]) -> None:
        variants = [each.among(variants) for each in variants]
        self._commands = [(find_stage(each.stage), each, each.named()) for each in variants]
        self.studies: dict[Store, StageSettings] = {}  # each with the last settings for it
        protocols: dict[Store, dict[str, Any]] = {}
        tasks: dict[tuple[Store, str], Task] = {}
        for stage, settings, models in self._commands:
            complete_change(settings.out)
            store = stage.store(settings.out)
            shared = stage.shared(settings)
            store.check(shared)
            stage.check(settings, models)
            if protocols.setdefault(store, shared) != shared:
                raise ProbeError(
                    f"The commas in this command make several protocols for the one folder {store.out}. "
                    "Write a list in brackets ('protocol.hues=[0,20]'), or give each its own out "
                    "('out=outputs/seed${protocol.seed}')."
                )
            self.studies[store] = settings
            for model in models:  # where several commands name a row, it is measured once
                first = tasks.setdefault((store, model.label), Task(settings, model))
                if first.model != model and not model.is_optional:
                    raise ProbeError(f"Two models would have the label {model.label}. Use models=FILE.yaml.")
        self.tasks = list(tasks.values())
        for (store, label), task in tasks.items():
            if (control := task.model.compared_with) and (store, control) not in tasks:
                known = [*recorded_labels(store), *(each for own, each in tasks if own == store)]
                if control not in known:
                    raise ProbeError(
                        f"The control of {label}, {control}, is no row here.{did_you_mean(control, known)}"
                    )

    def prepare(self) -> list[tuple[Task, Plan]]:
        """Set up the studies, record the tasks so that status knows of them, and return those left with their plans."""
        tell_of_skipped(task.model for task in self.tasks)
        for settings in self.studies.values():
            if settings.report:
                check_report(settings.out / "report")  # now, and not after hours of measuring
        for stage, settings, models in self._commands:
            stage.pin(settings, models)
            stage.prepare(settings, models)
        plans = [(task, task.plan()) for task in self.tasks]
        for task, plan in plans:
            if task.record.status().state == "running":
                continue
            if plan.step is Step.SKIP:
                task.record.update(state="ended", outdated=False)
            else:
                task.record.update(state="waiting")
        return [(task, plan) for task, plan in plans if plan.step is not Step.SKIP]

    def conclude(self, left: Collection[Task]) -> None:
        """Write what the command asked for besides the cubes."""
        for store, settings in self.studies.items():
            stage = find_stage(settings.stage)
            if isinstance(stage, VlmStage) and stage.conclude:
                stage.conclude(
                    store, settings, all(task.status().state == "done" for task in left if task.store == store)
                )

    def run(self, execute: Executor, finish: Callable[[], object]) -> list[Task]:
        """Execute what is left, and return those tasks. `finish` collects and reports."""
        plans = self.prepare()
        left = [task for task, _ in plans]
        to_check = sum(plan.step is Step.VERIFY for _, plan in plans)
        if finished := len(self.tasks) - len(left) + to_check:
            checking = f" Loading {to_check} of them, to see that they have not changed." if to_check else ""
            notice(f"{finished} of {len(self.tasks)} already done.{checking}")
        execute(left, finish)
        finish()
        self.conclude(left)
        return left


class Numbering:
    """The numbers of an array's tasks. A pattern may match more checkpoints later, and those follow."""

    def __init__(self, variants: Sequence[StageSettings], tasks: Sequence[Task]) -> None:
        command = sha256(repr([each.model_copy(update={"array_task": None}) for each in variants]))
        self._path: Path = variants[0].out / "parts" / "plans" / f"{command[:16]}.json"
        self._tasks = {self._name(task): task for task in tasks}
        self._names = list(dict.fromkeys([*(read_json(self._path) or ()), *self._tasks]))

    @staticmethod
    def _name(task: Task) -> str:
        return f"{task.model.label} in {task.store.parts}"

    def save(self) -> None:
        if any(task.model.checkpoint for task in self._tasks.values()):
            self._path.parent.mkdir(exist_ok=True)
            write_json(self._path, self._names)

    def number(self, task: Task) -> int:
        return self._names.index(self._name(task))

    def task(self, number: int) -> Task:
        if number >= len(self._names):
            raise ProbeError(f"array_task must be a whole number from 0 to {len(self._names) - 1}, not {number}.")
        if self._names[number] not in self._tasks:
            raise ProbeError(f"The checkpoint of task {number} is gone: {self._names[number]}.")
        return self._tasks[self._names[number]]
