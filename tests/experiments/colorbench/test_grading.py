import json
import math

import colour
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from encoder_probe import ProbeError
from encoder_probe.stimuli.colorbench.families import CHOICES
from encoder_probe.vlm.colorbench import grade

B, RED = {"choice": "B"}, {"rgb": [255, 0, 0]}


# The next two tests have models' answers and their verdicts from the run pilot-20260916 of ColorBench 0.4.0
# (Edward Benson, github.com/eob/colorbench, results/runs/0.4.0). An estimate is "correct" there within ΔEOK 0.01.
@pytest.mark.parametrize(
    ("family", "truth", "estimate", "delta_e_ok", "score", "tight_score", "correct", "outside"),
    [
        ("rgb", [192, 64, 80], {"r": 190, "g": 61, "b": 85}, 0.01152640, 94.236800, 76.947200, False, False),
        ("rgb", [22, 48, 75], {"r": 25, "g": 48, "b": 78}, 0.00672539, 96.637305, 86.549220, True, False),
        ("rgb", [230, 32, 44], {"r": 228, "g": 30, "b": 44}, 0.00478158, 97.609212, 90.436848, True, False),
        ("rgb", [225, 215, 188], {"r": 228, "g": 218, "b": 189}, 0.00906934, 95.465331, 81.861323, True, False),
        ("rgb", [24, 158, 82], {"r": 28, "g": 156, "b": 81}, 0.00568927, 97.155366, 88.621463, True, False),
        ("rgb", [44, 178, 198], {"r": 38, "g": 178, "b": 199}, 0.00246114, 98.769429, 95.077716, True, False),
        ("hsl", [230, 32, 44], {"h": 354, "s": 84, "l": 50}, 0.00940051, 95.299744, 81.198975, True, False),
        ("hsl", [236, 208, 44], {"h": 52, "s": 85, "l": 54}, 0.00840241, 95.798796, 83.195185, True, False),
        ("hsl", [243, 243, 240], {"h": 60, "s": 15, "l": 95}, 0.00343692, 98.281538, 93.126151, True, False),
        ("hsl", [60, 140, 100], {"h": 152, "s": 30, "l": 45}, 0.03978651, 80.106746, 20.426983, False, False),
        ("hsl", [22, 48, 75], {"h": 209, "s": 40, "l": 20}, 0.01914974, 90.425130, 61.700521, False, False),
        ("hsl", [24, 158, 82], {"h": 146, "s": 52, "l": 42}, 0.02907725, 85.461377, 41.845509, False, False),
        ("hsl", [198, 58, 188], {"h": 296, "s": 55, "l": 50}, 0.02552153, 87.239235, 48.956941, False, False),
        ("oklch", [60, 140, 100], {"l": 0.55, "c": 0.15, "h": 142}, 0.06775830, 66.120848, 0.000000, False, False),
        ("oklch", [60, 140, 100], {"l": 0.581, "c": 0.102, "h": 160.5}, 0.00357344, 98.213279, 92.853116, True, False),
        ("oklch", [60, 140, 100], {"l": 0.55, "c": 0.08, "h": 155}, 0.03611162, 81.944189, 27.776755, False, False),
        ("oklch", [60, 140, 100], {"l": 0.587, "c": 0.105, "h": 158}, 0.00935309, 95.323456, 81.293822, True, False),
        ("oklch", [44, 178, 198], {"l": 0.7, "c": 0.112, "h": 210.2}, 0.00344986, 98.275071, 93.100284, True, False),
        ("oklch", [230, 32, 44], {"l": 0.57, "c": 0.22, "h": 29.2}, 0.02728816, 86.355921, 45.423684, False, False),
        ("oklch", [236, 208, 44], {"l": 0.82, "c": 0.22, "h": 102}, 0.06469130, 67.654350, 0.000000, False, True),
        ("oklch", [16, 16, 18], {"l": 0.06, "c": 0, "h": 0}, 0.11401414, 42.992929, 0.000000, False, False),
    ],
)
def test_published_verdicts_on_estimates(family, truth, estimate, delta_e_ok, score, tight_score, correct, outside):
    ours = grade(family, {"rgb": truth}, json.dumps(estimate))
    assert (ours.valid, ours.correct, ours.out_of_srgb) == (True, correct, outside)
    assert ours.delta_e_ok == pytest.approx(delta_e_ok, abs=1e-6)
    assert (ours.score, ours.tight_score) == pytest.approx((score, tight_score), abs=1e-5)


@pytest.mark.parametrize(
    ("family", "truth", "choice", "correct", "score"),
    [
        ("binding", "C", "C", True, 100),
        ("matching", "D", "D", True, 100),
        ("matching", "C", "B", False, 0),
        ("matching", "B", "B", True, 100),
        ("hue", "A", "A", True, 100),
        ("samediff", "A", "A", True, 100),
        ("context", "A", "D", False, 0),
        ("context", "A", "A", True, 100),
        ("context", "D", "D", True, 100),
    ],
)
def test_published_verdicts_on_choices(family, truth, choice, correct, score):
    ours = grade(family, {"choice": truth}, json.dumps({"choice": choice}))
    assert (ours.valid, ours.correct, ours.score) == (True, correct, score)
    assert (ours.delta_e_ok, ours.tight_score, ours.out_of_srgb) == (None, None, None)


@pytest.mark.parametrize(
    ("reply", "strict", "lenient"),
    [
        (' \n{"choice": " b "} ', True, True),
        ('```json\n{"choice": "B"}\n```', False, True),
        ('It is {"Choice": "B"}, so {"choice": "b"}.', False, True),
        (" B.", False, True),
        ("**Answer:** $B$", False, True),
        ("The correct answer is (B)", False, True),
        ('{"choice": "A"} or {"choice": "B"}', False, False),
        ('{"choice": "A", "choice": "B"}', False, False),
        ('{"choice": "B", "why": {"choice": "x"}}', False, True),
        ('{"answer": "B"}', False, True),
        ('{"answer": "A", "choice": "B"}', False, False),
        ('{"options": [{"choice": "B"}, {"cho', False, False),
        ('{"choice": "AB"}', False, False),
        ('{"choice": ""}', False, False),
        ('{"choice": ["B"]}', False, False),
        ('{"choice": "B"', False, False),
        ('<think>Maybe {"choice": "A"}.</think>\n{"choice": "B"}', True, True),
        ('<think>It is {"choice": "B"}.</think>', False, False),
        (r"A is too dark, so $\boxed{B}$.", False, True),
        (r"\[ \boxed{\text{(B)}} \]", False, True),
        (r'\boxed{{"choice": "B"}}', False, True),
        ("<answer><|begin_of_box|>B<|end_of_box|></answer>", False, True),
        (r"\boxed{A} or \boxed{B}", False, False),
        (r"\boxed{B} or C", False, False),
        (r"\boxed{B, C}", False, False),
        (r"It is not $\boxed{B}$", False, False),
        (r'\boxed{B} {"choice": "A"}', False, False),
        ("Don't know", False, False),
        ("A blue square", False, False),
        ("B or C", False, False),
        ("Not B", False, False),
        pytest.param("[" * 100_000, False, False, id="deep"),
        ("", False, False),
    ],
)
def test_choices(reply, strict, lenient):
    for expected, result in (
        (strict, grade("matching", B, reply)),
        (lenient, grade("matching", B, reply, lenient=True)),
    ):
        assert (result.valid, result.correct, result.delta_e_ok) == (expected, expected, None)


@pytest.mark.parametrize(
    ("family", "reply", "valid"),
    [
        ("lightness", '{"choice": "C"}', False),
        ("rgb", '{"b": 0, "g": 0, "r": 255}', True),
        *(("rgb", f'{{"r": {r}, "g": 0, "b": 0}}', False) for r in ("255.0", "256", "-1", "true", '"255"', "null")),
        *(("hsl", f'{{"h": {h}, "s": 100, "l": 50}}', True) for h in ("0", "360", "-720.0")),
        *(("hsl", f'{{"h": {h}, "s": 100, "l": 50}}', False) for h in ("NaN", "Infinity", "1e999", "9" * 400)),
        ("hsl", '{"h": 0, "s": 101, "l": 50}', False),
        ("oklch", '{"l": 0.628, "c": 0.2577, "h": 29.23}', True),  # red, from the CSS Color 4 examples
        ("oklch", '{"l": 62.8, "c": 0.2577, "h": 29.23}', False),
        ("oklch", '{"l": 0.6, "c": -0.1, "h": 29}', False),
    ],
)
def test_numbers(family, reply, valid):
    result = grade(family, B if family in CHOICES else RED, reply)
    assert (result.valid, result.correct, result.score > 99) == (valid, valid, valid)


def test_an_estimate_outside_srgb_is_scored_unclipped():
    result = grade("oklch", {"rgb": [255, 255, 255]}, '{"l": 1, "c": 0.03, "h": 90}')
    assert (result.delta_e_ok, result.score, result.tight_score) == pytest.approx((0.03, 85, 40), abs=1e-3)
    assert result.within_bands == {0.005: False, 0.01: False, 0.02: False, 0.05: True}
    assert result.out_of_srgb
    assert result.component_errors["h"] is None
    assert grade("oklch", RED, '{"l": 1, "c": 1e300, "h": 0}').score == 0


def test_component_errors_and_exactness():
    assert grade("hsl", RED, '{"h": 350, "s": 90, "l": 55}').component_errors == {"h": 10, "s": 10, "l": 5}
    assert grade("hsl", {"rgb": [0, 0, 0]}, '{"h": 9, "s": 9, "l": 2}').component_errors == {
        "h": None,
        "s": None,
        "l": 2,
    }
    assert [grade("rgb", RED, f'{{"r": {r}, "g": 0, "b": 0}}').exact for r in (255, 254)] == [True, False]


@st.composite
def answers(draw):
    """A family, a truth, an answer of the right form, and its ΔEOK by colour-science (for a choice, 0 or 1)."""
    family = draw(st.sampled_from([*CHOICES, *["rgb"] * 9]))
    if family in CHOICES:
        truth, given = (draw(st.sampled_from(CHOICES[family])) for _ in range(2))
        return family, {"choice": truth}, {"choice": draw(st.sampled_from([given, given.lower()]))}, truth != given
    truth = draw(st.lists(st.integers(4, 251), min_size=3, max_size=3))
    given = [channel + draw(st.integers(-4, 4)) for channel in truth]
    ends = colour.XYZ_to_Oklab(colour.sRGB_to_XYZ(np.array([truth, given]) / 255))
    return family, {"rgb": truth}, dict(draw(st.permutations([*zip("rgb", given, strict=True)]))), math.dist(*ends)


@given(answers(), st.sampled_from([None, 0, 2]), st.sampled_from(["Sure: {}", "```json\n{}\n```", "{} is my answer."]))
def test_a_well_formed_answer_is_graded_by_its_distance_and_wrapping_it_costs_only_the_strict_verdict(
    answer, indent, wrapping
):
    family, truth, value, distance = answer
    reply = json.dumps(value, indent=indent)
    strict = grade(family, truth, reply)
    assert strict.valid
    assert (strict.delta_e_ok if family == "rgb" else not strict.correct) == pytest.approx(distance, abs=1e-4)
    assert strict.correct == (distance <= 0.01) or distance == pytest.approx(0.01, abs=1e-4)
    assert not grade(family, truth, wrapping.format(reply)).valid
    assert grade(family, truth, wrapping.format(reply), lenient=True) == strict
    assert not grade(family, truth, reply[:-1], lenient=True).valid


@pytest.mark.parametrize(("family", "truth"), [("colour", B), ("rgb", B), ("hue", RED), ("rgb", {"rgb": [0.5, 0, 0]})])
def test_a_wrong_family_or_truth_is_the_callers_error(family, truth):
    with pytest.raises(ProbeError):
        grade(family, truth, "")
