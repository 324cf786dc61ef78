"""Builds a study's cubes from what is finished, and says what is not."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoder_probe.console import notice, print_frame, say
from encoder_probe.experiments import Stage, battery, find_stage
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.store import rows
from encoder_probe.store.files import locked
from encoder_probe.store.records import Record, Status, recorded_labels
from encoder_probe.store.results import RESULT
from encoder_probe.store.study import Store, new_removed_folder, only_in_cube

if TYPE_CHECKING:
    import xarray as xr


def statuses(stage: Stage, store: Store) -> dict[str, Status]:
    return {label: stage.status(store, label) for label in recorded_labels(store)}


def _done_labels(stage: Stage, store: Store) -> set[str]:
    return {label for label, status in statuses(stage, store).items() if status.state == "done"}


def status_line(label: str, status: Status) -> str:
    return f"  {status.state:8} {label}" + (f": {status.detail}" if status.detail else "")


def labelled_cube(stage: Stage, store: Store, cube: "xr.Dataset") -> "xr.Dataset":
    """Give a cube the attributes and descriptions that every one has."""
    attributes = {
        "stage": stage.name,
        "stimuli_sha256": stage.stimuli_hash(store),
        "written_by": version("encoder_probe"),
    }
    if stage.source:
        attributes["stage_source"] = stage.source
    return stage.schema.described(cube).assign_attrs(attributes | {"protocol": store.settings()})


def _collected(stage: Stage, store: Store) -> "xr.Dataset | None":
    """Collect a cube that can take the stored one's place with no loss."""
    from encoder_probe.store.cubes import stored_rows

    stored = stored_rows(store)
    cube = stage.collect(store)
    if cube is None:
        return None
    if lost := [label for label in stored or () if label not in cube[store.layout.row]]:
        raise only_in_cube(store, lost)
    if stored is None and store.cube.exists():  # without locks, another run may be between its two renames
        old_cube = new_removed_folder(store.out) / store.cube.name
        shutil.copytree(store.cube, old_cube)
        notice(f"{store.cube} was damaged, and is built again from the study's results. The old one is {old_cube}.")
    return labelled_cube(stage, store, cube)


def store_cube(stage: Stage, store: Store) -> "xr.Dataset | None":
    """Collect and write the cube. Return None where there was nothing to collect."""
    from encoder_probe.store.cubes import write_cube

    store.check_writable()
    store.parts.mkdir(parents=True, exist_ok=True)
    cube = None
    with locked(store.cube_lock):
        # Without locks, this cube may have replaced a later one, so it goes on until no model has finished meanwhile.
        collected = None
        while (done := _done_labels(stage, store)) != collected:
            collected = done
            cube = _collected(stage, store)
            if cube is not None:
                store.pin_stimuli(cube.attrs["stimuli_sha256"])
                write_cube(cube, store.cube)
    return cube


def _is_current(store: Store, new_labels: Sequence[str]) -> bool:
    """Tell whether no row but these has finished since the cube was written."""
    written = (store.cube / "zarr.json").stat().st_mtime_ns
    new_results = set()
    for label in new_labels:
        new_results.add(store.file(label, RESULT))
        new_results |= {part.store.file(part.label, RESULT) for part in rows.parts_of(store, label)}
    results: list[Path] = []
    for study in (store, *store.variants()):
        results += study.parts.glob(f"*{RESULT}")
    return all(path in new_results or path.stat().st_mtime_ns < written for path in results)


def add_to_cube(stage: EncoderStage[Any], store: Store, labels: Sequence[str]) -> "xr.Dataset | None":
    """Bring the cube up to date, and return one that has these rows, as far as they are finished.

    Where they only add to the stored cube, its other rows are neither read nor written.
    """
    from encoder_probe.store.cubes import append_rows, stored_rows

    with locked(store.cube_lock), suppress(FileNotFoundError):  # another run may be swapping the cube
        stored = set(stored_rows(store) or ())
        new = [label for label in labels if label not in stored]
        can_append = stored and new and _is_current(store, new)
        cube = stage.collect(store, labels) if can_append else None
        if cube is not None:
            cube = labelled_cube(stage, store, cube)
            new_rows = cube.isel(encoder=cube.encoder.isin(new).values)
            if append_rows(new_rows, store.cube, "encoder"):
                return cube
    return store_cube(stage, store)


def _print_scores(stage: Stage, cube: "xr.Dataset") -> None:
    from encoder_probe.scores.table import for_terminal
    from encoder_probe.sections.encoder import means
    from encoder_probe.stages.judging import finding_of, verdicts_of

    if verdicts := verdicts_of(stage, cube):
        print_frame(for_terminal(verdicts))
    elif stage.scores is None:
        print_frame(means(cube, stage.schema))
    if finding := finding_of(stage, cube, verdicts):
        say("Finding: " + "\n".join(finding))


def collect(stage: Stage, store: Store) -> bool:
    """Store the cube, and print its scores and what it lacks. Return False where there was nothing to collect."""
    cube = store_cube(stage, store)
    if cube is not None:
        # An outdated row stays in the cube, since it may be all that is left of the earlier model.
        row = store.layout.row
        if current := [label for label in cube[row].values if not Record(store, label).read().outdated]:
            _print_scores(stage, cube.sel({row: current}))
        for warning in stage.warnings(cube):
            notice(warning)
        say(f"Cube: {store.cube}")
    lines = [status_line(label, status) for label, status in statuses(stage, store).items() if status.state != "done"]
    if lines:
        notice("\n".join([f"Not finished in {store.out} ({store.stage}):", *lines]))
    return cube is not None


def write_report(out: Path) -> Path:
    from encoder_probe.report.page import build_report

    return build_report(out)


def show_card(out: Path) -> None:
    """Print the study's colour card and write it as Markdown, if it has one."""
    if not (out / battery.FILE).exists() and not any(part.is_in(out) for part in battery.PARTS):
        return  # before the report's slow imports
    from encoder_probe.report.card_text import TextCard

    card = TextCard(out)
    path = card.write()
    if card:
        table, key = card.for_terminal()
        print_frame(table)
        say(f"{key}\nCard: {path}")


def finish(studies: Iterable[tuple[str, Path]], with_report: bool) -> bool:
    """Collect each named stage in its `out`, and build the reports. Return False where there was nothing to collect."""
    stages = [(find_stage(name), out) for name, out in studies]
    collected = [out for stage, out in stages if collect(stage, stage.store(out))]
    for out in dict.fromkeys(collected):
        if with_report:
            say(f"Report: {write_report(out)}")
        show_card(out)
    return bool(collected)
