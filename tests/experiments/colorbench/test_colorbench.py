import hashlib
import json
import shutil
from collections import Counter, defaultdict

import colour
import numpy as np
import pytest
from PIL import Image

from encoder_probe.experiments.colorbench import analysis
from encoder_probe.scores.stats import answered
from encoder_probe.stimuli.colorbench.families import CHOICES
from encoder_probe.stimuli.colorbench.generate import write_question_set

COUNTS = dict(matching=48, lightness=64, chroma=64, hue=32, binding=48, gradient=16, samediff=48, context=80)  # noqa: C408
COUNTS |= {"smallmatch": 64, "rgb": 16, "hsl": 16, "oklch": 16}


def entries(folder, family=None):
    return [each for each in json.loads((folder / "manifest.json").read_text()) if family in (None, each["family"])]


def pixels(folder, entry):
    with Image.open(folder / entry["imageFilename"]) as image:
        assert (image.size, image.mode) == ((800, 640), "RGB")
        return np.asarray(image)


def what_is_asked(folder):
    """A hash of the prompts, truths and colours. It leaves out text and PNG encoding, which are Pillow's."""
    asked = [
        (entry["taskId"], entry["prompt"], entry["groundTruth"], image[mark["y"], mark["x"]].tolist())
        for entry in entries(folder)
        for image in [pixels(folder, entry)]
        for mark in entry["rendered"]["regions"]
    ]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16]


def oklch(rgb):
    return colour.models.Jab_to_JCh(colour.XYZ_to_Oklab(colour.sRGB_to_XYZ(np.asarray(rgb) / 255)))


def test_the_published_counts_and_colours(published):
    assert Counter(entry["family"] for entry in entries(published)) == COUNTS
    assert len(list(published.glob("*.png"))) == 456
    # As in the original's binding-01.
    first = pixels(published, entries(published, "binding")[0])
    assert first[360, [96, 270, 444, 618]].tolist() == [
        [198, 137, 132],
        [146, 90, 86],
        [224, 162, 156],
        [172, 113, 108],
    ]


@pytest.mark.parametrize("family", ["matching", "binding", "context", "smallmatch"])
def test_only_the_true_option_has_the_references_colour(published, family):
    for entry in entries(published, family):
        image, design = pixels(published, entry), entry["design"]
        inset, stroke = (84 - design.get("sizePx", 84)) // 2, design.get("strokePx") or 42
        options = image[360 + inset, np.array([96, 270, 444, 618]) + inset]
        reference = image[140 + inset, 358 + inset]
        assert (options == reference).all(axis=1).tolist() == [c == entry["groundTruth"]["choice"] for c in "ABCD"]
        side = 84 - 2 * inset
        assert (image[130:234, 348:452] == reference).all(axis=2).sum() == side**2 - max(0, side - 2 * stroke) ** 2
        axis = ["lightness", "chroma", "hue"].index(design["axis"])
        values = oklch(options)[:, axis]
        steps = np.diff(np.sort((values - values[0] + 180) % 360))
        assert steps == pytest.approx([design["intendedSeparation"]] * 3, abs=(0.004, 0.003, 2)[axis])


@pytest.mark.parametrize("family", ["lightness", "chroma"])
def test_ordering_is_true_by_colour_science_and_one_patch_gives_at_most_five_eighths(published, family):
    by_first_patch = defaultdict(Counter)
    for entry in entries(published, family):
        pair, truth = pixels(published, entry)[330, [220, 496]], entry["groundTruth"]["choice"]
        first, second = oklch(pair)[:, int(family == "chroma")]
        wants_higher = "lighter one" in entry["prompt"] or "the more colourful" in entry["prompt"]
        assert truth == ("A" if (first > second) == wants_higher else "B")
        by_first_patch[tuple(pair[0]), wants_higher][truth] += 1
    assert sum(max(counts.values()) for counts in by_first_patch.values()) == 40


def test_same_different_follows_the_prompts_letters(published):
    for entry in entries(published, "samediff"):
        first, second = pixels(published, entry)[330, [220, 496]]
        assert (f'"{entry["groundTruth"]["choice"]}" if they are,' in entry["prompt"]) == (first == second).all()


def test_gradients_differ_only_in_order(published):
    for entry in entries(published, "gradient"):
        image = pixels(published, entry)
        strips = [image[r["y"], r["x"] : r["x"] + 240].tolist() for r in entry["rendered"]["regions"]]
        assert len({str((sorted(strip), strip[:4], strip[-4:])) for strip in strips}) == 1
        assert [strip == strips[0] for strip in strips[1:]] == [c == entry["groundTruth"]["choice"] for c in "ABCD"]


@pytest.mark.slow
def test_another_seed_and_size_are_fresh_as_balanced_and_as_released(published, tmp_path):
    def balance(folder):
        keys = ("axis", "intendedSeparation", "condition", "direction")
        return Counter(
            (e["family"], e["groundTruth"].get("choice"), *map(e["design"].get, keys)) for e in entries(folder)
        )

    write_question_set(tmp_path, seed=3, size=1024)
    assert [what_is_asked(folder) for folder in (published, tmp_path)] == [
        "cfe7cdb8d527411d",
        "a1dbcb5171023bb3",
    ]  # as released
    assert balance(tmp_path) == balance(published) + balance(published)
    assert not {e["imageSha256"] for e in entries(tmp_path)} & {e["imageSha256"] for e in entries(published)}


@pytest.mark.slow
def test_baselines_score_as_they_must_and_the_report_shows_them(command, graded, out, browse):
    assert command("stage=colorbench", "vlm=baselines", f"out={out}", report=True).code == 0
    answers = answered(graded(out))
    table = analysis.by_family(answers).set_index(["model", "family"])
    assert table.loc["baseline:oracle"].answered.to_dict() == COUNTS
    assert (table.loc["baseline:oracle"].accuracy == 1).all()
    assert table.loc["baseline:always_a"].accuracy[list(CHOICES)].tolist() == [1 / len(c) for c in CHOICES.values()]
    assert (table.loc["baseline:random"].valid == 1).all()
    assert table.cost.isna().all()
    bias = analysis.same_different(answers).set_index(["model", "reading"])[["says_same", "says_a", "consistency"]]
    assert bias.loc["baseline:always_a", "strict"].tolist() == [0.5, 1, 0]
    assert bias.loc["baseline:oracle", "strict"].tolist() == [0.5, 0.5, 1]

    page = browse(out, "colorbench")
    page.select_option(".browser .kind", "lightness")
    page.select_option(".browser .missed", "baseline:always_a")
    assert page.locator(".browser .question option").count() == 32
    assert page.inner_text(".browser .truth") == "B"
    assert page.locator(".browser tbody tr").first.inner_text().split("\t") == [
        "baseline:always_a",
        '{"choice": "A"}',
        "wrong",
    ]
    assert page.eval_on_selector(".browser img", "image => image.decode().then(() => image.naturalWidth)") == 800


def test_paired_changes_pair_the_right_questions(command, graded, out):
    command("stage=colorbench", "vlm=baseline:oracle", "array_task=0", f"out={out}")
    answers = answered(graded(out))
    missed = (answers.condition == "filled-20") & (answers.truth == "A") | (answers.condition == "surround-2")
    answers.loc[missed, "correct"] = 0
    table = analysis.paired_changes(answers).query("reading == 'strict'")
    assert table[["pairs", "wrong_to_right", "right_to_wrong"]].values.tolist() == [[16, 4, 0], [16, 0, 0], [64, 0, 16]]


def test_a_limit_spreads_over_families_in_whole_groups_and_can_be_raised(command, graded, out):
    ask = ("stage=colorbench", "vlm=baseline:always_a", "array_task=0", f"out={out}")
    command(*ask, "limit=48")
    table = analysis.by_family(answered(graded(out)))
    assert table.answered.tolist() == [4] * 12
    assert table.accuracy[:9].tolist() == table.chance[:9].tolist()
    command(*ask, "limit=16", "colorbench.families=[hue,RGB]")
    assert graded(out).sizes["question"] == 56


@pytest.fixture
def own(published, tmp_path):
    """A user's folder with two questions, and the least that the format needs."""
    folder = tmp_path / "own"
    folder.mkdir()
    keys = ("taskId", "family", "imageFilename", "imageSha256", "groundTruth", "prompt")
    listed = [{key: entries(published, family)[0][key] for key in keys} for family in ("hue", "rgb")]
    for entry in listed:
        shutil.copy(published / entry["imageFilename"], folder)
    return folder, listed


def test_a_users_manifest_is_asked_as_it_is(command, graded, own, tmp_path):
    folder, listed = own
    (folder / "manifest.json").write_text(json.dumps(listed, indent=1), encoding="utf-8-sig", newline="\r\n")
    ask = ("stage=colorbench", "vlm=baseline:always_a", f"colorbench.manifest={folder}", f"out={tmp_path / 'o'}")
    assert command(*ask, report=True).code == 0
    assert graded(tmp_path / "o").correct.values.tolist() == [[1, 0]]
    (folder / "manifest.json").write_text(json.dumps([listed[0] | {"prompt": "Other words."}, listed[1]]))
    assert "another protocol" in command(*ask).text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"imageFilename": "../own/rgb-01.png"}, "is not in"),
        ({"imageSha256": "0" * 64}, "does not match"),
        ({"groundTruth": {"choice": "A"}}, "The truth for rgb"),
        ({"family": "rbg"}, "Did you mean rgb"),
        ({"prompt": None}, "has no prompt"),
        ({"taskId": "colorbench-hue-01"}, "used twice"),
    ],
)
def test_a_bad_manifest_names_the_question(command, own, tmp_path, change, message):
    folder, listed = own
    (folder / "manifest.json").write_text(json.dumps([listed[0], listed[1] | change]))
    outcome = command(
        "stage=colorbench", "vlm=baseline:random", f"colorbench.manifest={folder}", f"out={tmp_path / 'o'}"
    )
    assert outcome.code == 2
    assert "question 2: " in outcome.text
    assert message in outcome.text
    assert not (tmp_path / "o").exists()
