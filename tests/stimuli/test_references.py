import colour
import numpy as np
import pandas as pd
import pytest
from toy_encoders import cielab

from encoder_probe import ProbeError, probe, report
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.usefixtures("no_workers")
NAMES, SRGB = ["tan", "sky, pale", "007"], np.array([[198, 134, 66], [136, 204, 238], [17, 0, 51]])
LAB = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(SRGB / 255))
HEX = 'name,hex\ntan,#C68642\n"sky, pale",#8ce\n007,110033\n'


def table(headings, values, **options):
    return pd.DataFrame(values, pd.Index(NAMES, name="Name"), headings.split()).to_csv(**options)


def read(tmp_path, content):
    (tmp_path / "a.csv").write_text(content, encoding="utf-8", newline="")
    return Protocol.parse({"references": str(tmp_path / "a.csv")}).references


@pytest.mark.parametrize(
    "content",
    [
        HEX,
        "\ufeffMy palette\r\n\r\n" + HEX.replace("name,hex", "NAME,Hex").replace("\n", "\r\n"),
        table("R G B", SRGB),
        table("red green blue", SRGB / 255, sep="\t"),
        table("L* a* b*", LAB, sep=";", decimal=","),
        table("L a b R G B", np.hstack([LAB, SRGB])),
        table("L C h", colour.Lab_to_LCHab(LAB)),
        table("hex L a b", [["#c68642", *LAB[0]], ["#88ccee", *LAB[1]], ["#110033", *LAB[2]]]),
    ],
)
def test_each_way_to_write_the_colours_gives_colour_sciences_cielab(tmp_path, content):
    rows = read(tmp_path, content)
    assert [row[0] for row in rows] == NAMES
    np.testing.assert_allclose([row[1:] for row in rows], LAB, atol=0.03)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,x\na,1\n", "needs a header row"),
        (HEX + "bad,#12345\n", "line 5: '#12345' is not a hex colour"),
        (HEX + "tan,#000000\n", "two colours called tan"),
        (HEX + "same,#88ccee\n", "the same colour"),
        ("name,r,g,b\na,300,0,0\n", "line 2: sRGB must be from 0 to 255"),
        ("name,r,g,b\na,1,0,0\n", "ambiguous"),
        ("name,L,a,b\na,0.6,0.1,0.1\n", "lightness from 0 to 1"),
        ("name,hex,L,a,b\na,#ff0000,50,0,0\n", "give different colours"),
    ],
)
def test_unclear_colours_are_refused(tmp_path, content, message):
    with pytest.raises(ProbeError, match=message):
        read(tmp_path, content)


def test_a_reference_has_the_score_of_the_same_cell_on_the_grid():
    on_grid = probe("baseline:srgb", hues=[90], chromas=[20])
    assert probe("baseline:srgb", references=[["yellow", 50, 0, 20]]).iou.item() == on_grid.iou.item()


@pytest.mark.parametrize("reference", [(50, 0, 0), (95, 0, 2), (30, 40, -50)])
def test_the_ball_holds_the_whole_region_and_is_labelled_by_ciede2000(reference):
    stimuli = build_stimuli(Protocol(references=[["a", *reference]], space="lab", samples=2000))
    steps, inside = stimuli.lab[0] - reference, stimuli.inside[0]
    assert (inside == (colour.delta_E(reference, stimuli.lab[0], "CIE 2000") <= 1)).all()
    assert inside.mean() == 0.5
    reach = np.linalg.norm(steps, axis=1)
    assert reach.max() / reach[inside].max() == pytest.approx(2, abs=0.15)
    assert steps[~inside].std(axis=0) == pytest.approx([steps[~inside].std()] * 3, rel=0.1)


@pytest.mark.parametrize("solver", ["exact", "adaptive"])
def test_only_the_ball_shows_that_an_encoder_is_blind_to_lightness(solver):
    blind = cielab()
    blind.matrix[0, 0] = 0.05
    settings = {"hues": [40], "chromas": [5], "input_size": 1, "solver": solver, "device": "cpu"}
    disc, ball = ([probe(model, space=x, **settings) for model in (cielab(), blind)] for x in ("ab", "lab"))
    assert disc[0].miou.item() == pytest.approx(disc[1].miou.item(), abs=0.01)
    assert ball[0].miou.item() == pytest.approx(
        probe("baseline:cielab", space="lab", hues=[40], chromas=[5]).miou.item()
    )
    assert ball[0].miou.item() > ball[1].miou.item() + 0.15
    assert report.ellipse_summary(ball[0]).lightness.item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("space", ["ab", "lab"])
def test_a_study_of_own_colours_has_scores_intervals_and_figures(command, tmp_path, browse, space):
    (tmp_path / "a.csv").write_text(HEX + "<b>$x$</b>,#808080\n")
    settings = ("encoder=baseline:cielab,baseline:srgb", f"protocol.references={tmp_path / 'a.csv'}")
    settings += (f"protocol.space={space}", "protocol.samples=60", f"out={tmp_path}")
    assert command(*settings, report=True).code == 0
    cube = open_cube(tmp_path / "thresholds.zarr")
    assert cube.iou.dims == ("encoder", "reference")
    assert cube.reference.values.tolist() == [*NAMES, "<b>$x$</b>"]
    board = report.leaderboard(cube)
    assert ((board.low < board.miou) & (board.miou < board.high)).all()
    assert browse(tmp_path).locator("#hue option").all_inner_texts() == [*NAMES, "<b>$x$</b>"]
    (tmp_path / "a.csv").write_text(HEX)
    assert "holds another protocol" in command(*settings).text
