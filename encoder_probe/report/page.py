"""Builds OUT/report/index.html: an overview, a view for each stage that has a cube, and the methods."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from encoder_probe.experiments import Stage, stages_in
from encoder_probe.report import sources
from encoder_probe.report.any_scores import card_latex
from encoder_probe.report.card import cards_of, for_page
from encoder_probe.report.exports import export_table, linked_files, write
from encoder_probe.report.templates import page_template, section_macros
from encoder_probe.report.views import CACHE, View, cache_file, view_of
from encoder_probe.scores.design import Design
from encoder_probe.scores.table import for_users
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.store.cubes import open_cube, open_rows
from encoder_probe.store.files import clear_scratch, locked, remove
from encoder_probe.store.records import recorded_labels
from encoder_probe.store.study import Store, check_report, check_writable
from encoder_probe.tabular.writing import to_csv
from encoder_probe.wording import count


@dataclass(frozen=True)
class _StageOnPage:
    """A stage's view, with the parts that can change while its cube does not."""

    name: str
    view: View | None  # None until the stage has a cube
    across_stages: str  # HTML
    unfinished: dict[str, str]  # by label, what is the matter
    warnings: list[str]


def _across_stages(stage: Stage, store: Store, folder: Path) -> str:
    """Give the HTML of the tables that also need other stages' cubes. They are quick, and are always made again."""
    if not isinstance(stage, EncoderStage) or stage.across is None:
        return ""
    tables = stage.across(store.out, open_cube(store.cube))
    shown = {key: export_table(folder, key, table) for key, table in tables.items()}
    return section_macros(stage.name).across_stages(shown)


def _drawn_names(store: Store) -> list[str]:
    """List what a stage's figures may draw: its runs, its conditions and its rows."""
    rows = open_rows(store)
    design = Design.of(rows)
    return list(dict.fromkeys([*design.curves.series, *design.rows, *rows[store.layout.row].values]))


def _unfinished(stage: Stage, store: Store, collected: list[str]) -> dict[str, str]:
    unfinished = {}
    for label in recorded_labels(store):
        status = stage.status(store, label)
        if status.state != "done":
            unfinished[label] = f"{status.state}: {status.detail}"
        elif label not in collected:
            unfinished[label] = "finished, but not collected yet (stage=collect)"
    return unfinished


def _stage_on_page(stage: Stage, store: Store, folder: Path, names: Mapping[str, list[str]]) -> _StageOnPage:
    view = view_of(stage, store, folder, names) if store.cube.exists() else None
    unfinished = _unfinished(stage, store, view.rows if view else [])
    warnings = [f"{count(len(unfinished), 'model')} not finished."] if unfinished else []
    across_stages = ""
    if view:
        warnings += view.warnings
        across_stages = _across_stages(stage, store, folder)
    return _StageOnPage(stage.name, view, across_stages, unfinished, warnings)


def _overview(views: list[View], folder: Path) -> list[dict[str, Any]]:
    """Write the study's scores and its card beside the page, and lay the card out."""
    tables = [pd.DataFrame(view.scores) for view in views if view.scores["model"]]
    if not tables:
        return []
    table = pd.concat(tables, ignore_index=True)
    cards = cards_of(table)
    write(folder / "tables/scores.csv", to_csv(for_users(table)).encode())
    write(folder / "tables/card.tex", card_latex(cards).encode())
    return [for_page(card, with_yardsticks=False) for card in cards]


def _render(out: Path, stages: list[_StageOnPage], folder: Path) -> str:
    stages_by_warning: dict[str, list[_StageOnPage]] = {}
    for stage in stages:
        for warning in stage.warnings:
            stages_by_warning.setdefault(warning, []).append(stage)
    views = [stage.view for stage in stages if stage.view]
    return page_template().render(
        study=out.resolve().name,
        stages=[stage for stage in stages if stage.view],
        cards=_overview(views, folder),
        warnings=stages_by_warning,
        versions=sources.own_versions(),
        citation=sources.own_citation(),
    )


def _exports(folder: Path) -> set[Path]:
    """List the files that the stored page links to."""
    page = folder / "index.html"
    if not page.exists():
        return set()
    return linked_files(folder, page.read_text(encoding="utf-8", errors="replace"))


def _replace_page(folder: Path, html: str, stages: list[_StageOnPage]) -> None:
    """Write the page, and remove the exports and cached views of rows and stages that are gone."""
    earlier_files = _exports(folder) | set((folder / CACHE).glob("*.json"))
    write(folder / "index.html", html.encode(errors="replace"))
    needed_files = linked_files(folder, html) | {cache_file(folder, stage.name) for stage in stages if stage.view}
    for path in earlier_files - needed_files:
        path.unlink(missing_ok=True)


def remove_report(out: Path) -> None:
    folder = out / "report"
    check_report(folder)
    for path in (*_exports(folder), folder / "index.html", folder / CACHE):
        remove(path)


def build_report(out: Path) -> Path:
    folder = out / "report"
    check_report(folder)
    check_writable(folder)
    folder.mkdir(exist_ok=True)
    # The figures' matrices are small, and BLAS threads that wait for a busy core would make them several times slower.
    with locked(folder / ".lock"), threadpool_limits(1, "blas"):
        for place in (folder, folder / "figures", folder / "tables", folder / CACHE):
            clear_scratch(place)
        stores = [(stage, stage.store(out)) for stage in stages_in(out)]
        names = {stage.name: _drawn_names(store) for stage, store in stores if store.cube.exists()}
        stages = [_stage_on_page(stage, store, folder, names) for stage, store in stores]
        _replace_page(folder, _render(out, stages, folder), stages)
    return folder / "index.html"
