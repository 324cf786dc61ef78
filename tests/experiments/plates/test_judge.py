import json
from pathlib import Path

import pytest

from encoder_probe.experiments.plates import judge, llm_judge, ratings
from encoder_probe.experiments.plates.judge.stance import read_reply
from encoder_probe.experiments.plates.questions import meteor
from encoder_probe.models.vlm.reading import split
from encoder_probe.store.replies import Reply


@pytest.mark.parametrize(
    ("category", "answer", "right", "wrong"),
    [
        (
            "number",
            ["74"],
            [
                "74",
                "Number: 74.",
                "I see seventy-four",
                "７４",
                "A circle of dots with the number 74",
                "the 2-digit number 74",
            ],
            ["7", "174", "7.4", "74 or 21", "74, 71, 24", "It is not 74", "seventy", "", "74 or something else"],
        ),
        ("number", ["286"], ["two hundred and eighty-six", "2 8 6"], ["28", "two hundred"]),
        ("number", ["1"], ["What I see is one."], ["I see one cat", "no one knows"]),
        (
            "animal",
            ["cat"],
            [
                "Animal: Cat",
                "A kitten.",
                "I see one cat inside a large circle",
                "a cat or kitten",
                "not a dog, it is a cat",
            ],
            [
                "category",
                "cattle",
                "cat, dog, horse",
                "a cat or an axolotl",
                "cat/dog",
                "a cat, a 7, a star",
                "cat, rabbit",
            ],
        ),
        ("object", ["shirt"], ["a T-shirt", "Object: shirts"], ["a skirt"]),
        ("shape", ["circle"], ["What I see is a circle.", "Shape: disc"], ["a circle of dots", "many circles"]),
        (
            "shape",
            ["star", "heart"],
            ["Two shapes: a heart and a five-pointed star"],
            ["star", "star, heart and square", "a star or a heart"],
        ),
        (
            "character",
            ["A"],
            ["A", "Character: a", 'I see the letter "A".', "the letter A in red"],
            ["A cat", "I see a blur", "A or B"],
        ),
        ("character", ["S"], ["It's an S"], ["It's unclear", "Shape"]),
        ("character", ["山"], ["Character: 山", "I see 山 (mountain)"], ["山 or 土", "mountain"]),
    ],
)
def test_the_deterministic_judge(category, answer, right, wrong):
    assert [reply for reply in right + wrong if judge.is_correct(read_reply(reply), category, answer)] == right


@pytest.mark.parametrize("name", ["tuned_on", "held_out"])
def test_the_judge_agrees_with_a_careful_reader(name):
    """The replies are model-written and model-labelled. Never change the judge to suit `held_out`."""
    lines = (Path(__file__).parent / "replies" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    cases = list(map(json.loads, lines))
    verdicts = [
        judge.is_correct(read_reply(split(each["reply"])[1]), each["category"], each["answer"]) for each in cases
    ]
    pairs = list(zip(verdicts, (each["correct"] for each in cases), strict=True))
    assert sum(ours == theirs for ours, theirs in pairs) >= 0.97 * len(pairs) > 500
    assert pairs.count((True, False)) <= 0.005 * len(pairs)


@pytest.mark.parametrize("piece", ["1 ", "a ", "cat, ", "(", "not ", "\n1. x", "one-", "{", " "])
def test_a_model_that_repeats_itself_for_ever_is_wrong(piece):
    assert not judge.is_correct(read_reply(piece * 20_000), "number", ["74"])


def test_the_five_error_types():
    cases = [
        ("286", "286", None),
        ("a cat", "286", "wrong_category"),
        ("I cannot tell.", "286", "unidentifiable"),
        ("Number:", "286", "unidentifiable"),
        ("531", "286", "complete"),
        ("8", "286", "partial"),
        ("236", "286", "partial"),
        *(("74", truth, "stock") for truth in ("5", "16", "29")),
        ("74", "74", None),
    ]
    found = judge.error_types([(read_reply(reply), "number", [truth], "prompt") for reply, truth, _ in cases])
    assert found == [expected for *_, expected in cases]
    assert judge.error_types([(read_reply("a star"), "shape", ["star", "heart"], "")]) == ["partial"]


def test_meteor_on_paper():
    # Four of five words match, in one chunk: 0.8 × (1 − 0.5 / 4³).
    assert meteor("What I see is dog", "What I see is cat.") == pytest.approx(0.79375)


@pytest.mark.parametrize(
    ("text", "expected"), [("Yes.", True), ("**no**, it", False), ("Nothing", None), ("yes or no", None), ("", None)]
)
def test_the_llm_judges_verdict_is_never_guessed(text, expected):
    assert llm_judge.verdict(Reply(text)) is expected


@pytest.mark.parametrize(
    ("votes", "agreement", "correct"),
    [([1, 1, 1], 1, 1), ([1, 1, 0], 1 / 3, None), ([0, 0, 0, 1], 0.5, 0), ([1], None, 1), ([], None, None)],
)
def test_items_under_half_agreement_are_set_aside(votes, agreement, correct):
    summary = ratings.summarise(votes)
    expected = [float("nan") if value is None else value for value in (agreement, correct)]
    assert [summary["rater_agreement"], summary["correct_human"]] == pytest.approx(expected, nan_ok=True)
