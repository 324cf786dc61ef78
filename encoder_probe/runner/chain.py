"""All the stages of one model's card, as one task: in one worker or one SLURM job, which loads the model once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from encoder_probe.monitor import Monitor
from encoder_probe.runner.task import Fault, Task
from encoder_probe.store.records import Record, Status

if TYPE_CHECKING:
    from encoder_probe.models.encoders.shared_model import SharedModel


@dataclass(frozen=True)
class Chain(Task):
    """Each stage keeps its own record and result. The chain's are those of the stage that it has come to."""

    tasks: tuple[Task, ...]

    @property
    def parts(self) -> Sequence[Task]:
        return self.tasks

    def _current(self) -> Task:
        """Find the first stage that has not ended, or else one that has failed, or else the last."""
        states = [(task, task.record.read().state) for task in self.tasks]
        for task, state in states:
            if state not in ("ended", "failed"):
                return task
        for task, state in states:
            if state == "failed":
                return task
        return self.tasks[-1]

    @property
    def record(self) -> Record:
        return self._current().record

    def status(self) -> Status:
        return self._current().status()

    def run(self, monitor: Monitor, shared_model: "SharedModel | None" = None) -> Fault | None:
        """Go on after a stage that fails in a known way. Any other fault may have spoilt the process."""
        from encoder_probe.models.encoders.shared_model import SharedModel

        shared_model = SharedModel()
        fault = None
        for place, task in enumerate(self.tasks):
            if fault and fault.kind != "explained":
                if task.record.read().state != "ended":
                    task.record.update(state="failed", cause=f"An earlier stage failed. {fault.cause}")
                continue
            part = monitor.part(task.stage.name, place, len(self.tasks))
            fault = task.run(replace(part, on_saved=task.monitor().on_saved), shared_model) or fault
        return fault


def chained(tasks: Iterable[Task], among: Sequence[Task]) -> list[Task]:
    """Replace these tasks by the chains of their models. A baseline costs nothing to load, and needs none."""
    chains: dict[object, Task] = {}
    for task in tasks:
        if task.model.is_baseline:
            chains[task.store, task.model.label] = task
            continue
        row = task.settings.out, task.model.label
        parts = tuple(other for other in among if (other.settings.out, other.model.label) == row)
        chains[row] = Chain(parts[-1].settings, parts[-1].model, parts)
    return list(chains.values())
