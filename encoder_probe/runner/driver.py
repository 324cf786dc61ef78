"""A sweep from start to end, for the command line and for `probe`: check, prepare, execute, finish."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError, did_you_mean
from encoder_probe.experiments import Stage, find_stage
from encoder_probe.hashing import sha256
from encoder_probe.model_spec import ModelSpec
from encoder_probe.models.weights.checkpoint_paths import tell_of_skipped
from encoder_probe.runner.task import Executor, Task
from encoder_probe.stage_settings.common import StageSettings
from encoder_probe.stages.plan import Plan, Step
from encoder_probe.stages.vlm import VlmStage
from encoder_probe.store.changes import complete_change
from encoder_probe.store.files import read_json, write_json
from encoder_probe.store.records import recorded_labels
from encoder_probe.store.study import Store, check_report


class _Command(NamedTuple):
    """One combination of the values that a command line's commas give."""

    stage: Stage
    settings: StageSettings
    models: tuple[ModelSpec, ...]

    @property
    def store(self) -> Store:
        return self.stage.store(self.settings.out)


class Sweep:
    """The tasks of one command, whose commas may have made several `variants` of the settings.

    Making it refuses all that can be refused, and writes nothing.
    """

    def __init__(self, variants: Sequence[StageSettings]) -> None:
        variants = [settings.among(variants) for settings in variants]
        self._commands = [_Command(find_stage(settings.stage), settings, settings.named()) for settings in variants]
        self.studies: dict[Store, StageSettings] = {}  # each with the last settings for it
        self._protocols: dict[Store, dict[str, Any]] = {}
        self._tasks: dict[tuple[Store, str], Task] = {}  # by the row's study and label
        for command in self._commands:
            self._add(command)
        self._check_controls()
        self.tasks = list(self._tasks.values())

    def _add(self, command: _Command) -> None:
        stage, settings, models = command
        complete_change(settings.out)
        store = command.store
        shared = stage.shared(settings)
        store.check(shared)
        stage.check(settings, models)
        if self._protocols.setdefault(store, shared) != shared:
            raise ProbeError(
                f"The commas in this command make several protocols for the one folder {store.out}. "
                "Write a list in brackets ('protocol.hues=[0,20]'), or give each its own out "
                "('out=outputs/seed${protocol.seed}')."
            )
        self.studies[store] = settings
        for model in models:  # where several commands name a row, it is measured once
            first = self._tasks.setdefault((store, model.label), Task(settings, model))
            if first.model != model and not model.is_optional:
                raise ProbeError(f"Two models would have the label {model.label}. Use models=FILE.yaml.")

    def _check_controls(self) -> None:
        for (store, label), task in self._tasks.items():
            control = task.model.compared_with
            if not control or (store, control) in self._tasks:
                continue
            labels = recorded_labels(store)
            labels += [other.model.label for other in self._tasks.values() if other.store == store]
            if control not in labels:
                raise ProbeError(f"The control of {label}, {control}, is no row here.{did_you_mean(control, labels)}")

    def prepare(self) -> list[tuple[Task, Plan]]:
        """Set up the studies, record the tasks so that status knows of them, and return those left with their plans."""
        tell_of_skipped(task.model for task in self.tasks)
        for settings in self.studies.values():
            if settings.report:
                check_report(settings.out / "report")  # now, and not after hours of measuring

        plans: dict[tuple[Store, str], Plan] = {}
        for command in self._commands:
            stage, settings, models = command
            stage.pin(settings, models)
            for model, plan in zip(models, stage.prepare(settings, models), strict=True):
                plans.setdefault((command.store, model.label), plan)

        left = []
        for row, task in self._tasks.items():
            is_done = plans[row].step is Step.SKIP
            if not is_done:
                left.append((task, plans[row]))
            if task.record.status().state == "running":
                continue
            if is_done:
                task.record.update(state="ended", outdated=False)
            else:
                task.record.update(state="waiting")
        return left

    def conclude(self, left: Collection[Task]) -> None:
        """Write what the command asked for besides the cubes."""
        for store, settings in self.studies.items():
            stage = find_stage(settings.stage)
            if isinstance(stage, VlmStage) and stage.conclude:
                is_done = all(task.status().state == "done" for task in left if task.store == store)
                stage.conclude(store, settings, is_done)

    def run(self, execute: Executor, finish: Callable[[], object]) -> list[Task]:
        """Execute what is left, and return those tasks. `finish` collects and reports."""
        plans = self.prepare()
        left = [task for task, _ in plans]
        to_check = sum(plan.step is Step.VERIFY for _, plan in plans)
        finished = len(self.tasks) - len(left) + to_check
        if finished:
            checking = f" Loading {to_check} of them, to see that they have not changed." if to_check else ""
            notice(f"{finished} of {len(self.tasks)} already done.{checking}")
        execute(left, finish)
        finish()
        self.conclude(left)
        return left


class Numbering:
    """The numbers of an array's tasks. A pattern may match more checkpoints later, and those follow."""

    def __init__(self, variants: Sequence[StageSettings], tasks: Sequence[Task]) -> None:
        for_any_task = [settings.model_copy(update={"array_task": None}) for settings in variants]
        command = sha256(repr(for_any_task))
        self._path: Path = variants[0].out / "parts" / "plans" / f"{command[:16]}.json"
        self._tasks = {self._name(task): task for task in tasks}
        numbered_before = read_json(self._path) or ()
        self._names = list(dict.fromkeys([*numbered_before, *self._tasks]))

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
