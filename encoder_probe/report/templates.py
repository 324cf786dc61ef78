"""The page's Jinja templates: those in assets/, and each experiment's section.html."""

import re
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from encoder_probe.console import show
from encoder_probe.wording import count

PACKAGE_FILES = resources.files("encoder_probe")
_PLACEHOLDERS = {
    "YOUR_PICTURES": "the picture or the folder that you gave",
    "YOUR_PAIRS.csv": "your table of judged pairs",
    "YOUR_LABELS.csv": "your table of labels",
    "YOUR_KEY_VARIABLE": "the variable that holds your key",
}


def _asset(name: str) -> Markup:
    return Markup((PACKAGE_FILES / name).read_text(encoding="utf-8"))


def _placeholders(commands: list[str]) -> dict[str, str]:
    """Explain each word in capitals in these commands. It stands for something that a study knows only by its hash."""
    words = re.findall(r"YOUR_[A-Z_]+(?:\.csv)?", " ".join(commands))
    return {word: _PLACEHOLDERS.get(word, "your own") for word in words}


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FunctionLoader(_asset)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["show"] = show
    environment.globals |= {"asset": _asset, "count": count, "placeholders": _placeholders}
    return environment


def page_template() -> jinja2.Template:
    return _environment().get_template("report/assets/page.html")


def shared_macros() -> Any:
    return _environment().get_template("report/assets/macros.html").module


def section_macros(stage: str, *, has_figures: bool = True) -> Any:
    """Give the macros that lay a stage's section out. Without figures or a section.html, it gets the plain layout."""
    name = f"experiments/{stage}/section.html"
    if not (has_figures and (PACKAGE_FILES / name).is_file()):
        name = "report/assets/plain_section.html"
    return _environment().get_template(name).module
