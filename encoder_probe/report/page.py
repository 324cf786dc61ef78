"""Builds OUT/report/index.html: an overview, a view for each stage that has a cube, and the methods."""

from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from encoder_probe.experiments import experiments_in
from encoder_probe.report.exports import write
from encoder_probe.report.views import KEPT, across_stages, linked_files, templates, view_of
from encoder_probe.stage.experiment import Experiment
from encoder_probe.store.locks import locked
from encoder_probe.store.ownership import check_report, check_writable
from encoder_probe.store.scratch import clear_scratch, remove
from encoder_probe.wording import count


def _stage(experiment: Experiment, folder: Path) -> dict[str, Any]:
    view = view_of(experiment, folder) if experiment.study.cube.exists() else None
    unfinished = {}
    for label, status in experiment.statuses().items():
        if status.state != "done":
            unfinished[label] = f"{status.state}: {status.detail}"
        elif not view or label not in view.rows:
            unfinished[label] = "finished, but not collected yet (stage=collect)"
    warnings = [f"{count(len(unfinished), 'model')} not finished."] * bool(unfinished) + (view.warnings if view else [])
    more = across_stages(experiment, folder) if view else ""
    return {"name": experiment.study.stage, "view": view, "more": more, "unfinished": unfinished, "warnings": warnings}


def _exports(folder: Path) -> set[Path]:
    """The files that the page links to."""
    page = folder / "index.html"
    return linked_files(folder, page.read_text(encoding="utf-8", errors="replace")) if page.exists() else set()


def remove_report(out: Path) -> None:
    check_report(folder := out / "report")
    for path in (*_exports(folder), folder / "index.html", folder / KEPT):
        remove(path)


def build_report(out: Path) -> Path:
    folder = out / "report"
    check_report(folder)
    check_writable(folder)
    folder.mkdir(exist_ok=True)
    # The figures' matrices are small, and BLAS threads that wait for a busy core would make them several times slower.
    with locked(folder / ".lock"), threadpool_limits(1, "blas"):
        for each in (folder, folder / "figures", folder / "tables", folder / KEPT):
            clear_scratch(each)
        stages, warnings = [_stage(each, folder) for each in experiments_in(out)], dict[str, list[Any]]()
        for stage in stages:
            for warning in stage["warnings"]:
                warnings.setdefault(warning, []).append(stage)
        shown = [stage for stage in stages if stage["view"]]
        page = (
            templates()
            .get_template("report/assets/page.html")
            .render(study=out.resolve().name, stages=shown, warnings=warnings)
        )
        stale = _exports(folder) | set((folder / KEPT).glob("*.json"))  # of a row or a stage that is gone
        write(folder / "index.html", page.encode(errors="replace"))
        for path in stale - linked_files(folder, page) - {folder / KEPT / f"{stage['name']}.json" for stage in shown}:
            path.unlink(missing_ok=True)
    return folder / "index.html"
