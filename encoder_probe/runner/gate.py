"""`gate=true`: fails where a row has a fault, or a main score that is reliably worse than its control's."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from encoder_probe.console import say
from encoder_probe.errors import GateFailed, ProbeError
from encoder_probe.experiments import Stage, stages_in
from encoder_probe.runner.collecting import statuses
from encoder_probe.runner.task import Task
from encoder_probe.stages.vlm import VlmStage
from encoder_probe.store import rows
from encoder_probe.store.records import Record
from encoder_probe.store.study import Store
from encoder_probe.wording import count, some_of

if TYPE_CHECKING:
    import xarray as xr

_NOTHING_TO_CHECK = (
    "gate=true has nothing to check. Name the row to compare with as control=LABEL, "
    "or ask a VLM at least 8 colours with stage=naming."
)


@dataclass(frozen=True)
class _Check:
    what: str
    failure: str = ""


class _Rows(NamedTuple):
    """Those of one stage that the gate is to check."""

    stage: Stage
    store: Store
    labels: Collection[str]


def _of_scores(stage: Stage, cube: "xr.Dataset", labels: Collection[str], margin: float) -> Iterator[_Check]:
    """Check the conditions that have one of these rows, and a control that the user chose."""
    from encoder_probe.scores.losses import loss_beyond
    from encoder_probe.stages.judging import verdicts_of

    names = cube["encoder" if "encoder" in cube.dims else "model"].values
    for verdict in verdicts_of(stage, cube):
        if not verdict.score.main:
            continue
        for name in sorted(verdict.design.named):
            if not any(names[place] in labels for place in verdict.design.rows[name]):
                continue
            loss = loss_beyond(verdict, name, margin)
            if loss is not None:
                yield _Check(f"{verdict.score.name} of {name}", loss)


def _checks(stage: Stage, store: Store, labels: Collection[str], margin: float) -> list[_Check]:
    from encoder_probe.store.cubes import open_cube

    cube = open_cube(store.cube)
    faults = stage.faults(cube) if stage.faults else {}
    checks = [_Check(f"{stage.name} of {label}", fault) for label, fault in faults.items() if label in labels]
    return [*checks, *_of_scores(stage, cube, labels, margin)]


def _unchecked(stage: Stage, store: Store, labels: Collection[str]) -> list[str]:
    """Say what the gate was meant to see and cannot, since skipping it could pass a broken model."""
    from encoder_probe.scores.controls import named_controls, text_of
    from encoder_probe.store.cubes import open_rows, stored_rows

    collected = stored_rows(store) or ()
    gaps = [
        f"{label} is not finished and collected in stage={stage.name}"
        for label, status in statuses(stage, store).items()
        if label in labels and (status.state != "done" or label not in collected)
    ]
    if collected and not isinstance(stage, VlmStage):
        cube = open_rows(store)
        compared = named_controls(cube)
        for label, control in text_of(cube, "control").items():
            is_left_out = Record(store, control).read().hidden == "left out"  # as one with no text tower is
            if label in labels and control and not compared.get(str(label)) and not is_left_out:
                gaps.append(f"{label} cannot be compared with its control {control} in stage={stage.name}")
    return gaps


def _conclude(scope: Sequence[_Rows], margin: float, *, is_whole: bool = True) -> None:
    checks = []
    for stage, store, labels in scope:
        if store.cube.exists():
            checks += _checks(stage, store, labels, margin)
    if failures := [check.failure for check in checks if check.failure]:
        raise GateFailed("\n  ".join(["The gate fails:", *failures]))
    if not is_whole:
        say("The gate does not pass, since a model failed.", error=True)
        return
    gaps = []
    for stage, store, labels in scope:
        gaps += _unchecked(stage, store, labels)
    if gaps:
        raise ProbeError(f"The gate cannot pass: {some_of(gaps)}.")
    if not checks:
        raise ProbeError(_NOTHING_TO_CHECK)
    passed = some_of([check.what for check in checks])
    say(f"The gate passes {count(len(checks), 'check')}, with a margin of {margin:.0%}: {passed}.")


def _may_be_checked(task: Task) -> bool:
    stage = task.stage
    if isinstance(stage, VlmStage):
        return bool(stage.faults or stage.layout.companion)
    return bool(task.model.compared_with) or rows.has_work(task.store, task.model.label)  # which may name a control


def check_in_advance(tasks: Sequence[Task]) -> None:
    """Refuse a gate that is sure to have nothing to check, before anything is measured."""
    if any(task.settings.gate for task in tasks) and not any(map(_may_be_checked, tasks)):
        raise ProbeError(_NOTHING_TO_CHECK)


def check_tasks(tasks: Sequence[Task], *, is_whole: bool = True) -> None:
    """Put the rows of one command through the gate, if it asks for that. The study's other rows have had their turn."""
    gated = [task for task in tasks if task.settings.gate]
    if not gated:
        return
    labels: dict[Store, list[str]] = {}
    for task in gated:
        labels.setdefault(task.store, []).extend(rows.cube_rows(task.store, task.model.label))
    scope = {task.store: _Rows(task.stage, task.store, labels[task.store]) for task in gated}
    _conclude(list(scope.values()), gated[0].settings.gate_margin, is_whole=is_whole)


def check_study(out: Path, margin: float) -> None:
    from encoder_probe.runner.finding_rows import labels_in

    scope = []
    for stage in stages_in(out, needs_all=True):
        store = stage.store(out)
        labels = [row for label in labels_in(store) for row in rows.cube_rows(store, label)]
        scope.append(_Rows(stage, store, labels))
    _conclude(scope, margin)
