"""Puts verdicts into sentences. Each says only what the table of scores and its tests hold."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from encoder_probe.scores.design import BASELINE, UNTRAINED, competing
from encoder_probe.scores.stats import ALPHA
from encoder_probe.scores.verdict import Verdict
from encoder_probe.wording import count, number, some_of, with_interval

_MOST_TIED_NAMED = 10
_MOST_CHANGES_TOLD = 2
_MOST_PLACED = 2
_FOR_POWER = (1.96 + 0.84) / 1.96  # from half an interval to the effect that is found 80% of the time
_CONTROL_OR_BASELINE = {UNTRAINED: "untrained control", BASELINE: "baseline"}


def _named(verdict: Verdict) -> str:
    return verdict.score.name + (" (lower is better)" if verdict.score.better == "lower" else "")


def _scores(verdict: Verdict, row: pd.Series, *, with_ends: bool = True) -> str:
    if math.isinf(row.value):
        return "does not reach the criterion"
    if with_ends:
        return f"scores {with_interval(row.value, row.low, row.high, verdict.digits)}"
    return f"scores {number(row.value, verdict.digits)}"


def _gap(verdict: Verdict, first: str, second: str) -> str:
    test = verdict.between(first, second)
    return with_interval(test.difference, test.low, test.high, verdict.digits)


def lead(verdict: Verdict) -> str:
    rows = verdict.contenders
    opening = f"In {_named(verdict)},"
    leaders = rows.index[rows.leads].tolist()
    best = rows.loc[leaders[0]] if leaders else rows.iloc[0]
    scores = _scores(verdict, best)
    if len(rows) == 1:
        return f"{opening} {best.name} {scores}."
    if math.isinf(best.value):
        return f"{opening} no model reaches the criterion."
    if not leaders:
        return f"{opening} {best.name} {scores}, but there are too few data to test it against the others."
    if len(leaders) > 1:
        tied = f"{some_of(leaders, _MOST_TIED_NAMED)} are tied for the lead"
        ahead = f"is ahead of {leaders[1]} by {_gap(verdict, *leaders[:2])}"
        return f"{opening} {tied}: {best.name} {scores}, and {ahead}."
    behind = rows.loc[best.name :].iloc[1:]
    if behind.empty or math.isinf(behind.value.iloc[0]):
        return f"{opening} {best.name} leads: it {scores}."
    ahead = f"is ahead of {behind.index[0]} by {_gap(verdict, str(best.name), behind.index[0])}"
    return f"{opening} {best.name} leads: it {scores}, and {ahead}."


def outdone(verdict: Verdict, *, only_reliably: bool = False) -> str:
    """Tell of the controls and the baselines that have a better value than every model."""
    best = verdict.contenders.iloc[0]
    ahead = verdict.rows[verdict.score.sign * verdict.rows.value > verdict.score.sign * best.value]
    sentences = []
    for kind, rows in ahead.groupby("kind", sort=False):
        tests = pd.DataFrame([verdict.between(name, str(best.name)) for name in rows.index], rows.index)
        if tests.differs.any():
            rows, verb = rows[tests.differs], "beaten by"
        elif only_reliably:
            continue
        else:
            verb = "behind" if tests.p_holm.isna().all() else "behind, though not reliably,"
        who = _CONTROL_OR_BASELINE[str(kind)] + "s" * (len(rows) > 1)
        shown = rows.value.rename(lambda name: name.removeprefix("baseline:"))
        values = [f"{name} ({number(value, verdict.digits)})" for name, value in shown.items()]
        sentences.append(f"The best model is {verb} the {who} {some_of(values)}.")
    return " ".join(sentences)


def directions(rows: pd.DataFrame) -> "pd.Series[int]":
    """Give 1 for a reliable gain over the control, −1 for a reliable loss, and otherwise 0."""
    return np.sign(rows.gain).where(rows.p < ALPHA, 0).fillna(0).astype(int)


def _changed(verdict: Verdict) -> pd.DataFrame:
    """List the rows that have a control, and of a run only its last checkpoint. Those that the user chose lead."""
    design = verdict.design
    rows = verdict.rows[(verdict.rows.control != "") & ~verdict.rows.index.isin(design.passed)]
    chosen = rows[rows.index.isin([*design.named, *design.curves.model])]
    return chosen if len(chosen) else rows


def one_change(verdict: Verdict, name: str) -> str:
    row = verdict.rows.loc[name]
    control = verdict.rows.loc[row.control]
    direction = directions(verdict.rows)[name]
    size = ""
    if math.isfinite(row.gain):
        ends = (-row.gain, -row.gain_high, -row.gain_low) if direction < 0 else (row.gain, row.gain_low, row.gain_high)
        size = with_interval(*ends, digits=verdict.digits)
    by = f" by {size}" if size and direction else ""
    if name in verdict.design.from_checkpoints or control.kind == UNTRAINED:
        verb = {1: "improved", -1: "worsened", 0: "did not reliably change"}[direction]
        opening = f"Training {verb} {_named(verdict)}{by}: {name}"
    else:
        verb = {1: "is better than", -1: "is worse than", 0: "cannot be told apart from"}[direction]
        opening = f"In {_named(verdict)}, {name} {verb} its control{by}: it"
    of_model, of_control = (_scores(verdict, each, with_ends=False) for each in (row, control))
    gain = f", a gain of {size}" if size and not direction else ""
    return f"{opening} {of_model}, and the control {row.control} {of_control}{gain}."


def change(verdict: Verdict) -> str:
    rows = _changed(verdict)
    if len(rows) <= _MOST_CHANGES_TOLD:
        return " ".join(one_change(verdict, name) for name in rows.index)
    ways = directions(rows)
    parts = [
        f"{(ways == way).sum()} {words} ({some_of(rows.index[ways == way].tolist())})"
        for way, words in ((1, "better"), (-1, "worse"), (0, "not reliably different"))
        if (ways == way).any()
    ]
    return f"In {_named(verdict)}, {count(len(rows), 'model')} are compared with their controls: {some_of(parts)}."


def placing(verdict: Verdict) -> str:
    """Tell how the best few of the study's own models stand among the shipped ones."""
    rows = verdict.rows
    is_shipped = rows.index.isin(verdict.design.shipped)
    others = rows.index[is_shipped & rows.competes]
    own = rows[~is_shipped]
    tests = verdict.both_ways
    sentences = []
    for name, row in own[competing(own.kind)].head(_MOST_PLACED).iterrows():
        differences = tests.difference[(tests["first"] == name) & tests.second.isin(others) & tests.differs]
        standing = f"{(differences > 0).sum()} of the {count(len(others), 'shipped model')}"
        standing += f", and worse than {(differences < 0).sum()}"
        sentences.append(f"In {_named(verdict)}, {name} {_scores(verdict, row)}: reliably better than {standing}.")
    return " ".join(sentences)


def yardsticks(verdict: Verdict) -> str:
    levels = {"chance": verdict.score.chance, **verdict.score.yardsticks}
    parts = [f"{name} {number(level, verdict.digits)}" for name, level in levels.items() if not math.isnan(level)]
    return f"For scale: {', '.join(parts)}." if parts else ""


def _of_one_score(verdict: Verdict, *, is_brief: bool = False) -> list[str]:
    if verdict.design.shipped:
        own = [change(verdict), placing(verdict)]
        return own if is_brief else [*own, lead(verdict), outdone(verdict)]
    others_ahead = outdone(verdict, only_reliably=is_brief)
    if not verdict.design.is_about_change or (changed := _changed(verdict)).empty:
        return [lead(verdict), others_ahead, change(verdict)]
    others = verdict.contenders.index.difference([*verdict.design.passed, *changed.control])
    return [change(verdict), lead(verdict) if len(others) > 1 else "", others_ahead]


def headline(verdicts: Sequence[Verdict]) -> str:
    """Sum a stage up by its first main score. A loss in another main score is not left out."""
    first, *others = (each for each in verdicts if each.score.main)
    with_losses = [each for each in others if each.design.is_about_change and (directions(_changed(each)) < 0).any()]
    return " ".join(filter(None, [*_of_one_score(first, is_brief=True), *map(change, with_losses)]))


def finding(verdicts: Sequence[Verdict]) -> list[str]:
    """Give a paragraph for each main score."""
    main = (each for each in verdicts if each.score.main)
    return [" ".join(filter(None, [*_of_one_score(each), yardsticks(each)])) for each in main]


def resolution(verdict: Verdict) -> str:
    """Word the difference that a test finds four times in five, from the widths of the intervals."""
    names = verdict.contenders.index
    pairs = verdict.pairs[verdict.pairs["first"].isin(names) & verdict.pairs.second.isin(names)]
    widths = pairs.high - pairs.low if len(pairs) else math.sqrt(2) * (verdict.contenders.high - verdict.contenders.low)
    if (widths := widths[np.isfinite(widths) & (widths > 1e-9)]).empty:
        return ""
    size = float(f"{_FOR_POWER * widths.median() / 2:.2g}")
    return f"The smallest difference in {verdict.score.name} that this study would usually find is about {size:g}."
