"""The one long table of a study's scores, from which the card, the curves and the exports are all made."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from encoder_probe.model_spec import SHIPPED_MARK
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
    levels = {"chance": score.chance, **score.yardsticks}
    yardsticks = pd.DataFrame({"model": list(levels), "value": list(levels.values()), "kind": YARDSTICK})
    yardsticks = yardsticks.dropna().assign(leads=False, control="", direction=0)
    models = verdict.rows.assign(direction=directions(verdict.rows)).reset_index()
    facts = {"score": score.name, "better": score.better, "chance": score.chance, "main": score.main}
    rows = pd.concat([models, yardsticks]) if len(yardsticks) else models
    # A run's checkpoints are shown in their order, and other models best first.
    in_order = [*verdict.design.curves.model, *rows.model]
    shipped = rows.model.isin(verdict.design.shipped)
    return rows.assign(**facts, shipped=shipped, digits=verdict.digits, place=rows.model.map(in_order.index))


def long_table(stage: str, verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """Make a row for each score and condition, and after those one for chance and each yardstick."""
    if not verdicts:
        return pd.DataFrame(columns=[*COLUMNS, *_FOR_DISPLAY])
    return pd.concat(map(_rows, verdicts), ignore_index=True).assign(stage=stage)[[*COLUMNS, *_FOR_DISPLAY]]


def for_users(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the models' rows and the documented columns. What was not reached is NaN, as in the cubes."""
    rows = table.loc[table.kind != YARDSTICK, COLUMNS].reset_index(drop=True)
    shipped = rows.shipped.astype(bool)
    rows.loc[shipped, "model"] = [name.removesuffix(SHIPPED_MARK) for name in rows.model[shipped]]
    for name, ends in (("value", ["low", "high"]), ("gain", ["gain_low", "gain_high"])):
        rows.loc[np.isinf(rows[name].astype(float)), [name, *ends]] = np.nan
    return rows


def comparisons(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """List every test of two conditions."""
    pairs = pd.concat({each.score.name: each.pairs for each in verdicts}, names=["score"]).reset_index("score")
    return pairs.assign(difference=pairs.difference.where(np.isfinite(pairs.difference))).reset_index(drop=True)


def curve_points(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """List each score at each checkpoint. A run's control is a point with no `at`."""
    design = verdicts[0].design
    controls = design.curves.merge(pd.DataFrame(design.controls, columns=["model", "control"], dtype=object))
    controls = controls[~controls.control.isin(design.curves.model)]
    controls = controls.assign(model=controls.control, at=np.nan)[design.curves.columns].drop_duplicates()
    points = pd.concat([controls, design.curves]).sort_values("series", kind="stable").astype({"at": float})
    tables = {
        each.score.name: points.join(each.rows[["value", "low", "high"]], on="model", how="inner") for each in verdicts
    }
    table = pd.concat(tables, names=["score"]).reset_index("score").reset_index(drop=True)
    return table[table.groupby(["score", "series"])["at"].transform("count") > 1]


def for_terminal(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """Give every score if they are few, and otherwise the main ones. Shipped rows are left to the card."""
    table = long_table("", verdicts)
    table = table[~table.shipped.astype(bool)]
    table = table[(table.kind != YARDSTICK) | table.main]
    if len(table) > _MOST_PRINTED:
        table = table[table.main]
    shown = table[["score", "model", "value", "low", "high"]].assign(
        score=table.score.mask(table.score.duplicated(), ""),
        value=table.value.astype(object).mask(np.isinf(table.value), "not reached"),
        low=table.low.mask(np.isinf(table.value)),
        leads=table.leads.map({True: "yes", False: ""}),
    )
    if (table.control != "").any():
        shown["gain over control"] = table.gain.astype(object).where(np.isfinite(table.gain), "")
        shown["p"] = table.p.astype(object).where(table.p.notna(), "")
    return shown
