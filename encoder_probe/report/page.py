"""Builds OUT/report/index.html. A stage's section is NAME_section.py with assets/NAME.html."""

import importlib
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from encoder_probe.console import show
from encoder_probe.report.exports import Exports
from encoder_probe.stage import stage_class, studies_in
from encoder_probe.store.atomic import clear_scratch
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.locks import locked
from encoder_probe.store.study import Study


def _asset(name: str) -> Markup:
    return Markup((resources.files("encoder_probe") / name).read_text(encoding="utf-8"))


def _section(study: Study, exports: Exports) -> dict[str, Any]:
    module = importlib.import_module(f"encoder_probe.experiments.{study.stage}.section")
    cube = open_cube(study.cube)
    rows = set(cube[stage_class(study.stage).row].values)
    left = {}
    for label, status in stage_class(study.stage).statuses(study).items():
        if status.state != "done":
            left[label] = f"{status.state}: {status.detail}"
        elif label not in rows:
            left[label] = "finished, but not collected yet (stage=collect)"
    return {"name": study.stage, "title": module.TITLE, "unfinished": left, **module.context(study, cube, exports)}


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
