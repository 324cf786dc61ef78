"""The figures and tables that every stage's view gets from its scores."""

from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure

from encoder_probe.plotting import styled
from encoder_probe.report.card import cards_of
from encoder_probe.report.card_figure import draw_cards
from encoder_probe.report.curves import draw_curves
from encoder_probe.scores.table import YARDSTICK, comparisons, curve_points, for_users
from encoder_probe.scores.verdict import Verdict
from encoder_probe.sections.section import TEST_FORMATS, Format, Section, Table

_FORMATS = TEST_FORMATS | {
    "at": Format("Step or epoch", 0),
    "value": Format(infinite="not reached", missing="not reached"),
}
_COMPARISON_FORMATS = _FORMATS | {"difference": Format("First is better by")}


@styled
def _draw_conditions(table: pd.DataFrame) -> Figure:
    return draw_cards(cards_of(table), labels=None, fig=None)


def _every_score(table: pd.DataFrame) -> Table:
    marked_names = table.model[table.kind != YARDSTICK].to_numpy()  # `for_users` takes "(shipped)" off them
    rows = for_users(table).assign(model=marked_names)
    gains = ["control", "gain", "gain_low", "gain_high", "p"] if (rows.control != "").any() else []
    frame = rows[["score", "model", "value", "low", "high", "leads", *gains]]
    printed = frame.drop(columns=["control", "p"], errors="ignore")
    return Table(frame, _FORMATS, printed=printed, bold={"value": "leads"})


def with_score_parts(section: Section, verdicts: list[Verdict], table: pd.DataFrame) -> Section:
    """Add those figures and tables to a stage's section. `table` is the stage's part of the long table."""
    if not verdicts:
        return section
    figures = {}
    tables: dict[str, Table | pd.DataFrame] = {"every_score": _every_score(table)}
    pairs = comparisons(verdicts)
    if len(pairs):
        tables["comparisons"] = Table(pairs, _COMPARISON_FORMATS)
    points = curve_points(verdicts)
    if len(points):
        figures["training_curves"] = draw_curves(points)
        tables["training_curves"] = Table(points, _FORMATS)
    has_repeated_runs = any(len(rows) > 1 for rows in verdicts[0].design.rows.values())
    if table.main.any() and has_repeated_runs:
        figures["conditions"] = _draw_conditions(table)
    return replace(section, figures=section.figures | figures, tables=section.tables | tables)
