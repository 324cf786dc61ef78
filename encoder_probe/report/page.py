"""Builds OUT/report/index.html, with a section for each experiment that has a cube."""

from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from encoder_probe.console import show
from encoder_probe.experiments import experiment_class, studies_in
from encoder_probe.report.commands import command_line
from encoder_probe.report.exports import Exports
from encoder_probe.store.atomic import clear_scratch
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.locks import locked
from encoder_probe.store.study import Study

_FILES = resources.files("encoder_probe")


def _asset(name: str) -> Markup:
    return Markup((_FILES / name).read_text(encoding="utf-8"))


def _section(study: Study, exports: Exports) -> dict[str, Any]:
    experiment, cube = experiment_class(study.stage), open_cube(study.cube)
    cube.attrs["protocol"] = study.defaults | cube.attrs["protocol"]
    unfinished = {}
    for label, status in experiment.statuses(study).items():
        if status.state != "done":
            unfinished[label] = f"{status.state}: {status.detail}"
        elif label not in cube.indexes[experiment.row]:
            unfinished[label] = "finished, but not collected yet (stage=collect)"
    section, template = experiment.section(study, cube), f"experiments/{study.stage}/section.html"
    return section.facts | {
        "name": study.stage,
        "title": experiment.title,
        "template": template if (_FILES / template).is_file() else "report/assets/plain_section.html",
        "protocol": cube.attrs["protocol"],
        "unfinished": unfinished,
        "figures": {key: exports.figure(section.prefix + key, each) for key, each in section.figures.items()},
        "tables": {key: exports.table(section.prefix + key, each) for key, each in section.tables.items()},
        "commands": [command_line({"stage": study.stage, **each, "out": "outputs/again"}) for each in section.commands],
    }


def build_report(out: Path) -> Path:
    exports = Exports(out / "report")
    exports.folder.mkdir(exist_ok=True)
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["show"] = show
    with locked(exports.folder / ".lock"):
        for folder in (exports.folder, exports.folder / "figures", exports.folder / "tables"):
            clear_scratch(folder, "")
        sections = [_section(study, exports) for study in studies_in(out) if study.cube.exists()]
        page = templates.get_template("report/assets/page.html").render(
            study=out.resolve().name, sections=sections, asset=_asset
        )
        exports.write("index.html", page.encode())
    return exports.folder / "index.html"
