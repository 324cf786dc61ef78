"""The colour card as text: for the terminal, and as Markdown for a model's page."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from encoder_probe.experiments import battery
from encoder_probe.report.any_scores import stage_table
from encoder_probe.report.card import ARROWS, cards_of, for_page
from encoder_probe.scores.shipped import shipped_kinds
from encoder_probe.stages.judging import headline_of, verdicts_of
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.files import replacing
from encoder_probe.store.study import not_ours

_MARK = "<!-- written by encoder_probe -->"
_LEADS = "leads, or is tied for the lead"


def _escaped(text: str) -> str:
    """Escape Markdown in a user's label, and put it on one line."""
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", " ".join(text.split()))


def _terminal_cell(cell: dict[str, Any] | None) -> str:
    if not cell:
        return "–"
    return f"{cell['text']}*" if cell["leads"] else cell["text"]


def _markdown_cell(cell: dict[str, Any] | None) -> str:
    if not cell:
        return "–"
    value = f"**{cell['text']}**" if cell["leads"] else cell["text"]
    return f"{value} ({cell['interval']})" if cell["interval"] else value


class TextCard:
    """The card of those stages of a study that the battery measured. It is false if there are none."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._sentences: list[str] = []
        tables = []
        # A stage that needs a text tower or a decoder comes after those that every encoder can run.
        for part in sorted(battery.PARTS, key=lambda part: bool(part.stage.settings.needed_part)):
            stage = part.stage
            if not part.is_in(out):
                continue
            cube = open_cube(stage.store(out).cube)
            if shipped_kinds(cube) and (verdicts := verdicts_of(stage, cube)):
                tables.append(stage_table(stage, verdicts))
                self._sentences.append(headline_of(stage, cube, verdicts))
        self._card: dict[str, Any] = {}
        if tables:
            cards = cards_of(pd.concat(tables))
            self._card = for_page(cards[0], with_yardsticks=False)

    def __bool__(self) -> bool:
        return bool(self._card)

    @property
    def _headings(self) -> list[str]:
        scores = [f"{column['score']} {ARROWS[column['better']]}" for column in self._card["columns"]]
        return ["model", *scores]

    def for_terminal(self) -> tuple[pd.DataFrame, str]:
        """Give the table and its key. The intervals are left to the stages' own tables, so that it fits a screen."""
        rows = [[row["model"], *map(_terminal_cell, row["cells"])] for row in self._card["rows"]]
        return pd.DataFrame(rows, columns=self._headings), f"* {_LEADS}."

    def _markdown(self) -> str:
        rows = [[_escaped(row["model"]), *map(_markdown_cell, row["cells"])] for row in self._card["rows"]]
        table = [self._headings, ["---"] * len(self._headings), *rows]
        key = (
            f"Ranges are 95% intervals. **Bold** {_LEADS}. ↑ means that higher is better, and ↓ lower. "
            f"This is version {battery.VERSION} of the card of encoder_probe {version('encoder_probe')}. "
            "Shipped rows come with that package, and were measured on the same stimuli."
        )
        table_lines = [f"| {' | '.join(row)} |" for row in table]
        bullets = [f"- {_escaped(sentence)}" for sentence in self._sentences]
        return "\n".join([_MARK, "## Colour card", "", *table_lines, "", key, "", *bullets, ""])

    def write(self) -> Path:
        """Write it into the study. Where the study has no card any more, remove the old one."""
        path = self._out / battery.FILE
        is_ours = path.is_file() and path.read_bytes().startswith(_MARK.encode())
        if not self:
            if is_ours:
                path.unlink()
            return path
        if path.exists() and not is_ours:
            raise not_ours(path)
        with replacing(path) as file:
            file.write(self._markdown().encode())
        return path
