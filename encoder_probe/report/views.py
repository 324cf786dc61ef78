"""One stage's view of the page. It is kept beside the page, and built again only when what it shows has changed."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup

from encoder_probe.console import show
from encoder_probe.experiments import part
from encoder_probe.experiments.encoder_base.provenance import is_earlier_point
from encoder_probe.report.commands import command_line
from encoder_probe.report.exports import export_figure, export_table, write
from encoder_probe.stage.experiment import Experiment
from encoder_probe.store.atomic import read_json
from encoder_probe.store.cubes import open_cube, provenance_by_encoder
from encoder_probe.wording import count

KEPT = ".views"  # in the report's folder
_FILES = resources.files("encoder_probe")
_IN_SEVERAL_SECTIONS = ("scenes", "training_gain", "training_curves")


@dataclass(frozen=True)
class View:
    key: str
    title: str
    rows: list[str]
    scope: str
    finding: str
    warnings: list[str]
    commands: list[str]
    results: str  # HTML
    methods: str  # HTML


def asset(name: str) -> Markup:
    return Markup((_FILES / name).read_text(encoding="utf-8"))


@cache
def templates() -> jinja2.Environment:
    found = jinja2.Environment(loader=jinja2.FunctionLoader(asset), autoescape=True, undefined=jinja2.StrictUndefined)
    found.filters["show"] = show
    found.globals |= {"asset": asset, "count": count}
    return found


def linked_files(folder: Path, html: str) -> set[Path]:
    return {folder / name for name in re.findall(r'<a href="((?:figures|tables)/[\w-]+\.\w+)"', html)}


def _key(experiment: Experiment) -> str:
    """Of the cube's contents, since collecting writes an unchanged cube anew; and of our code and the user's style."""
    study, digest = experiment.study, hashlib.sha256()
    style = {key: value for key, value in dict.items(matplotlib.rcParams) if not key.startswith("backend")}
    digest.update(json.dumps([study.cube_attributes(), style], sort_keys=True, default=repr).encode())
    code = (path for path in Path(str(_FILES)).rglob("*.*") if path.suffix in (".py", ".html", ".js", ".yaml"))
    for path in (*sorted(study.cube.glob("*/**/*")), *sorted(experiment.report_files()), *sorted(code)):
        digest.update(path.read_bytes() if path.is_file() else b"")
    return digest.hexdigest()


def _macros(stage: str, *, has_figures: bool = True) -> Any:
    own = f"experiments/{stage}/section.html"
    return (
        templates()
        .get_template(own if has_figures and (_FILES / own).is_file() else "report/assets/plain_section.html")
        .module
    )


def _build(experiment: Experiment, folder: Path, key: str) -> View:
    study, module, cube = experiment.study, part(experiment.study.stage, "section"), open_cube(experiment.study.cube)
    cube.attrs["protocol"] = study.defaults | cube.attrs["protocol"]
    section, rows = module.section(experiment, cube), cube[experiment.row].values.tolist()

    def name(key: str) -> str:
        return f"{study.stage}_{key}" if key in _IN_SEVERAL_SECTIONS else section.prefix + key

    shown = section.facts | {
        "cube": cube,
        "protocol": cube.attrs["protocol"],
        "figures": {key: export_figure(folder, name(key), each) for key, each in section.figures.items()},
        "tables": {
            key: export_table(folder, name(key), each, section.printed.get(key)) for key, each in section.tables.items()
        },
    }
    commands = [command_line({"stage": study.stage, **each, "out": "outputs/again"}) for each in section.commands]
    commands += [
        f"# {label}: its file has since been overwritten with a later step."
        for label, row in (provenance_by_encoder(cube) if "series" in cube else {}).items()
        if is_earlier_point(label, row)
    ]
    names = zip(rows, cube["encoder_name"].values if "encoder_name" in cube else rows, strict=True)
    commands += [
        f"# From Python: probe(YOUR_MODULE, stage={study.stage!r}, label={label!r}), with this protocol."
        for label, source in names
        if source.startswith("module:")
    ]
    macros = _macros(study.stage, has_figures=bool(section.figures))
    scope = ", ".join(filter(None, [count(len(rows), experiment.row), section.scope]))
    warnings = [*experiment.warnings(cube), *section.warnings]
    return View(
        key,
        module.TITLE,
        rows,
        scope,
        section.finding,
        warnings,
        commands,
        macros.results(shown),
        macros.methods(shown),
    )


def view_of(experiment: Experiment, folder: Path) -> View:
    path, key = folder / KEPT / f"{experiment.study.stage}.json", _key(experiment)
    kept = read_json(path) or {}
    if kept.get("key") == key and all(each.exists() for each in linked_files(folder, kept["results"])):
        return View(**kept)
    view = _build(experiment, folder, key)
    write(path, json.dumps(asdict(view)).encode())
    return view


def across_stages(experiment: Experiment, folder: Path) -> str:
    """HTML for the tables that also need other stages' cubes. They are quick, and are always made again."""
    study = experiment.study
    if not (tables_of := getattr(part(study.stage, "section"), "across_stages", None)):
        return ""
    tables = tables_of(study.out, open_cube(study.cube))
    return _macros(study.stage).across_stages({key: export_table(folder, key, each) for key, each in tables.items()})
