"""Builds OUT/report/index.html: an overview, a view for each stage that has a cube, and the methods.

A view is kept beside the page, and built again only when what it shows has changed.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
import xarray as xr
from markupsafe import Markup
from threadpoolctl import threadpool_limits

from encoder_probe.console import show
from encoder_probe.errors import ProbeError, describe
from encoder_probe.experiments import Stage, stages_in
from encoder_probe.plotting import fixed_looks, look_numbers
from encoder_probe.report import sources
from encoder_probe.report.any_scores import card_latex, stage_table, title_of
from encoder_probe.report.card import cards_of, for_page
from encoder_probe.report.exports import export_figure, export_table, write
from encoder_probe.report.score_parts import with_score_parts
from encoder_probe.scores import findings
from encoder_probe.scores.design import Design
from encoder_probe.scores.table import for_users
from encoder_probe.sections.section import Section
from encoder_probe.stages.encoder import EncoderStage
from encoder_probe.stages.judging import finding_of, headline_of, verdicts_of
from encoder_probe.store.cubes import open_cube, open_rows
from encoder_probe.store.files import clear_scratch, locked, read_json, remove
from encoder_probe.store.records import recorded_labels
from encoder_probe.store.replies import WANTED
from encoder_probe.store.study import Store, check_report, check_writable
from encoder_probe.tabular.writing import to_csv
from encoder_probe.wording import command_line, count

KEPT = ".views"  # in the report's folder
_FILES = resources.files("encoder_probe")
_PLACEHOLDERS = {
    "YOUR_PICTURES": "the picture or the folder that you gave",
    "YOUR_PAIRS.csv": "your table of judged pairs",
    "YOUR_LABELS.csv": "your table of labels",
    "YOUR_KEY_VARIABLE": "the variable that holds your key",
}


@dataclass(frozen=True)
class View:
    key: str
    title: str
    rows: list[str]
    scope: str
    about: str
    headline: str
    finding: list[str]  # paragraphs
    resolution: str
    scores: dict[str, list[Any]]  # the columns of its part of the long table
    warnings: list[str]
    commands: list[str]
    versions: list[list[str]]
    to_cite: list[str]
    results: str  # HTML
    methods: str  # HTML


def asset(name: str) -> Markup:
    return Markup((_FILES / name).read_text(encoding="utf-8"))


def _placeholders(commands: list[str]) -> dict[str, str]:
    """Say what to put in place of each word in capitals, for what a study knows only by its hash."""
    words = re.findall(r"YOUR_[A-Z_]+(?:\.csv)?", " ".join(commands))
    return {word: _PLACEHOLDERS.get(word, "your own") for word in words}


@cache
def templates() -> jinja2.Environment:
    found = jinja2.Environment(loader=jinja2.FunctionLoader(asset), autoescape=True, undefined=jinja2.StrictUndefined)
    found.filters["show"] = show
    found.globals |= {"asset": asset, "count": count, "placeholders": _placeholders}
    return found


def linked_files(folder: Path, html: str) -> set[Path]:
    return {folder / name for name in re.findall(r'<a href="((?:figures|tables)/[\w-]+\.\w+)"', html)}


def _key(stage: Stage, store: Store, looks: Mapping[str, int]) -> str:
    """Hash all that a view is made from. A cube goes by its contents, since collecting always writes it anew."""
    style = {key: value for key, value in dict.items(matplotlib.rcParams) if not key.startswith("backend")}
    digest = hashlib.sha256(json.dumps([store.cube_attributes(), style, looks], sort_keys=True, default=repr).encode())
    paths = [*store.cube.glob("*/**/*"), *store.parts.glob(f"*{WANTED}"), *store.folder("replies").glob("*.jsonl")]
    paths += [store.out / name for name in store.layout.shared]
    paths += (
        path for path in Path(str(_FILES)).rglob("*.*") if path.suffix in (".py", ".html", ".js", ".yaml", ".npz")
    )
    for path in sorted(paths):
        digest.update(path.read_bytes() if path.is_file() else b"")
    return "" if stage.source else digest.hexdigest()  # nothing tells whether the user's own section has changed


def _macros(stage: str, *, has_figures: bool = True) -> Any:
    own = f"experiments/{stage}/section.html"
    return (
        templates()
        .get_template(own if has_figures and (_FILES / own).is_file() else "report/assets/plain_section.html")
        .module
    )


def _command(stage: Stage, command: Mapping[str, object] | str) -> str:
    if isinstance(command, str):
        return f"# {command}"
    return command_line({"stage": stage.source or stage.name, **command, "out": "outputs/again"})


def _section(stage: Stage, store: Store, cube: xr.Dataset) -> Section:
    try:
        return stage.section_of(store, cube)
    except Exception as error:
        if not stage.source:
            raise
        raise ProbeError(
            f"The section of stage={stage.source} fails ({describe(error)}). Its cube is saved."
        ) from error


def _who(cube: xr.Dataset, row: str) -> str:
    """Count the rows by kind."""
    if row != "encoder":
        baselines = sum(label.startswith("baseline:") for label in cube[row].values)
        counts = {"model": cube.sizes[row] - baselines, "baseline": baselines}
    else:
        kinds = cube.paradigm.to_series().map({"baseline": "baseline", "untrained": "untrained control"})
        counts = {"encoder": int(kinds.isna().sum()), **kinds.value_counts().sort_index(ascending=False)}
    return ", ".join(count(number, kind) for kind, number in counts.items() if number)


def _build(stage: Stage, store: Store, folder: Path, key: str) -> View:
    cube = open_cube(store.cube)
    cube.attrs["protocol"] = store.completed(cube.attrs["protocol"])
    verdicts = verdicts_of(stage, cube)
    table = stage_table(stage, verdicts)
    section = with_score_parts(_section(stage, store, cube), verdicts, table)
    finding = list(filter(None, [*finding_of(stage, cube, verdicts), section.finding]))
    has_main = bool(table.main.any())
    rows = cube[store.layout.row].values.tolist()

    def name(key: str) -> str:
        return f"{stage.name}_" + re.sub(r"[^\w-]+", "_", key)

    files = {key: name(key.rpartition(".")[0]) + Path(key).suffix for key in section.files}
    for own, file in files.items():
        write(folder / "tables" / file, section.files[own])
    shown: dict[str, Any] = section.facts | {
        "files": files,
        "cube": cube,
        "protocol": cube.attrs["protocol"],
        "figures": {key: export_figure(folder, name(key), each) for key, each in section.figures.items()},
        "tables": {key: export_table(folder, name(key), each) for key, each in section.tables.items()},
    }
    macros = _macros(stage.name, has_figures=bool(section.figures))
    shared: Any = templates().get_template("report/assets/macros.html").module
    cards = [for_page(card, with_yardsticks=True) for card in cards_of(table)]
    return View(
        key=key,
        title=title_of(stage),
        rows=rows,
        scope=", ".join(filter(None, [_who(cube, store.layout.row), section.scope])),
        about=section.about,
        headline=headline_of(stage, cube, verdicts) if has_main else " ".join(finding),
        finding=finding,
        resolution=findings.resolution(verdicts[0]) if has_main else "",
        scores={column: values.tolist() for column, values in table.items()},
        versions=sources.model_versions(cube, store.layout.row),
        to_cite=sources.to_cite(stage.name),
        warnings=section.warnings,
        commands=[_command(stage, each) for each in section.commands or ()],
        results=shared.main_scores(shown, cards) + macros.results(shown) + shared.every_score(shown),
        methods=macros.methods(shown),
    )


def view_of(stage: Stage, store: Store, folder: Path, names: Mapping[str, list[str]]) -> View:
    """Build it, or read it if it is as it was. `names` has each stage's models, which keep their looks throughout."""
    in_order = sorted((name for each in names.values() for name in each), key=lambda name: "@" in name)
    numbers = look_numbers(in_order)
    path = folder / KEPT / f"{stage.name}.json"
    key = _key(stage, store, {name: numbers.get(name, -1) for name in names[stage.name]})
    kept = read_json(path) or {}
    if key and kept.get("key") == key and all(each.exists() for each in linked_files(folder, kept["results"])):
        return View(**kept)
    with fixed_looks(in_order):
        view = _build(stage, store, folder, key)
    write(path, json.dumps(asdict(view)).encode())
    return view


def across_stages(stage: Stage, store: Store, folder: Path) -> str:
    """Give the HTML of the tables that also need other stages' cubes. They are quick, and are always made again."""
    if not isinstance(stage, EncoderStage) or stage.across is None:
        return ""
    tables = stage.across(store.out, open_cube(store.cube))
    return _macros(stage.name).across_stages({key: export_table(folder, key, each) for key, each in tables.items()})


def _drawn_names(store: Store) -> list[str]:
    """List what a stage's figures may draw: its runs, its conditions and its rows."""
    rows = open_rows(store)
    design = Design.of(rows)
    return list(dict.fromkeys([*design.curves.series, *design.rows, *rows[store.layout.row].values]))


def _overview(views: list[View], folder: Path) -> list[dict[str, Any]]:
    """Write the study's scores and its card beside the page, and lay the card out."""
    if not (tables := [pd.DataFrame(view.scores) for view in views if view.scores["model"]]):
        return []
    table = pd.concat(tables, ignore_index=True)
    cards = cards_of(table)
    write(folder / "tables/scores.csv", to_csv(for_users(table)).encode())
    write(folder / "tables/card.tex", card_latex(cards).encode())
    return [for_page(card, with_yardsticks=False) for card in cards]


def _stage(stage: Stage, store: Store, folder: Path, names: Mapping[str, list[str]]) -> dict[str, Any]:
    view = view_of(stage, store, folder, names) if store.cube.exists() else None
    unfinished = {}
    for label in recorded_labels(store):
        if (status := stage.status(store, label)).state != "done":
            unfinished[label] = f"{status.state}: {status.detail}"
        elif not view or label not in view.rows:
            unfinished[label] = "finished, but not collected yet (stage=collect)"
    warnings = [f"{count(len(unfinished), 'model')} not finished."] if unfinished else []
    warnings += view.warnings if view else []
    more = across_stages(stage, store, folder) if view else ""
    return {"name": stage.name, "view": view, "more": more, "unfinished": unfinished, "warnings": warnings}


def _exports(folder: Path) -> set[Path]:
    """List the files that the page links to."""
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
        stores = [(each, each.store(out)) for each in stages_in(out)]
        names = {stage.name: _drawn_names(store) for stage, store in stores if store.cube.exists()}
        stages = [_stage(stage, store, folder, names) for stage, store in stores]
        warnings: dict[str, list[Any]] = {}
        for stage in stages:
            for warning in stage["warnings"]:
                warnings.setdefault(warning, []).append(stage)
        shown = [stage for stage in stages if stage["view"]]
        page = (
            templates()
            .get_template("report/assets/page.html")
            .render(
                study=out.resolve().name,
                stages=shown,
                cards=_overview([stage["view"] for stage in shown], folder),
                warnings=warnings,
                versions=sources.own_versions(),
                citation=sources.own_citation(),
            )
        )
        stale = _exports(folder) | set((folder / KEPT).glob("*.json"))  # of a row or a stage that is gone
        write(folder / "index.html", page.encode(errors="replace"))
        for path in stale - linked_files(folder, page) - {folder / KEPT / f"{stage['name']}.json" for stage in shown}:
            path.unlink(missing_ok=True)
    return folder / "index.html"
