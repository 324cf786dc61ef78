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


def under(illuminant):
    white = colour.CCS_ILLUMINANTS["CIE 1931 2 Degree Standard Observer"][illuminant]
    return colour.XYZ_to_Lab(colour.sRGB_to_XYZ(SRGB / 255, white, "Bradford"), white)


def table(headings, values, **options):
    columns = headings.split("|" if "|" in headings else None)
    return pd.DataFrame(values, pd.Index(NAMES, name="Name"), columns).to_csv(**options)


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
        table("L* (D50)|a* (D50)|b* (D50)", under("D50")),
        table("L* [D50/2°]|a*|b*", under("D50")),
        table("L*(D75)|a*(D75)|b*(D75)", under("D75")),
        table("L* (D65, 10°)|a*|b*", LAB),
        table("L* (D50)|C* (D50)|h (°)", colour.Lab_to_LCHab(under("D50"))),
        table("L|C|h (rad)", colour.Lab_to_LCHab(LAB) * [1, 1, np.pi / 180]),
        table("L C h", colour.Lab_to_LCHab(LAB) * [1, 1, np.pi / 180]).replace("h\n", "h\n,,,(rad)\n", 1),
        table("R (%)|G (%)|B (%)", SRGB / 2.55),
        table("R%|G%|B%", SRGB / 2.55),
        table("R G B", np.char.add((SRGB / 2.55).round(4).astype(str), "%")),
        table("R (0-255)|G (0-255)|B (0-255)", SRGB),
        table("R (16 bit)|G (16 bit)|B (16 bit)", SRGB * 257),
        table("r (linear)|g (linear)|b (linear)", colour.cctf_decoding(SRGB / 255)),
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
        (table("L* (A)|a*|b*", LAB), "L in 'A', which we cannot convert"),
        (table("L* (F11)|a*|b*", LAB), "'F11'"),
        (table("L (Hunter)|a|b", LAB), "'Hunter'"),
        (table("L* (D50)|a* (D65)|b*", LAB), "other columns otherwise"),
        (table("L|C|h (grad)", LAB), "'grad'"),
        (table("R (Adobe RGB)|G|B", SRGB), "'Adobe RGB'"),
        (table("R (cd/m2)|G|B", SRGB), "'cd/m2'"),
        (table("R (%)|G|B", SRGB), "from 0 to 100"),
        (table("R (%)|G|B", SRGB / 255), "no sRGB value above 1"),
        ("name,hex (P3)\na,#ff0000\n", "'P3'"),
        ("Measured under D50\n" + table("L a b", LAB), "mentions D50"),
        ("name,L,a,b,illuminant\na,50,1,2,A\n", "mentions illuminant: A"),
    ],
)
def test_unclear_colours_are_refused(tmp_path, content, message):
    with pytest.raises(ProbeError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("number", [1e5, 12e34, 123, 800000])
def test_a_hex_code_that_a_workbook_may_have_changed_is_refused(tmp_path, number):
    pd.DataFrame({"name": ["a", "b"], "hex": ["c68642", number]}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(ProbeError, match="line 3: the workbook holds the number"):
        Protocol.parse({"references": str(tmp_path / "a.xlsx")})


def test_six_digits_that_no_exponent_gives_are_a_hex_code(tmp_path):
    pd.DataFrame({"name": NAMES, "hex": ["c68642", "#8ce", 110033]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert Protocol.parse({"references": str(tmp_path / "a.xlsx")}).references == read(tmp_path, HEX)


def test_too_many_references_are_refused_before_any_colour_is_read(tmp_path):
    with pytest.raises(ProbeError, match="has 60,000 colours, past the limit"):
        read(tmp_path, "name,hex\n" + "a,no colour\n" * 60000)


def test_a_reference_has_the_score_of_the_same_cell_on_the_grid():
    on_grid = probe("baseline:srgb", hues=[90], chromas=[20])
    assert probe("baseline:srgb", references=[["yellow", 50, 0, 20]]).iou.item() == on_grid.iou.item()


@pytest.mark.parametrize("centre", [(50, 0, 0), (95, 0, 2), (30, 40, -50)])
def test_the_ball_holds_the_whole_region_and_is_labelled_by_ciede2000(centre):
    stimuli = build_stimuli(Protocol(references=[["a", *centre]], space="lab", samples=2000))
    steps, inside = stimuli.lab[0] - centre, stimuli.inside[0]
    assert (inside == (colour.delta_E(centre, stimuli.lab[0], "CIE 2000") <= 1)).all()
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


OKLAB = colour.XYZ_to_Oklab(colour.sRGB_to_XYZ(SRGB / 255))
OKLCH = colour.models.Jab_to_JCh(OKLAB)


@pytest.mark.parametrize(
    "content",
    [
        table("L (OKLCH)|C|h", OKLCH),
        table("L (Oklab)|a|b", OKLAB * [100, 1, 1]),
        table("css", [f"oklch({each[0]:.4%} {each[1]:.6f} {each[2]:.4f})" for each in OKLCH]),
        table("color", [f"rgba({r}, {g}, {b}, 1)" for r, g, b in SRGB]),
        table("hex", [f"#{bytes(each.tolist()).hex()}ff" for each in SRGB]),
        table("V H C L* a* b*", np.column_stack([[[7, 2, 8], [5, 17, 6], [4, 30, 8]], LAB])),
    ],
    ids=["OKLCH", "Oklab", "CSS's oklch", "rgba", "eight digits", "beside Munsell's"],
)
def test_oklab_css_and_a_table_of_chips(tmp_path, content):
    np.testing.assert_allclose([each[1:] for each in read(tmp_path, content)], LAB, atol=0.05)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table("L C h", OKLCH * [100, 1, 1]), "either Oklab's colours or CIELAB's greys"),
        (table("L C h", OKLCH), "OKLCH"),
        ("hex\n#c6864280", "partly transparent"),
    ],
)
def test_a_space_or_a_backdrop_is_not_guessed(tmp_path, content, message):
    with pytest.raises(ProbeError, match=message):
        read(tmp_path, content)


def test_near_copies_of_the_references_do_not_narrow_the_interval():
    colors = [(40, 30, 10), (60, -30, 20), (50, 5, -35), (70, 10, 40), (30, -10, -10)]
    references = [[f"{n} {copy}", L + copy / 100, a, b] for n, (L, a, b) in enumerate(colors) for copy in range(8)]
    cube = probe("baseline:srgb", references=references, samples=60)
    board = report.leaderboard(cube)
    of_five = cube.iou.values.reshape(5, 8).mean(axis=1)
    assert (board.high - board.low).item() >= 2 * 2.776 * of_five.std(ddof=1) / np.sqrt(5)  # t for 4 degrees
