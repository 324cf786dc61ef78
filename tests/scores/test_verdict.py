"""Who leads, what each model gains, and how that is worded, on scores that are made up."""

import re

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from encoder_probe import ProbeError
from encoder_probe.scores import estimates, findings
from encoder_probe.scores.design import Design
from encoder_probe.scores.score import POSITIVE, SHARE, Score
from encoder_probe.scores.stats import holm, skewed_interval
from encoder_probe.scores.table import for_users, long_table
from encoder_probe.scores.verdict import judge, judge_all

STUDIES = 600
NOISE = np.random.default_rng(0).normal(0, 0.02, (8, 12))
NOISE -= NOISE.mean(axis=1, keepdims=True)


def rows(names, **facts):
    """A cube's rows alone. A name that begins with u is untrained, and one with b a baseline."""
    paradigms = [{"u": "untrained", "b": "baseline"}.get(name[0], "unknown") for name in names]
    facts = {key: ("encoder", np.array(values, dtype=object)) for key, values in facts.items()}
    return xr.Dataset(facts, {"encoder": list(names), "paradigm": ("encoder", paradigms)})


def verdict_of(means, better="higher", **facts):
    by_unit = np.array(list(means.values()))[:, None] + NOISE[: len(means)]
    return judge(Score("skill", better, SHARE, by_unit=by_unit), Design.of(rows(means, **facts)))


def without_intervals(sentence):
    return re.sub(r" \(95% interval [^)]*\)", "", sentence)


def leaders(verdict):
    return verdict.rows.index[verdict.rows.leads].tolist()


def test_a_tie_is_a_paired_tests_result_and_names_its_members():
    verdict = verdict_of({"x": 0.7, "y": 0.705, "z": 0.5})
    assert leaders(verdict) == ["y", "x"]
    expected = stats.ttest_rel(0.705 + NOISE[1], 0.7 + NOISE[0])
    test = verdict.between("y", "x")
    assert (test.low, test.high, test.p_holm) == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    assert without_intervals(findings.lead(verdict)) == (
        "In skill, y and x are tied for the lead: y scores 0.705, and is ahead of x by 0.005."
    )


@pytest.mark.parametrize(
    ("means", "better", "sentence"),
    [
        ({"x": 0.5, "y": 0.7, "z": 0.4}, "higher", "In skill, y leads: it scores 0.700, and is ahead of x by 0.200."),
        (
            {"x": 0.5, "y": 0.7, "z": 0.4},
            "lower",
            "In skill (lower is better), z leads: it scores 0.400, and is ahead of x by 0.100.",
        ),
        ({"x": 0.5, "u": 0.7}, "higher", "In skill, x scores 0.500."),
        (
            {"x": 0.7, "y": 0.702, "z": 0.701, "w": 0.4, "u": 0.7},
            "higher",
            "In skill, y, z and x are tied for the lead: y scores 0.702, and is ahead of z by 0.001.",
        ),
    ],
)
def test_the_lead_is_told_with_its_gap_to_the_next_trained_model(means, better, sentence):
    assert without_intervals(findings.lead(verdict_of(means, better))) == sentence


def test_the_gap_to_the_next_has_the_paired_tests_interval():
    low, high = stats.ttest_rel(0.7 + NOISE[0], 0.5 + NOISE[1]).confidence_interval()
    sentence = findings.lead(verdict_of({"x": 0.7, "y": 0.5}))
    assert sentence.endswith(f"is ahead of y by 0.200 (95% interval {low:.3f} to {high:.3f}).")


def test_the_changes_of_many_models_are_counted():
    verdict = verdict_of({"w": 0.5, "x": 0.7, "y": 0.3, "z": 0.501}, control=["", "w", "w", "w"])
    assert findings.change(verdict) == (
        "In skill, 3 models are compared with their controls: "
        "1 better (x), 1 worse (y) and 1 not reliably different (z)."
    )


def test_models_whose_intervals_overlap_differ_if_the_same_units_say_so():
    hard_and_easy = np.linspace(0.2, 0.8, 12)
    score = Score("skill", "higher", SHARE, by_unit=[hard_and_easy + 0.03 + NOISE[0] / 10, hard_and_easy])
    verdict = judge(score, Design.of(rows("xy")))
    assert verdict.rows.low["x"] < verdict.rows.value["y"]
    assert leaders(verdict) == ["x"]


@pytest.mark.parametrize(("better", "sign", "word"), [("higher", 1, "is better than"), ("lower", -1, "is worse than")])
def test_a_positive_gain_is_always_better(better, sign, word):
    verdict = verdict_of({"x": 0.7, "y": 0.5}, better, control=["y", ""])
    row = verdict.rows.loc["x"]
    assert row.gain == pytest.approx(0.2 * sign)
    assert row.gain_low < row.gain < row.gain_high
    assert findings.headline([verdict]).startswith(f"In skill{' (lower is better)' * (sign < 0)}, x {word} its control")


def test_a_control_or_a_baseline_never_leads_and_the_finding_says_that_it_wins():
    verdict = verdict_of({"x": 0.5, "y": 0.3, "u": 0.8, "b": 0.501})
    assert leaders(verdict) == ["x"]
    assert "The best model is beaten by the untrained control u (0.800)." in findings.headline([verdict])
    assert "behind, though not reliably, the baseline b (0.501)." in findings.finding([verdict])[0]


def test_nobody_leads_without_a_test_or_without_a_threshold():
    few = judge(Score("skill", "higher", by_unit=[[1, 2], [0, 0]]), Design.of(rows("xy")))
    assert (leaders(few), "too few data" in findings.lead(few)) == ([], True)
    unreached = Score("threshold", "lower", POSITIVE, ends=[[np.inf] * 2, [np.nan] * 2, [np.nan] * 2])
    verdict = judge(unreached, Design.of(rows("xy")))
    assert (leaders(verdict), "no model reaches" in findings.lead(verdict)) == ([], True)
    assert for_users(long_table("own", [verdict])).value.isna().all()


def test_a_condition_keeps_within_its_bounds_and_may_have_no_upper_end():
    ends = [[4.2, 5.8], [2.1, 3.5], [11.9, np.inf]]
    verdict = judge(Score("threshold", "lower", POSITIVE, ends=ends), Design.of(rows("xy", group=["arm"] * 2)))
    assert verdict.rows.loc["arm", ["value", "low", "high"]].tolist() == [5, 0, np.inf]
    assert findings.lead(verdict).endswith("arm scores 5.00 (95% interval 0.00 or more).")


def test_a_loss_in_a_second_main_score_is_in_the_headline():
    by_unit = np.array([[0.7], [0.5]]) + NOISE[:2]
    scores = [Score("speed", "higher", by_unit=by_unit), Score("errors", "lower", by_unit=by_unit)]
    told = findings.headline(judge_all(scores, rows("xy", control=["y", ""])))
    assert re.search("speed, x is better than.*errors.*x is worse than", told)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"better": "up", "by_unit": NOISE}, "better='higher' or 'lower'"),
        ({"better": "lower"}, "needs by_unit or ends"),
        ({"better": "lower", "by_unit": NOISE[0]}, "row × unit"),
        ({"better": "lower", "by_unit": xr.DataArray(NOISE, dims=("level", "encoder"))}, "first dimension"),
        ({"better": "lower", "ends": NOISE}, "3 × row"),
        ({"better": "lower", "by_unit": NOISE}, "has 8 rows, and the cube has 2"),
    ],
)
def test_a_wrong_declaration_is_refused(given, message):
    with pytest.raises(ProbeError, match=message):
        judge(Score("skill", **given), Design.of(rows("xy")))


@given(st.lists(st.sampled_from([0.1, 0.5, 0.51, 0.53, 0.9]), min_size=1, max_size=8), st.booleans(), st.data())
def test_no_leader_is_beaten_and_every_other_model_is(means, is_higher, data):
    names = [f"{data.draw(st.sampled_from('mmub'))}{place}" for place in range(len(means))]
    controls = [data.draw(st.sampled_from(["", names[0]])) for _ in names]
    verdict = verdict_of(dict(zip(names, means, strict=True)), "higher" if is_higher else "lower", control=controls)
    table, contenders = verdict.rows, verdict.contenders.index
    wins = verdict.pairs[verdict.pairs.differs & verdict.pairs["first"].isin(contenders)]
    assert set(leaders(verdict)) == set(contenders) - set(wins.second)
    assert ((table.low >= 0) & (table.low <= table.value) & (table.value <= table.high) & (table.high <= 1)).all()
    for name, row in table[table.control != ""].iterrows():
        assert (row.p < 0.05) == (row.gain_low > 0 or row.gain_high < 0)
        assert not (row.p < 0.05 and {name, row.control} <= set(leaders(verdict)))


def declared(kind, by_unit):
    """The three ways in which a stage may give a positive score."""
    if kind == "by unit":
        return Score("drift", "lower", POSITIVE, by_unit=by_unit)
    ends = np.array([by_unit.mean(axis=1), *skewed_interval(by_unit)])
    if kind == "ends alone":
        return Score("drift", "lower", POSITIVE, ends=ends)

    def compare(first, second):
        test = stats.ttest_rel(by_unit[first], by_unit[second], axis=1)
        low, high = test.confidence_interval()
        return {"difference": ends[0, first] - ends[0, second], "low": low, "high": high, "p": test.pvalue}

    return Score("drift", "lower", POSITIVE, ends=ends, compare=compare)


@pytest.mark.parametrize("kind", ["by unit", "ends alone", "compared"])
@pytest.mark.parametrize(("runs", "of_runs"), [(1, 0), (2, 0.25), (3, 0.25), (3, 0.02)])
def test_conditions_are_covered_and_equal_ones_seldom_separated(kind, runs, of_runs):
    """Three equal conditions. Units, runs and single values each scale the score by a factor whose mean is 1."""
    random = np.random.default_rng(0)
    conditions = [list(range(place * runs, (place + 1) * runs)) for place in range(3)]
    first, second = np.triu_indices(3, 1)

    def factor(spread, shape):
        return random.lognormal(-(spread**2) / 2, spread, shape)

    covered, gaps, separated = [], [], []
    for _ in range(STUDIES):
        score = declared(kind, 5 * factor(0.2, 12) * factor(of_runs, (3 * runs, 1)) * factor(0.2, (3 * runs, 12)))
        _, low, high = estimates.intervals(score, conditions)
        test = estimates.advantages(score, conditions, first, second)
        covered += list((low <= 5) & (high >= 5))
        gaps += list((test["low"] <= 0) & (test["high"] >= 0))
        separated.append((holm(test["p"]) < 0.05).any())
    assert np.mean(covered) >= 0.93
    assert np.mean(gaps) >= 0.93
    assert np.mean(separated) <= 0.07
