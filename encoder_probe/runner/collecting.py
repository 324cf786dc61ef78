"""Builds a study's cube from what is finished, and says what is not."""

import shutil
from collections.abc import Mapping
from typing import TYPE_CHECKING

from encoder_probe.console import print_frame, say
from encoder_probe.experiments import part
from encoder_probe.stage.experiment import Experiment
from encoder_probe.store.locks import locked
from encoder_probe.store.records import Record, Status
from encoder_probe.store.study import Study, new_removed_folder, only_in_cube

if TYPE_CHECKING:
    import xarray as xr


def print_statuses(statuses: Mapping[str, Status], *, error: bool = False) -> None:
    for label, status in statuses.items():
        say(f"  {status.state:8} {label}" + (f": {status.detail}" if status.detail else ""), error=error)


def _done(experiment: Experiment) -> set[str]:
    return {label for label, each in experiment.statuses().items() if each.state == "done"}


def _stored_rows(experiment: Experiment) -> list[str] | None:
    """List the rows of its cube. None where the cube is too damaged to tell."""
    from encoder_probe.store.cubes import previous_cube

    if not experiment.study.cube.exists():
        return []
    cube = previous_cube(experiment.study.cube, [experiment.row])
    return None if cube is None else cube[experiment.row].values.tolist()


def _set_aside(study: Study) -> None:
    if study.cube.exists():  # without locks, another run may be between its two renames
        shutil.copytree(study.cube, kept := new_removed_folder(study.out) / study.cube.name)
        say(
            f"{study.cube} was damaged, and is built again from the study's results. The old one is {kept}.", error=True
        )


def _collected(experiment: Experiment) -> "xr.Dataset | None":
    """Collect a cube that can take the stored one's place with no loss."""
    study, stored, cube = experiment.study, _stored_rows(experiment), experiment.collect()
    if cube is None:
        return None
    if stored is None:
        _set_aside(study)
    elif lost := [label for label in stored if label not in cube[experiment.row]]:
        raise only_in_cube(study, lost)
    return cube


def store_cube(experiment: Experiment) -> "xr.Dataset | None":
    """Collect and write the cube. None where there was nothing to collect."""
    from encoder_probe.store.cubes import write_cube

    study = experiment.study
    study.check_writable()
    study.parts.mkdir(parents=True, exist_ok=True)
    with locked(study.cube_lock):
        # Without locks, this cube may have replaced a later one, so it goes on until no model has finished meanwhile.
        collected, cube = None, None
        while (done := _done(experiment)) != collected:
            collected, cube = done, _collected(experiment)
            if cube is not None:
                cube.attrs["stimuli_sha256"] = experiment.stimuli_hash()
                study.pin_stimuli(cube.attrs["stimuli_sha256"])
                write_cube(cube, study.cube)
    return cube


def collect(experiment: Experiment) -> bool:
    """Stores the cube, and prints its scores and what it lacks. False where there was nothing to collect."""
    study, cube = experiment.study, store_cube(experiment)
    if cube is not None:
        # An outdated row stays in the cube, since it may be all that is left of the earlier model.
        current = [label for label in cube[experiment.row].values if not Record(study, label).is_outdated]
        if current:
            print_frame(part(study.stage, "section").summary(cube.sel({experiment.row: current})))
        for warning in experiment.warnings(cube):
            say(warning, error=True)
        say(f"Cube: {study.cube}")
    if unfinished := {label: each for label, each in experiment.statuses().items() if each.state != "done"}:
        say(f"Not finished in {study.out} ({study.stage}):", error=True)
        print_statuses(unfinished, error=True)
    return cube is not None
