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
    def both_ways(self) -> pd.DataFrame:
        return _both_ways(self.pairs)

    def between(self, first: str, second: str) -> pd.Series:
        """Give the test of two conditions, of which `first` has the better value."""
        return self.pairs[(self.pairs["first"] == first) & (self.pairs.second == second)].iloc[0]


def _both_ways(pairs: pd.DataFrame) -> pd.DataFrame:
    """List each pair in either order."""
    swapped = {"first": pairs.second, "second": pairs["first"], "low": -pairs.high, "high": -pairs.low}
    both = pd.concat([pairs, pairs.assign(difference=0.0 - pairs.difference, **swapped)])
    return both.astype({"first": object, "second": object})


def _with_scores(score: Score, design: Design) -> dict[str, list[int]]:
    """Leave out the runs that have no score, and the conditions that are left with none."""
    values = score.values
    if len(values) != (size := sum(map(len, design.rows.values()))):
        raise ProbeError(f"The score {score.name!r} has {len(values)} rows, and the cube has {size}.")
    scored = {name: [row for row in rows if not np.isnan(values[row])] for name, rows in design.rows.items()}
    return {name: rows for name, rows in scored.items() if rows}


def _pairs(score: Score, design: Design, conditions: dict[str, list[int]]) -> pd.DataFrame:
    """Test every two conditions, which come best first. A model against its control was planned, so is not adjusted."""
    names = np.array(list(conditions), dtype=object)
    first, second = np.triu_indices(len(names), 1)
    test = estimates.advantages(score, list(conditions.values()), first, second)
    p = test.pop("p")
    planned = {*design.controls, *(pair[::-1] for pair in design.controls)}
    is_planned = np.array([pair in planned for pair in zip(names[first], names[second], strict=True)], dtype=bool)
    adjusted = np.where(is_planned, p, holm(np.where(is_planned, np.nan, p)))
    columns = {"first": names[first], "second": names[second], **test, "p_holm": adjusted}
    return pd.DataFrame(columns).assign(differs=adjusted < ALPHA)


def _leads(rows: pd.DataFrame, pairs: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the contenders that no other reliably beats. Where two of them cannot be tested, nobody leads."""
    is_in = rows.competes & np.isfinite(rows.value)
    among = pairs[pairs["first"].isin(rows.index[is_in]) & pairs.second.isin(rows.index[is_in])]
    # On the questions that both answered, the row with the lower score may be the better one.
    beaten = among.second.where(among.difference > 0, among["first"])[among.differs]
    standing = is_in & ~rows.index.isin(beaten)
    open_pairs = among[among["first"].map(standing).astype(bool) & among.second.map(standing).astype(bool)]
    return standing & open_pairs.p_holm.notna().all()


def _gains(names: pd.Index, design: Design, pairs: pd.DataFrame) -> pd.DataFrame:
    """Read each condition's gain over its first control from the pairs."""
    controls = pd.DataFrame(design.controls, columns=["first", "second"], dtype=object)
    gains = controls.merge(_both_ways(pairs)).drop_duplicates("first")
    columns = {"second": "control", "difference": "gain", "low": "gain_low", "high": "gain_high", "p_holm": "p"}
    gains = gains.set_index("first")[list(columns)].rename(columns=columns).reindex(names)
    return gains.assign(control=gains.control.fillna(""))


def judge(score: Score, design: Design) -> Verdict | None:
    """Give None where no row has the score."""
    if not (conditions := _with_scores(score, design)):
        return None
    ends = estimates.intervals(score, list(conditions.values()))
    rows = pd.DataFrame(ends.T, pd.Index(list(conditions), dtype=object, name="model"), ["value", "low", "high"])
    rows = rows.iloc[np.argsort(-score.sign * rows.value.to_numpy(), kind="stable")]
    rows["kind"] = rows.index.map(design.kinds)
    rows["competes"] = competing(rows.kind)
    pairs = _pairs(score, design, {name: conditions[name] for name in rows.index})
    rows["leads"] = _leads(rows, pairs)
    return Verdict(score, design, rows.join(_gains(rows.index, design, pairs)), pairs)


def judge_all(scores: Iterable[Score], cube: xr.Dataset) -> list[Verdict]:
    """Judge a stage's scores, with the main ones first. They are of the cube's rows, and then of any shipped ones."""
    design = Design.of(cube).with_shipped(shipped_kinds(cube))
    verdicts = [verdict for score in scores if (verdict := judge(score, design))]
    if len({each.score.name for each in verdicts}) < len(verdicts):
        raise ProbeError("Two scores of this stage have the same name.")
    return sorted(verdicts, key=lambda each: not each.score.main)
