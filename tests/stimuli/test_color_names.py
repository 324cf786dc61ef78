import numpy as np
import pytest

from encoder_probe import ProbeError
from encoder_probe.experiments.naming import NamingOptions
from encoder_probe.stimuli.color_surveys import BASIC_TERMS

NONE = [np.nan] * 2


@pytest.fixture
def read(tmp_path):
    def named_colors(text, terms=None, shares=None):
        (tmp_path / "colors.csv").write_text(text, encoding="utf-8")
        return NamingOptions.parse({"colors": tmp_path / "colors.csv", "terms": terms, "shares": shares}).named_colors()

    return named_colors


def test_the_default_is_the_xkcd_survey():
    colors = NamingOptions().named_colors()
    counts = dict(zip(colors.terms, np.nansum(colors.human, axis=0), strict=True))
    assert (len(colors.labels), len(colors.names), sum(counts.values())) == (949, 949, 558)
    assert (counts["green"], counts["black"], counts["white"]) == (171, 2, 2)
    assert 255 * colors.srgb[colors.labels.index("red")] == pytest.approx([0xE5, 0, 0])


@pytest.mark.parametrize(
    ("text", "given", "terms", "human"),
    [
        ("hex\n#ff0000\n#0000ff", ["red", "blue"], None, [NONE, NONE]),
        ("Name;HEX\nDark Red;#800000\nsky;#80c0ff\nGray;#808080", ["red", "grey"], None, [[1, 0], NONE, [0, 1]]),
        ("name,hex\nazul claro,#80c0ff\nrojo,#ff0000", ["rojo", "azul"], None, [[0, 1], [1, 0]]),
        ("name,hex\n深蓝,#000080\n红,#ff0000", ["红", "蓝"], None, [[0, 1], [1, 0]]),
        ("name,hex\nrot,#f00\nrot,#e00\nblau,#00f\nblau,#00e", None, ["rot", "blau"], [[1, 0], [1, 0], [0, 1], [0, 1]]),
        ("name,hex,term\nsky,#80c0ff,Cool\nrust,#a04000,warm", None, ["cool", "warm"], [[1, 0], [0, 1]]),
        ("R,G,B,Rojo,Azul\n255,0,0,9,1\n0,0,255,,10", None, ["rojo", "azul"], [[0.9, 0.1], [0, 1]]),
        ("hex;rojo;azul\n#f00;75%;25%\n#00f;0%;100%", ["azul", "rojo"], None, [[0.25, 0.75], [1, 0]]),
        ("id,r,g,b,x,red,gray\n1,255,0,0,5,3,1\n2,99,99,99,50,0,20", None, ["red", "gray"], [[0.75, 0.25], [0, 1]]),
        ("r,g,b,Red,Green,Blue\n255,0,0,8,0,2\n0,255,0,1,9,0", ["red", "blue"], None, [[0.8, 0.2], NONE]),
    ],
)
def test_a_table_may_have_colours_alone_or_names_or_shares(read, text, given, terms, human):
    colors = read(text, given)
    assert colors.terms == (terms or given)
    np.testing.assert_allclose(colors.human, human)
    assert len(set(colors.labels)) == len(human)


@pytest.mark.parametrize(
    "text", ["name,r,g,b\nx,9,9,9\nout,-13,127,143\ny,200,0,0", "name,L,a,b\nx,50,0,0\nout,50,120,120\ny,20,0,0"]
)
def test_a_colour_outside_srgb_is_left_out_with_a_notice(read, caplog, text):
    assert read(text).labels == ["x", "y"]
    assert "left out 1 row as outside sRGB (lines: 3)" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "participant,hex,term\n" + "1,#f00,red\n2,#f00,red\n3,#f00,Red\n4,#f00,pink\n1,#fcc,pink",
        "hex,response,count\n#f00,red,3\n#f00,pink,1\n#fcc,pink,12\n#fcc,red,",
        "hex,name,votes\n#f00,red,30\n#f00,pink,10\n#fcc,pink,5",
        "hex,red,pink\n#f00,3,1\n#fcc,,90",
        "hex,red,pink\n#f00,1,0\n#f00,2,1\n#fcc,0,9",
    ],
)
def test_responses_and_counts_are_pooled_by_colour(read, text):
    colors = read(text)
    assert colors.terms == ["red", "pink"]
    np.testing.assert_allclose(colors.human, [[0.75, 0.25], [0, 1]])


def test_numbers_and_prices_are_no_votes(read):
    colors = read("name,hex,participant,price\nred,#f00,1,19.5\nblue,#00f,2,7\nsky,#8cf,3,250")
    assert colors.terms == list(BASIC_TERMS)
    assert [colors.terms[each.argmax()] for each in colors.human[:2]] == ["red", "blue"]


def test_a_setting_says_which_columns_are_answers_where_the_table_does_not(read):
    text = "hex,red,pink,teal\n#f00,3,1,0\n#088,0,1,19"
    with pytest.raises(ProbeError, match=r"teal also count.*naming\.shares"):
        read(text)
    np.testing.assert_allclose(read(text, shares=["red", "pink", "teal"]).human, [[0.75, 0.25, 0], [0, 0.05, 0.95]])
    assert np.isnan(read(text, shares="none").human).all()


def test_votes_for_red_green_and_blue_are_no_channels(read):
    colors = read("hex,red,green,blue\n#e02020,9,0,1\n#20c040,0,10,0")
    np.testing.assert_allclose(255 * colors.srgb[0], [0xE0, 0x20, 0x20])
    np.testing.assert_allclose(colors.human, [[0.9, 0, 0.1], [0, 1, 0]])


def test_channels_and_coordinates_are_no_shares(read):
    colors = read("hex,red,green,blue,x,y\n#ff0000,255,0,0,1,1\n#0000ff,0,0,255,1,2")
    assert (colors.terms, np.isnan(colors.human).all()) == (list(BASIC_TERMS), True)


@pytest.mark.parametrize(
    ("text", "terms", "message"),
    [
        ("hex,rojo,azul\n#f00,1,0\n#00f,0,1", ["red", "blue"], "none for red"),
        ("hex,red,pink\n#f00,2,-1\n#00f,0,1", None, "negative"),
        ("L,a,b\n50,0,0\n50,120,120", None, "line 3: this row is outside sRGB"),
        ("r,g,b\n1023,0,0\n0,512,0\n9,9,9", None, "line 2: this row is outside sRGB"),
        ("hex\n#f00", ["red", "RED"], "different words"),
        ("red,green,blue,pink,grey\n255,0,0,1,0\n9,9,9,0,4", None, "may be channels, or terms"),
        pytest.param("hex\n#f00", [f"t{n}" for n in range(1001)], "limit of 1,000", id="too many terms"),
    ],
)
def test_what_cannot_be_meant_is_refused(read, text, terms, message):
    with pytest.raises(ProbeError, match=message):
        read(text, terms)


# Five rows of the fuzzy-naming table at github.com/ArashAkbarinia/ColourCategorisation: sRGB, and people's memberships
# out of 10. The third is one of its three colours that lie outside sRGB.
FUZZY_TERMS = ["Red", "Orange", "Brown", "Yellow", "Green", "Blue", "Purple", "Pink", "White", "Grey", "Black"]
FUZZY_ROWS = [
    ((163, 74, 86), {"Red": 6.7, "Brown": 3, "Purple": 0.2, "Pink": 0.1}),
    ((125, 190, 185), {"Green": 6.9, "Blue": 3.1}),
    ((-13, 127, 143), {"Green": 4.75, "Blue": 5.25}),
    ((238, 226, 231), {"Brown": 1, "Purple": 0.75, "Pink": 4.75, "White": 0.35, "Grey": 3.15}),
    ((148, 154, 164), {"Grey": 10}),
]


def test_rows_of_the_fuzzy_naming_data_are_read_as_shares(read):
    rows = [[*rgb, *(memberships.get(term, 0) for term in FUZZY_TERMS)] for rgb, memberships in FUZZY_ROWS]
    lines = ["\t".join(map(str, row)) for row in [["R", "G", "B", *FUZZY_TERMS], *rows]]
    colors = read("\r\n".join(lines))
    inside = np.delete(rows, 2, axis=0)
    assert colors.terms == [term.lower() for term in FUZZY_TERMS]
    np.testing.assert_allclose(255 * colors.srgb, inside[:, :3], atol=1e-5)
    np.testing.assert_allclose(colors.human, inside[:, 3:] / 10)


def test_the_fuzzy_naming_data_are_read_as_they_are(reference):
    path = reference / "naming" / "fuzzy_memberships.tsv"
    colors, raw = NamingOptions.parse({"colors": path}).named_colors(), np.loadtxt(path, skiprows=1)
    raw = raw[(raw >= 0).all(axis=1)]
    assert (set(colors.terms), len(raw)) == (set(BASIC_TERMS), 384)
    np.testing.assert_allclose(255 * colors.srgb, raw[:, :3], atol=1e-5)
    np.testing.assert_allclose(colors.human, raw[:, 3:] / raw[:, 3:].sum(axis=1, keepdims=True))
