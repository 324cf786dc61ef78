import base64
import io
import json
from collections import Counter
from functools import partial

import numpy as np
import pytest
from matplotlib.colors import rgb_to_hsv
from PIL import Image
from scipy.spatial.distance import jensenshannon

from encoder_probe.color.spaces import srgb_to_lab
from encoder_probe.experiments.naming import NamingOptions, NamingSettings, analysis, questions
from encoder_probe.experiments.naming.symptoms import symptom
from encoder_probe.stimuli.question import select_evenly
from encoder_probe.store.cubes import open_cube
from jobs.support.loopback_api import completion

XKCD = NamingOptions().named_colors()
KNOWN = np.flatnonzero(np.isfinite(XKCD.human[:, 0]))
TERMS = np.array(XKCD.terms)


def person(srgb, rank=0):
    """Gives the term of the survey's nearest colour, or of a farther one, which makes it err as people do."""
    apart = np.linalg.norm(srgb_to_lab(np.reshape(srgb, (-1, 1, 3))) - srgb_to_lab(XKCD.srgb[KNOWN]), axis=-1)
    return XKCD.human[KNOWN].argmax(axis=1)[apart.argsort(axis=1)[:, rank]]


def by_rules(srgb):
    """An observer that owes nothing to the survey or to CIELAB."""
    hue, saturation, value = rgb_to_hsv(srgb).T
    named = np.array(["red", "orange", "yellow", "green", "blue", "purple", "pink", "red"], dtype=object)
    named = named[np.digitize(360 * hue, [14, 42, 68, 172, 255, 305, 345])]
    named[np.isin(named, ["orange", "yellow"]) & (value < 0.65)] = "brown"
    named[(named == "red") & (saturation < 0.5) & (value > 0.7)] = "pink"
    named[saturation < 0.15] = np.where(value > 0.9, "white", "grey")[saturation < 0.15]
    named[value < 0.18] = "black"
    return np.array(list(map(XKCD.terms.index, named)))


def renamed(named, first, second):
    swap = {XKCD.terms.index(first): XKCD.terms.index(second), XKCD.terms.index(second): XKCD.terms.index(first)}
    return np.array([swap.get(each, each) for each in named])


def row(colors, named):
    labels = np.array(XKCD.labels, dtype=object)[colors]
    own = (labels, XKCD.srgb[colors], XKCD.human[colors], np.atleast_2d(named))
    return analysis.Naming("observer", XKCD.terms, XKCD.prototypes, *own)


def three_of_each(seed):
    order = np.random.default_rng(seed).permutation(KNOWN)
    return np.concatenate([order[XKCD.human[order, term] == 1][:3] for term in range(11)])


FAULTS = {
    "one answer throughout, “grey”": lambda srgb: person(0 * srgb + 0.5),
    "greys only": lambda srgb: np.array([8, 9, 10])[np.digitize(srgb_to_lab(srgb)[:, 0], [30, 75])],
    "red and blue exchanged": lambda srgb: by_rules(srgb[:, ::-1]),
    "red and green exchanged": lambda srgb: by_rules(srgb[:, [1, 0, 2]]),
    "green and blue exchanged": lambda srgb: by_rules(srgb[:, [0, 2, 1]]),
    "inverted": lambda srgb: by_rules(1 - srgb),
    "yellow and purple exchanged": lambda srgb: renamed(person(srgb), "yellow", "purple"),
    "no better than chance": lambda srgb: np.random.default_rng(int(1e4 * srgb.sum())).integers(11, size=len(srgb)),
    "none of the terms": lambda srgb: np.full(len(srgb), -1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_for_what_it_does(fault):
    assert fault in symptom(row(KNOWN, FAULTS[fault](XKCD.srgb[KNOWN])))
    quick = [symptom(row(own := three_of_each(seed), FAULTS[fault](XKCD.srgb[own]))) for seed in range(20)]
    assert np.mean([fault in each for each in quick]) >= 0.9


@pytest.mark.parametrize("observer", [by_rules, person, partial(person, rank=8)])
def test_a_sound_observer_has_no_symptom(observer):
    for own in (KNOWN, *map(three_of_each, range(20))):
        assert symptom(row(own, observer(XKCD.srgb[own]))) == ""


def test_accuracy_is_balanced_over_the_terms_and_its_interval_covers():
    truth = XKCD.human[KNOWN].argmax(axis=1)
    assert row(KNOWN, np.full(len(KNOWN), XKCD.terms.index("green"))).accuracy()[0] == pytest.approx(1 / 11)
    random = np.random.default_rng(0)
    rates = random.uniform(0.3, 1, 11)
    draws = [row(KNOWN, np.where(random.random(len(KNOWN)) < rates[truth], truth, -1)) for _ in range(300)]
    assert np.mean([low <= rates.mean() <= high for _, low, high in (each.accuracy() for each in draws)]) >= 0.93
    assert np.mean([analysis.accuracy_test(*draws[at : at + 2])["p"] < 0.05 for at in range(0, 300, 2)]) <= 0.06
    assert analysis.accuracy_test(row(KNOWN, truth), draws[0])["p"] < 0.001


def test_the_divergence_is_jensen_and_shannons():
    human = np.array([[0.7, 0.3, 0], [0.5, 0.5, 0]])
    named = np.array([[0, 1], [2, 1]])
    own = analysis.Naming("", list("abc"), np.zeros((3, 3)), np.array(["x", "y"]), np.zeros((2, 3)), human, named)
    assert own.divergence() == pytest.approx(np.mean(jensenshannon(human, [[0.5, 0, 0.5], [0, 1, 0]], 2, axis=1) ** 2))
    assert own.right().tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize("limit", [33, None])
def test_the_options_come_in_balanced_order(tmp_path, limit):
    questions.write(tmp_path, settings := NamingSettings.parse({"limit": limit}))
    asked = select_evenly(questions.select(questions.read(tmp_path), settings), limit)
    assert len(asked) == (limit or 949)
    known = [each for each in asked if each.entry["truth"]]
    assert len({each.stratum for each in known}) == 11
    firsts = Counter(each.options[0] for each in known)
    places = Counter(each.options.index(each.entry["truth"]) for each in known)
    for counts in (firsts, places):
        assert len(counts) == 11
        assert max(counts.values()) - min(counts.values()) <= (2 if limit else 8)


@pytest.mark.parametrize(
    ("reply", "strict", "lenient"),
    [
        ('{"choice": "Red"}', "red", "red"),
        ('{"choice": "gray"}', "grey", "grey"),
        ("It is light blue.", "", "light blue"),
        ('```json\n{"choice": "blue"}\n```', "blue", "blue"),
        ('{"choice": "red", "choice": "blue"}', "", ""),
        ('[["choice", "red"]]', "", "red"),
        ("not red", "", ""),
        ("red or maroon", "", ""),
        ("I am bored", "", ""),
    ],
)
def test_replies_are_read_strictly_and_leniently(reply, strict, lenient):
    options = ["red", "blue", "light blue", "grey"]
    assert (questions.read_strictly(reply, options), questions.read_leniently(reply, options)) == (strict, lenient)


@pytest.mark.parametrize(("order", "told"), [([0, 1, 2], False), ([2, 1, 0], True)])
def test_a_quick_check_of_a_served_model(command, no_workers, api, tmp_path, order, told):
    def respond(request):
        url = request.body["messages"][0]["content"][0]["image_url"]["url"]
        srgb = np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).getpixel((5, 5))) / 255
        return completion(json.dumps({"choice": TERMS[person(srgb[order])[0]]}))

    api.respond = respond
    settings = ("stage=naming", "vlm=openai:test", f"api.base_url={api.url}", f"out={tmp_path}")
    outcome = command(*settings, "limit=33")
    assert (outcome.code, len(api.requests), "red and blue exchanged" in outcome.text) == (0, 33, told)
    assert command(*settings, "limit=40", "gate=true").code == (3 if told else 0)
    assert len(api.requests) == 40
    cube = open_cube(tmp_path / "naming.zarr")
    assert cube.named.values[0].tolist() == TERMS[person(cube.srgb.values[:, order])].tolist()
    assert (cube.correct == (cube.named == cube.truth)).all()


def test_baselines_in_another_language_and_the_report(command, no_workers, tmp_path, browse):
    rows = [f"#{level:02x}0000,9,1\n#0000{level:02x},2,8" for level in range(100, 250, 30)]
    (tmp_path / "colors.csv").write_text("\n".join(["hex,<i>czerwień,błękit", *rows]), encoding="utf-8")
    settings = (f"naming.colors={tmp_path}/colors.csv", """naming.templates='Jaki to kolor? Wybierz: {}.'""")
    outcome = command("stage=naming", "vlm=baselines", *settings, f"out={tmp_path}/out", report=True)
    assert outcome.code == 0
    scores = analysis.scores(analysis.namings(open_cube(tmp_path / "out/naming.zarr"))).set_index("model")
    assert scores.accuracy[["baseline:oracle", "nearest prototype"]].tolist() == [1, 1]
    assert scores.accuracy["baseline:always_a"] == pytest.approx(0.5, abs=0.1)
    page = browse(tmp_path / "out", "naming").inner_text("body")
    for told in ("Jaki to kolor? Wybierz: ", "<i>czerwień", "of the list, whatever the colour", "Divergence"):
        assert told in page


def test_a_local_model_is_held_to_the_terms_and_its_row_outlives_its_replies(command, no_workers, tiny_vlm, tmp_path):
    assert command("stage=naming", f"vlm=hf:{tiny_vlm},baseline:oracle", "limit=4", f"out={tmp_path}").code == 0
    before = open_cube(tmp_path / "naming.zarr")
    assert before.valid.all()
    next((tmp_path / "naming-replies").glob("hf*.jsonl")).unlink()
    command("stage=collect", f"out={tmp_path}")
    assert open_cube(tmp_path / "naming.zarr").named.equals(before.named)


@pytest.mark.parametrize(
    ("reply", "term"),
    [
        ('```json\n{"choice": "red"}\n```', "red"),
        ('```\n{"choice": "Red"}\n```\n', "red"),
        ('`{"choice": "red"}`', "red"),
        ('Perhaps ```{"choice": "red"}``` or blue', ""),
    ],
)
def test_a_reply_may_stand_in_a_code_fence(reply, term):
    assert questions.read_strictly(reply, ["red", "blue"]) == term
