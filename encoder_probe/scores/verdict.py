"""Decides who leads in a score, and what each model gains over its control. Nothing else in the package does."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.errors import ProbeError
from encoder_probe.scores import estimates
from encoder_probe.scores.design import Design, competing
from encoder_probe.scores.score import Score
from encoder_probe.scores.shipped import shipped_kinds
from encoder_probe.scores.stats import ALPHA, holm


@dataclass(frozen=True)
class Verdict:
    """One score, judged: every condition's value, and every test of two conditions."""

    score: Score
    design: Design
    # By condition, best first: value, low, high, kind, competes, leads, control, gain, gain_low, gain_high and p.
    # A threshold that was not reached is infinite.
    rows: pd.DataFrame
    # first, second, difference, low, high, p_holm and differs. `difference` is by how much `first` is better.
    pairs: pd.DataFrame

    @property
    def contenders(self) -> pd.DataFrame:
        return self.rows[self.rows.competes]

    @property
    def digits(self) -> int:
        """Give the decimals to show, which make about three significant digits."""
        sizes = self.rows.value[np.isfinite(self.rows.value)].abs()
        if sizes.min() >= 10:
            return 1
        return 2 if sizes.max() > 1 else 3

    @property
    def levels(self) -> dict[str, float]:
        """Give the levels to read the score against, by name: chance and the yardsticks, where they are known."""
        levels = {"chance": self.score.chance, **self.score.yardsticks}
        return {name: level for name, level in levels.items() if not pd.isna(level)}

    @property
    def both_ways(self) -> pd.DataFrame:
        return _both_ways(self.pairs)

    def between(self, first: str, second: str) -> pd.Series:
        """Give the test of two conditions, of which `first` has the better value."""
        return self.pairs[(self.pairs["first"] == first) & (self.pairs.second == second)].iloc[0]


def _both_ways(pairs: pd.DataFrame) -> pd.DataFrame:
    """List each pair in both orders."""
    swapped = pairs.assign(
        difference=0.0 - pairs.difference,  # plain negation would turn 0.0 into −0.0
        first=pairs.second,
        second=pairs["first"],
        low=-pairs.high,
        high=-pairs.low,
    )
    return pd.concat([pairs, swapped]).astype({"first": object, "second": object})


def pairs_among(pairs: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """Select the pairs of which both conditions are among these."""
    return pairs[pairs["first"].isin(names) & pairs.second.isin(names)]


def _scored_conditions(score: Score, design: Design) -> dict[str, list[int]]:
    """Give each condition's rows that have the score. A condition with no such row is left out."""
    values = score.values
    if len(values) != design.row_count:
        raise ProbeError(f"The score {score.name!r} has {len(values)} rows, and the cube has {design.row_count}.")
    conditions = {}
    for name, rows in design.rows.items():
        if scored_rows := [row for row in rows if not np.isnan(values[row])]:
            conditions[name] = scored_rows
    return conditions


def _pairs(score: Score, design: Design, conditions: dict[str, list[int]]) -> pd.DataFrame:
    """Test every two conditions, which are given best first.

    The p-values are adjusted together by Holm's method. A model against its control was planned, and is not adjusted.
    """
    names = np.array(list(conditions), dtype=object)
    first, second = np.triu_indices(len(names), 1)
    test = estimates.advantages(score, list(conditions.values()), first, second)
    p = test.pop("p")
    planned = {frozenset(pair) for pair in design.controls}
    is_planned = np.array([frozenset(pair) in planned for pair in zip(names[first], names[second], strict=True)], bool)
    unplanned_p = np.where(is_planned, np.nan, p)
    adjusted = np.where(is_planned, p, holm(unplanned_p))
    columns = {"first": names[first], "second": names[second], **test, "p_holm": adjusted}
    return pd.DataFrame(columns).assign(differs=adjusted < ALPHA)


def _leads(rows: pd.DataFrame, pairs: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the contenders that no other reliably beats. If two of those cannot be tested, nobody leads."""
    can_lead = rows.competes & np.isfinite(rows.value)
    contests = pairs_among(pairs, rows.index[can_lead])
    # On the questions that both answered, the row with the lower score may be the better one.
    losers = contests.second.where(contests.difference > 0, contests["first"])
    is_unbeaten = can_lead & ~rows.index.isin(losers[contests.differs])
    ties = pairs_among(contests, rows.index[is_unbeaten])
    return is_unbeaten & ties.p_holm.notna().all()


def _gains(names: pd.Index, design: Design, pairs: pd.DataFrame) -> pd.DataFrame:
    """Read each condition's gain over its first control from the pairs."""
    controls = pd.DataFrame(design.controls, columns=["first", "second"], dtype=object)
    tests = controls.merge(_both_ways(pairs)).drop_duplicates("first").set_index("first")
    columns = {"second": "control", "difference": "gain", "low": "gain_low", "high": "gain_high", "p_holm": "p"}
    gains = tests[list(columns)].rename(columns=columns).reindex(names)
    return gains.assign(control=gains.control.fillna(""))


def judge(score: Score, design: Design) -> Verdict | None:
    """Rank and test the conditions. Return None if no row has the score."""
    conditions = _scored_conditions(score, design)
    if not conditions:
        return None
    ends = estimates.intervals(score, list(conditions.values()))
    names = pd.Index(list(conditions), dtype=object, name="model")
    rows = pd.DataFrame(ends.T, index=names, columns=["value", "low", "high"])
    best_first = np.argsort(-score.sign * rows.value.to_numpy(), kind="stable")
    rows = rows.iloc[best_first]
    rows["kind"] = rows.index.map(design.kinds)
    rows["competes"] = competing(rows.kind)
    pairs = _pairs(score, design, {name: conditions[name] for name in rows.index})
    rows["leads"] = _leads(rows, pairs)
    gains = _gains(rows.index, design, pairs)
    return Verdict(score, design, rows.join(gains), pairs)


def judge_all(scores: Iterable[Score], cube: xr.Dataset) -> list[Verdict]:
    """Judge a stage's scores, and put the main ones first. A score has the cube's rows, and then any shipped ones."""
    design = Design.of(cube).with_shipped(shipped_kinds(cube))
    verdicts = []
    for score in scores:
        if verdict := judge(score, design):
            verdicts.append(verdict)
    if len({verdict.score.name for verdict in verdicts}) < len(verdicts):
        raise ProbeError("Two scores of this stage have the same name.")
    return sorted(verdicts, key=lambda verdict: not verdict.score.main)
