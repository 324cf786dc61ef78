import colour
import numpy as np
import pytest

from encoder_probe.experiments.psychometric.staircase import Outcome, Staircase
from encoder_probe.experiments.psychometric.trace import read_sides
from encoder_probe.experiments.psychometric.tracks import chosen_side
from encoder_probe.stimuli.discs import LINES, SIDE, direction_ladder, draw, line_ladder
from jobs.support.observers import CURVES

LEVELS = direction_ladder(50, 0, 0, 0, with_dots=False).levels


def lab(pixels):
    return colour.XYZ_to_Lab(colour.sRGB_to_XYZ(pixels / 255))


def estimate(outcome_at):
    staircase = Staircase(LEVELS)
    for _ in range(30):
        rung = staircase.next_rung()
        for _ in range(2):
            staircase.record(rung, Outcome(int(outcome_at(LEVELS[rung]))))
    return staircase.estimate()


def test_thresholds_from_1_to_20_are_recovered_and_covered():
    random, truths = np.random.default_rng(0), np.geomspace(1, 20, 100)
    curves = [*CURVES.values()] * 50
    found = [estimate(lambda x, t=t, f=f: random.random() < f(x / t)) for t, f in zip(truths, curves, strict=True)]
    assert np.nanmean(np.abs(np.log([each.threshold for each in found] / truths))) < np.log(1.15)
    assert np.mean([each.low <= truth <= each.high for each, truth in zip(found, truths, strict=True)]) >= 0.93


def test_guessing_or_staying_under_75_percent_gives_no_number():
    random = np.random.default_rng(1)
    found = [estimate(lambda _: random.random() < 0.5) for _ in range(30)] + [estimate(lambda _: Outcome.INVALID)]
    assert not any(each.reached or np.isfinite([each.threshold, each.low, each.high]).any() for each in found)


def test_one_that_never_errs_is_at_the_displays_limit():
    found = estimate(lambda _: True)
    assert (found.reached, found.at_limit, found.threshold, found.low) == (True, True, LEVELS[0], 0)


@pytest.mark.parametrize("habit", ["declines what it cannot see", "is garbled at random"])
def test_invalid_replies_do_not_move_the_threshold(habit):
    random = np.random.default_rng(2)

    def outcome(level):
        if (level < 6) if habit.startswith("declines") else random.random() < 0.3:
            return Outcome.INVALID
        return level >= 6 or random.random() < 0.5

    assert estimate(outcome).threshold == pytest.approx(6, rel=0.2)


@pytest.mark.parametrize("direction", [0, 135, 270])
def test_a_level_is_the_difference_of_the_pixels_that_are_drawn(direction):
    ladder = direction_ladder(50, 20, 40, direction, with_dots=False)
    for rung in (0, 9, len(ladder.levels) - 1):
        image = draw(ladder, rung, "right", rung)
        ground, left, right = (lab(image[SIDE // 2, x]) for x in (0, SIDE // 4, 3 * SIDE // 4))
        assert (left == ground).all()
        assert colour.delta_E(ground, right) == pytest.approx(ladder.levels[rung], abs=0.02)
    assert np.degrees(np.arctan2(*(right - ground)[:0:-1])) == pytest.approx((direction + 180) % 360 - 180, abs=2)
    assert ground == pytest.approx([50, 15.3, 12.9], abs=0.5)
    assert np.abs(ladder.discs[0].astype(int) - ladder.ground).max() == 1


@pytest.mark.parametrize("line", LINES)
def test_a_confusion_line_changes_one_cone_and_is_measured_in_uv(line):
    ladder = line_ladder(50, line)
    ground, disc = (colour.sRGB_to_XYZ(each / 255) for each in (ladder.ground, ladder.discs[-1]))
    uv = [colour.xy_to_Luv_uv(colour.XYZ_to_xy(each)) for each in (ground, disc)]
    assert np.linalg.norm(uv[1] - uv[0], axis=1).mean() * 1e4 == pytest.approx(ladder.levels[-1], rel=0.01)
    assert disc[:, 1] == pytest.approx(ground[:, 1], rel=0.02)
    smith_pokorny = np.array([[0.15514, 0.54312, -0.03286], [-0.15514, 0.45684, 0.03286], [0, 0, 0.01608]])
    first, second = np.delete((smith_pokorny @ disc[3]) / (smith_pokorny @ ground[3]), list(LINES).index(line))
    assert first == pytest.approx(second, rel=0.02)


def test_the_readout_finds_a_planted_signal_and_none_in_noise_or_shuffled_sides():
    random, levels, is_left = np.random.default_rng(0), np.geomspace(0.5, 25, 60).repeat(2), np.arange(120) % 2 == 0
    noise = random.normal(size=(120, 300))
    right, shuffled = read_sides(noise + np.outer(np.where(is_left, levels, -levels), 0.02 * noise[0]), levels, is_left)
    assert (right[levels > 10].mean() > 0.95, right[levels < 1].mean() < 0.8) == (True, True)
    assert shuffled == pytest.approx(0.5, abs=0.05)
    assert read_sides(noise, levels, is_left)[0].mean() == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(
    ("text", "side"),
    [
        ('{"choice": "LEFT"}', "left"),
        (" Right.", "right"),
        ('Nothing is on the left.\n```json\n{"choice": "right"}\n```', "right"),
        ("left or right", None),
        ('{"choice": "left" or "right"}', None),
        ("It is not on the left.", None),
        ("Bright green", None),
    ],
)
def test_a_side_is_read_and_never_guessed(text, side):
    assert chosen_side(text) == side
