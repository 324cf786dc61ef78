"""A view is one stage's part of the page. It is cached beside the page, and built again only if its inputs change."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import matplotlib
import xarray as xr

from encoder_probe.errors import ProbeError, describe
from encoder_probe.experiments import Stage
from encoder_probe.plotting import fixed_looks, look_numbers
from encoder_probe.report import sources
from encoder_probe.report.any_scores import stage_table, title_of
from encoder_probe.report.card import cards_of, for_page
from encoder_probe.report.exports import export_figure, export_table, linked_files, write
from encoder_probe.report.score_parts import with_score_parts
from encoder_probe.report.templates import PACKAGE_FILES, section_macros, shared_macros
from encoder_probe.scores import findings
from encoder_probe.sections.section import Section
from encoder_probe.stages.judging import finding_of, headline_of, verdicts_of
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.files import read_json
from encoder_probe.store.replies import WANTED
from encoder_probe.store.study import Store
from encoder_probe.wording import command_line, count

CACHE = ".views"  # in the report's folder
_SOURCE_SUFFIXES = (".py", ".html", ".js", ".yaml", ".npz")


@dataclass(frozen=True)
class View:
    key: str  # the hash of all that it was made from
    title: str
    rows: list[str]  # the labels in its cube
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


def cache_file(folder: Path, stage: str) -> Path:
    return folder / CACHE / f"{stage}.json"


def _input_files(store: Store) -> list[Path]:
    """List the files that a view is made from: the stage's, and this package's own."""
    paths = [*store.cube.glob("*/**/*"), *store.parts.glob(f"*{WANTED}"), *store.folder("replies").glob("*.jsonl")]
    paths += [store.out / name for name in store.layout.shared]
    paths += [path for path in Path(str(PACKAGE_FILES)).rglob("*.*") if path.suffix in _SOURCE_SUFFIXES]
    return sorted(path for path in paths if path.is_file())


def _cache_key(stage: Stage, store: Store, looks: Mapping[str, int]) -> str:
    """Hash all that a view is made from. Files go by their contents, since collecting always writes a cube anew.

    The key is empty for the user's own stage, since nothing tells whether its section has changed.
    """
    if stage.source:
        return ""
    # dict.items reads the settings as they are. Asking rcParams for its backend would load one.
    style = {key: value for key, value in dict.items(matplotlib.rcParams) if not key.startswith("backend")}
    settings = json.dumps([store.cube_attributes(), style, looks], sort_keys=True, default=repr)
    digest = hashlib.sha256(settings.encode())
    for path in _input_files(store):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _command_text(stage: Stage, command: Mapping[str, object] | str) -> str:
    if isinstance(command, str):
        return f"# {command}"
    return command_line({"stage": stage.source or stage.name, **command, "out": "outputs/again"})


def _section(stage: Stage, store: Store, cube: xr.Dataset) -> Section:
    try:
        return stage.section_of(store, cube)
    except Exception as error:
        if not stage.source:
            raise
        message = f"The section of stage={stage.source} fails ({describe(error)}). Its cube is saved."
        raise ProbeError(message) from error


def _scope(cube: xr.Dataset, row: str, section: Section) -> str:
    """Say what was run: how many rows of each kind, and whatever the section adds."""
    if row == "encoder":
        baselines = int((cube.paradigm == "baseline").sum())
        untrained = int((cube.paradigm == "untrained").sum())
    else:
        baselines = sum(label.startswith("baseline:") for label in cube[row].values)
        untrained = 0
    counts = {row: cube.sizes[row] - untrained - baselines, "untrained control": untrained, "baseline": baselines}
    parts = [count(number, kind) for kind, number in counts.items() if number]
    if section.scope:
        parts.append(section.scope)
    return ", ".join(parts)


def _export(stage: Stage, section: Section, folder: Path) -> dict[str, Any]:
    """Write a section's files, figures and tables, and give what the templates need to show each."""

    def file_name(key: str) -> str:
        return f"{stage.name}_" + re.sub(r"[^\w-]+", "_", key)

    files = {}
    for key, content in section.files.items():
        files[key] = file_name(key.rpartition(".")[0]) + Path(key).suffix
        write(folder / "tables" / files[key], content)
    figures = {key: export_figure(folder, file_name(key), figure) for key, figure in section.figures.items()}
    tables = {key: export_table(folder, file_name(key), table) for key, table in section.tables.items()}
    return {"files": files, "figures": figures, "tables": tables}


def _build(stage: Stage, store: Store, folder: Path, key: str) -> View:
    cube = open_cube(store.cube)
    cube.attrs["protocol"] = store.completed(cube.attrs["protocol"])
    row = store.layout.row
    verdicts = verdicts_of(stage, cube)
    table = stage_table(stage, verdicts)
    section = with_score_parts(_section(stage, store, cube), verdicts, table)

    finding = finding_of(stage, cube, verdicts)
    if section.finding:
        finding.append(section.finding)
    if table.main.any():
        headline = headline_of(stage, cube, verdicts)
        resolution = findings.resolution(verdicts[0])
    else:
        headline = " ".join(finding)
        resolution = ""

    shown = section.facts | _export(stage, section, folder) | {"cube": cube, "protocol": cube.attrs["protocol"]}
    cards = [for_page(card, with_yardsticks=True) for card in cards_of(table)]
    macros = section_macros(stage.name, has_figures=bool(section.figures))
    shared = shared_macros()
    return View(
        key=key,
        title=title_of(stage),
        rows=cube[row].values.tolist(),
        scope=_scope(cube, row, section),
        about=section.about,
        headline=headline,
        finding=finding,
        resolution=resolution,
        scores={column: values.tolist() for column, values in table.items()},
        versions=sources.model_versions(cube, row),
        to_cite=sources.to_cite(stage.name),
        warnings=section.warnings,
        commands=[_command_text(stage, command) for command in section.commands or ()],
        results=shared.main_scores(shown, cards) + macros.results(shown) + shared.every_score(shown),
        methods=macros.methods(shown),
    )


def _cached(stage: Stage, folder: Path, key: str) -> View | None:
    """Read the cached view, if it has this key and all its exported files are still there."""
    stored = read_json(cache_file(folder, stage.name)) or {}
    if not key or stored.get("key") != key:
        return None
    if not all(path.exists() for path in linked_files(folder, stored["results"])):
        return None
    return View(**stored)


def view_of(stage: Stage, store: Store, folder: Path, names: Mapping[str, list[str]]) -> View:
    """Build a stage's view, or read it from the cache. `names` has each stage's models, which keep one look in all."""
    all_names = [name for stage_names in names.values() for name in stage_names]
    all_names.sort(key=lambda name: "@" in name)  # single checkpoints and controls take their looks last
    numbers = look_numbers(all_names)
    key = _cache_key(stage, store, {name: numbers.get(name, -1) for name in names[stage.name]})
    if view := _cached(stage, folder, key):
        return view
    with fixed_looks(all_names):
        view = _build(stage, store, folder, key)
    write(cache_file(folder, stage.name), json.dumps(asdict(view)).encode())
    return view
