"""Puts verdicts into sentences. Each says only what the table of scores and its tests hold."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from encoder_probe.scores.design import BASELINE, UNTRAINED, competing
from encoder_probe.scores.stats import ALPHA
from encoder_probe.scores.verdict import Verdict, pairs_among
from encoder_probe.wording import count, number, some_of, with_interval

_MOST_TIED_NAMED = 10
_MOST_CHANGES_DESCRIBED = 2  # more are only counted
_MOST_PLACED = 2  # models, among the shipped ones
_FOR_POWER = (1.96 + 0.84) / 1.96  # from half an interval to the effect that is found 80% of the time
_KIND_NAMES = {UNTRAINED: "untrained control", BASELINE: "baseline"}
# By the values of `directions`.
_TRAINING_VERBS = {1: "improved", -1: "worsened", 0: "did not reliably change"}
_COMPARING_VERBS = {1: "is better than", -1: "is worse than", 0: "cannot be told apart from"}
_COUNTED_AS = {1: "better", -1: "worse", 0: "not reliably different"}


def _paragraph(sentences: Sequence[str]) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def _score_name(verdict: Verdict) -> str:
    if verdict.score.better == "lower":
        return f"{verdict.score.name} (lower is better)"
    return verdict.score.name


def _what_it_scores(verdict: Verdict, row: pd.Series, *, with_ends: bool = True) -> str:
    if math.isinf(row.value):
        return "does not reach the criterion"
    if with_ends:
        return f"scores {with_interval(row.value, row.low, row.high, verdict.digits)}"
    return f"scores {number(row.value, verdict.digits)}"


def _is_ahead_of(verdict: Verdict, first: str, second: str) -> str:
    test = verdict.between(first, second)
    return f"is ahead of {second} by {with_interval(test.difference, test.low, test.high, verdict.digits)}"


def lead(verdict: Verdict) -> str:
    """Say who leads or is tied for the lead, and by how much the best is ahead of the next."""
    rows = verdict.contenders
    leaders = rows.index[rows.leads].tolist()
    best = leaders[0] if leaders else rows.index[0]
    opening = f"In {_score_name(verdict)},"
    scores = _what_it_scores(verdict, rows.loc[best])
    if len(rows) == 1:
        return f"{opening} {best} {scores}."
    if math.isinf(rows.value[best]):
        return f"{opening} no model reaches the criterion."
    if not leaders:
        return f"{opening} {best} {scores}, but there are too few data to test it against the others."
    if len(leaders) > 1:
        tied = f"{some_of(leaders, _MOST_TIED_NAMED)} are tied for the lead"
        return f"{opening} {tied}: {best} {scores}, and {_is_ahead_of(verdict, best, leaders[1])}."
    behind = rows.loc[best:].iloc[1:]
    if behind.empty or math.isinf(behind.value.iloc[0]):
        return f"{opening} {best} leads: it {scores}."
    return f"{opening} {best} leads: it {scores}, and {_is_ahead_of(verdict, best, behind.index[0])}."


def outdone(verdict: Verdict, *, only_reliably: bool = False) -> str:
    """Name the controls and the baselines that have a better value than every model."""
    best = verdict.contenders.iloc[0]
    sign = verdict.score.sign
    ahead = verdict.rows[sign * verdict.rows.value > sign * best.value]
    sentences = []
    for kind, rows in ahead.groupby("kind", sort=False):
        tests = pd.DataFrame([verdict.between(name, str(best.name)) for name in rows.index], rows.index)
        if tests.differs.any():
            rows = rows[tests.differs]
            relation = "beaten by"
        elif only_reliably:
            continue
        elif tests.p_holm.isna().all():
            relation = "behind"
        else:
            relation = "behind, though not reliably,"
        noun = _KIND_NAMES[str(kind)]
        if len(rows) > 1:
            noun += "s"
        values = rows.value.rename(lambda name: name.removeprefix("baseline:"))
        listed = [f"{name} ({number(value, verdict.digits)})" for name, value in values.items()]
        sentences.append(f"The best model is {relation} the {noun} {some_of(listed)}.")
    return " ".join(sentences)


def directions(rows: pd.DataFrame) -> "pd.Series[int]":
    """Give 1 for a reliable gain over the control, −1 for a reliable loss, and otherwise 0."""
    return np.sign(rows.gain).where(rows.p < ALPHA, 0).fillna(0).astype(int)


def _rows_with_controls(verdict: Verdict) -> pd.DataFrame:
    """Select the rows whose change from their control is worth a sentence. Of a run, that is its last checkpoint.

    If the user asked about some rows, by naming a control or giving a run's checkpoints, only those are selected.
    """
    design = verdict.design
    has_control = verdict.rows.control != ""
    rows = verdict.rows[has_control & ~verdict.rows.index.isin(design.earlier_checkpoints)]
    asked_about = rows[rows.index.isin([*design.named, *design.curves.model])]
    return rows if asked_about.empty else asked_about


def _size_of_change(verdict: Verdict, row: pd.Series, direction: int) -> str:
    """Write the gain with its interval, or "" if it is not finite. A reliable loss is written as a positive number."""
    if not math.isfinite(row.gain):
        return ""
    if direction < 0:
        return with_interval(-row.gain, -row.gain_high, -row.gain_low, verdict.digits)
    return with_interval(row.gain, row.gain_low, row.gain_high, verdict.digits)


def one_change(verdict: Verdict, name: str) -> str:
    """Say how one condition compares with its control."""
    row = verdict.rows.loc[name]
    control = verdict.rows.loc[row.control]
    direction = directions(verdict.rows)[name]
    size = _size_of_change(verdict, row, direction)
    # The size of a reliable change follows the verb. That of any other comes at the end.
    by_size = f" by {size}" if size and direction != 0 else ""
    ending = f", a gain of {size}" if size and direction == 0 else ""
    if name in verdict.design.from_checkpoints or control.kind == UNTRAINED:
        opening = f"Training {_TRAINING_VERBS[direction]} {_score_name(verdict)}{by_size}: {name}"
    else:
        opening = f"In {_score_name(verdict)}, {name} {_COMPARING_VERBS[direction]} its control{by_size}: it"
    model_scores = _what_it_scores(verdict, row, with_ends=False)
    control_scores = _what_it_scores(verdict, control, with_ends=False)
    return f"{opening} {model_scores}, and the control {row.control} {control_scores}{ending}."


def change(verdict: Verdict) -> str:
    """Say how the models compare with their controls: one by one if they are few, and otherwise as counts."""
    rows = _rows_with_controls(verdict)
    if len(rows) <= _MOST_CHANGES_DESCRIBED:
        return " ".join(one_change(verdict, name) for name in rows.index)
    counts = []
    for direction, words in _COUNTED_AS.items():
        if names := rows.index[directions(rows) == direction].tolist():
            counts.append(f"{len(names)} {words} ({some_of(names)})")
    models = count(len(rows), "model")
    return f"In {_score_name(verdict)}, {models} are compared with their controls: {some_of(counts)}."


def placing(verdict: Verdict) -> str:
    """Say how the best few of the study's own models stand among the shipped ones."""
    rows = verdict.rows
    is_shipped = rows.index.isin(verdict.design.shipped)
    shipped_models = rows.index[is_shipped & rows.competes]
    measured = rows[~is_shipped]
    tests = verdict.both_ways
    reliable = tests[tests.differs & tests.second.isin(shipped_models)]
    sentences = []
    for name, row in measured[competing(measured.kind)].head(_MOST_PLACED).iterrows():
        differences = reliable.difference[reliable["first"] == name]
        wins = (differences > 0).sum()
        losses = (differences < 0).sum()
        sentences.append(
            f"In {_score_name(verdict)}, {name} {_what_it_scores(verdict, row)}: "
            f"reliably better than {wins} of the {count(len(shipped_models), 'shipped model')}, "
            f"and worse than {losses}."
        )
    return " ".join(sentences)


def yardsticks(verdict: Verdict) -> str:
    levels = [f"{name} {number(level, verdict.digits)}" for name, level in verdict.levels.items()]
    return f"For scale: {', '.join(levels)}." if levels else ""


def _sentences(verdict: Verdict, *, is_brief: bool = False) -> list[str]:
    """Give the sentences about one score, with the answer to the study's question first. Some may be empty."""
    design = verdict.design
    if design.shipped:
        sentences = [change(verdict), placing(verdict)]
        if not is_brief:
            sentences += [lead(verdict), outdone(verdict)]
        return sentences

    others_ahead = outdone(verdict, only_reliably=is_brief)
    compared = _rows_with_controls(verdict)
    if not design.is_about_change or compared.empty:
        return [lead(verdict), others_ahead, change(verdict)]
    # The lead is worth a sentence only if there are rivals, besides the controls and a run's earlier checkpoints.
    rivals = verdict.contenders.index.difference([*design.earlier_checkpoints, *compared.control])
    if len(rivals) > 1:
        return [change(verdict), lead(verdict), others_ahead]
    return [change(verdict), others_ahead]


def _has_loss(verdict: Verdict) -> bool:
    """Tell whether the study is about change, and shows a reliable loss in this score."""
    return verdict.design.is_about_change and bool((directions(_rows_with_controls(verdict)) < 0).any())


def headline(verdicts: Sequence[Verdict]) -> str:
    """Sum a stage up by its first main score, and by any loss in its other main scores."""
    first, *others = [verdict for verdict in verdicts if verdict.score.main]
    losses = [change(verdict) for verdict in others if _has_loss(verdict)]
    return _paragraph([*_sentences(first, is_brief=True), *losses])


def finding(verdicts: Sequence[Verdict]) -> list[str]:
    """Give a paragraph for each main score."""
    return [_paragraph([*_sentences(verdict), yardsticks(verdict)]) for verdict in verdicts if verdict.score.main]


def resolution(verdict: Verdict) -> str:
    """Say which difference a test would find four times in five, judging by the widths of the intervals."""
    contenders = verdict.contenders
    pairs = pairs_among(verdict.pairs, contenders.index)
    widths = pairs.high - pairs.low
    if pairs.empty:  # take the difference of two models that are as uncertain as this one
        widths = math.sqrt(2) * (contenders.high - contenders.low)
    widths = widths[np.isfinite(widths) & (widths > 1e-9)]
    if widths.empty:
        return ""
    size = _FOR_POWER * widths.median() / 2
    rounded = float(f"{size:.2g}")
    return f"The smallest difference in {verdict.score.name} that this study would usually find is about {rounded:g}."
