"""The one long table of a study's scores, from which the card, the curves and the exports are all made."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from encoder_probe.model_spec import SHIPPED_MARK
from encoder_probe.scores.design import Design
from encoder_probe.scores.findings import directions
from encoder_probe.scores.verdict import Verdict

YARDSTICK = "yardstick"  # the `kind` of a row that holds a level, and no model
COLUMNS = [
    *("stage", "score", "model", "value", "low", "high", "better", "chance", "main", "leads", "shipped"),
    *("control", "gain", "gain_low", "gain_high", "p"),
]
_FOR_DISPLAY = ["kind", "digits", "direction", "place"]
_MOST_PRINTED = 40  # rows in the terminal


def _rows(verdict: Verdict) -> pd.DataFrame:
    score = verdict.score
    rows = verdict.rows.assign(direction=directions(verdict.rows)).reset_index()
    levels = verdict.levels
    if levels:
        yardsticks = pd.DataFrame({"model": list(levels), "value": list(levels.values()), "kind": YARDSTICK})
        rows = pd.concat([rows, yardsticks.assign(leads=False, control="", direction=0)])
    # A run's checkpoints are shown in their order, and other models best first.
    in_order = [*verdict.design.curves.model, *rows.model]
    return rows.assign(
        score=score.name,
        better=score.better,
        chance=score.chance,
        main=score.main,
        shipped=rows.model.isin(verdict.design.shipped),
        digits=verdict.digits,
        place=rows.model.map(in_order.index),
    )


def long_table(stage: str, verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """Make a row for each score and condition, and after those one for chance and each yardstick."""
    columns = [*COLUMNS, *_FOR_DISPLAY]
    if not verdicts:
        return pd.DataFrame(columns=columns)
    table = pd.concat([_rows(verdict) for verdict in verdicts], ignore_index=True)
    return table.assign(stage=stage)[columns]


def for_users(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the models' rows and the documented columns. What was not reached is NaN, as in the cubes."""
    rows = table.loc[table.kind != YARDSTICK, COLUMNS].reset_index(drop=True)
    shipped = rows.shipped.astype(bool)
    rows.loc[shipped, "model"] = [name.removesuffix(SHIPPED_MARK) for name in rows.model[shipped]]
    for name, ends in (("value", ["low", "high"]), ("gain", ["gain_low", "gain_high"])):
        not_reached = np.isinf(rows[name].astype(float))
        rows.loc[not_reached, [name, *ends]] = np.nan
    return rows


def _stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Join the tables of several scores, with the score's name as the first column."""
    return pd.concat(tables, names=["score"]).reset_index("score").reset_index(drop=True)


def comparisons(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """List every test of two conditions."""
    pairs = _stacked({verdict.score.name: verdict.pairs for verdict in verdicts})
    return pairs.assign(difference=pairs.difference.where(np.isfinite(pairs.difference)))


def _control_points(design: Design) -> pd.DataFrame:
    """List each run's controls that are not on a curve themselves, as points with no `at`."""
    controls = pd.DataFrame(design.controls, columns=["model", "control"], dtype=object)
    points = design.curves.merge(controls)
    points = points[~points.control.isin(design.curves.model)]
    return points.assign(model=points.control, at=np.nan)[design.curves.columns].drop_duplicates()


def curve_points(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """List each score at each checkpoint. A run's control is a point with no `at`."""
    design = verdicts[0].design
    points = pd.concat([_control_points(design), design.curves])
    points = points.sort_values("series", kind="stable").astype({"at": float})
    tables = {}
    for verdict in verdicts:
        tables[verdict.score.name] = points.join(verdict.rows[["value", "low", "high"]], on="model", how="inner")
    table = _stacked(tables)
    checkpoints_on_curve = table.groupby(["score", "series"])["at"].transform("count")
    return table[checkpoints_on_curve > 1]


def for_terminal(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """Give every score if they are few, and otherwise the main ones. Shipped rows are left to the card."""
    table = long_table("", verdicts)
    table = table[~table.shipped.astype(bool)]
    table = table[(table.kind != YARDSTICK) | table.main]
    if len(table) > _MOST_PRINTED:
        table = table[table.main]
    not_reached = np.isinf(table.value)
    shown = table[["score", "model", "value", "low", "high"]].assign(
        score=table.score.mask(table.score.duplicated(), ""),
        value=table.value.astype(object).mask(not_reached, "not reached"),
        low=table.low.mask(not_reached),
        leads=table.leads.map({True: "yes", False: ""}),
    )
    if (table.control != "").any():
        shown["gain over control"] = table.gain.astype(object).where(np.isfinite(table.gain), "")
        shown["p"] = table.p.astype(object).where(table.p.notna(), "")
    return shown
