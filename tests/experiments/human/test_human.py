import colour
import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from encoder_probe import ProbeError
from encoder_probe.color.difference import ciede2000
from encoder_probe.scores.stats import spearman, stress
from encoder_probe.stimuli import pairs
from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.usefixtures("no_workers")
RGB = "r1,g1,b1,r2,g2,b2,difference\n"
OWN = "L1,a1,b1,L2,a2,b2,difference\n50,0,0,51,0,0,2\n50,0,0,50,2,0,4\n60,5,5,60,5,8,6\n50,-90,0,50,-91,0,1\n"


@pytest.mark.parametrize(
    ("subsets", "count", "expected"),
    [
        (["bfd_p"], 2776, (42.46, 29.55)),
        (["leeds"], 307, (40.09, 19.25)),
        (["rit_dupont"], 312, (33.42, 19.47)),
        (["witt"], 418, (51.71, 30.22)),
        (list(pairs.COMBVD), 3813, (42.86, 29.20)),
    ],
)
def test_stress_on_all_pairs_is_that_recomputed_with_colour_science(subsets, count, expected):
    files = [pairs.combvd_file(name) for subset in subsets for name in pairs.COMBVD[subset]]
    lab = np.concatenate([colour.XYZ_to_Lab(xyz, colour.XYZ_to_xy(white)) for xyz, white, _ in files])
    judged = np.concatenate([each[2] for each in files])
    assert len(judged) == count
    differences = np.linalg.norm(lab[:, 0] - lab[:, 1], axis=1), ciede2000(lab[:, 0], lab[:, 1])
    assert [stress(each, judged) for each in differences] == pytest.approx(expected, abs=0.01)


def test_macadams_rims_lie_on_colour_sciences_ellipses():
    xyz = colour.sRGB_to_XYZ(pairs.all_pairs(None)["macadam"].srgb)
    whites = (
        colour.xy_to_XYZ(colour.CCS_ILLUMINANTS["CIE 1931 2 Degree Standard Observer"][name]) for name in ("D65", "C")
    )
    xy = colour.XYZ_to_xy(colour.adaptation.chromatic_adaptation_VonKries(xyz, *whites, "Bradford")).reshape(
        25, 16, 2, 2
    )
    for ends, (x, y, *_, long, short, angle) in zip(xy, colour.models.DATA_MACADAM_1942_ELLIPSES, strict=True):
        np.testing.assert_allclose(ends[0, 0], (x, y), atol=3e-4)
        expected = colour.geometry.point_at_angle_on_ellipse(np.arange(16) * 22.5, [0, 0, long, short, angle])
        np.testing.assert_allclose(1e3 * (ends[:, 1] - ends[:, 0]), expected, atol=0.02)


def test_luo_and_riggs_rims_are_about_one_ciede2000_unit_from_their_centres():
    """CIEDE2000 was scaled to these ellipses, so a wrong column, factor or angle shows."""
    srgb = pairs.all_pairs(None)["luo_rigg"].srgb
    lab = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(srgb))
    steps = colour.delta_E(lab[:, 0], lab[:, 1], "CIE 2000")
    assert len(steps) == 132 * 8
    assert steps.mean() == pytest.approx(1, abs=0.05)
    assert stress(steps, np.ones(len(steps))) < 25


def test_spearman_is_scipys_with_ties():
    predicted, judged = np.random.default_rng(0).integers(0, 5, (2, 40))
    assert spearman(predicted, judged) == pytest.approx(spearmanr(predicted, judged).statistic)


def test_the_stage_scores_encoders_beside_the_formulas(command, tmp_path, browse):
    (tmp_path / "own.csv").write_text(OWN)
    settings = ("stage=human", "encoder=python:toy_encoders:cielab,baseline:cielab,baseline:constant", "input_size=1")
    settings += (f"human.pairs={tmp_path / 'own.csv'}", "device=cpu", f"out={tmp_path}")
    assert command(*settings, report=True).code == 0
    cube = open_cube(tmp_path / "human.zarr")
    combvd, own = cube.sel(dataset="combvd"), cube.sel(dataset="own")
    assert (combvd.pairs, combvd.left_out, own.pairs, own.left_out) == (3331, 482, 3, 1)
    assert combvd.formula_stress.sel(formula=["cielab", "ciede2000"]).values == pytest.approx([44.75, 27.82], abs=0.1)
    # The toy goes through a cosine, and scores as CIELAB does only if the chord is taken.
    alike = ["baseline:cielab", "python:toy_encoders:cielab"]
    assert combvd.stress.sel(encoder=alike).values == pytest.approx([44.75] * 2, abs=0.1)
    assert own.stress.sel(encoder=alike).values == pytest.approx([0, 0], abs=0.1)
    assert (own.spearman.sel(encoder=alike) == 1).all()
    assert cube.stress.sel(encoder="baseline:constant").isnull().all()
    assert "CIEDE2000" in browse(tmp_path, "human").inner_text("#human_stress")
    assert cube.stress.sel(encoder=alike, dataset="luo_rigg").notnull().all()
    assert cube.centres.sel(dataset=["witt", "macadam", "own"]).values.tolist() == [5, 13, 2]
    assert (combvd.stress_low < combvd.stress).sel(encoder=alike).all()
    assert (combvd.spearman < combvd.spearman_high).sel(encoder=alike).all()
    assert own.stress_low.isnull().all()  # two centres
    tests = pd.read_csv(tmp_path / "report" / "tables" / "human_against_ciede2000.csv").query("dataset == 'combvd'")
    assert tests.difference.values == pytest.approx([44.75 - 27.82] * 2, abs=0.1)
    assert tests.differs.all()
    assert "3 of 3 already done" in command(*settings).text


def test_own_pairs_read_alike_as_srgb_from_a_spreadsheet(tmp_path):
    (tmp_path / "a.csv").write_text(
        "My pairs\nR1;G1;B1;R2;G2;B2;Difference\n" + "255;0;51;0;102;0;1,5\n" * 3, "utf-8-sig"
    )
    assert pairs.read_own_pairs(tmp_path / "a.csv") == [[1, 0, 0.2, 0, 0.4, 0, 1.5]] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2", "needs a header row"),
        (OWN + "101,0,0,50,0,0,1", r"line 6: L\* must be from 0 to 100"),
        (RGB + "0.5,0.5,0.5,0.6,0.5,0.5,1\n" * 3 + "1.3,0,0,1,0,0,1", "line 5: sRGB must be from 0 to 1"),
        (RGB + "200,0,0,190,0,0,1\n" * 3 + "0.5,0.5,0.5,0.6,0.5,0.5,1", "line 5: this colour seems to run from 0 to 1"),
        (OWN + "50,0,0,50,0,1,-1", "line 6: the difference is negative"),
        (OWN.rsplit("\n", 3)[0], "has 2 pairs inside sRGB"),
    ],
)
def test_unclear_pairs_are_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(ProbeError, match=message):
        pairs.read_own_pairs(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "content",
    [
        "hex1,Hex 2,difference\n" + "#f03,006600,1.5\n" * 3,
        RGB + "1.0002,0,0.2,0,0.4,-0.0001,1.5\n" * 3,
        "id," + RGB + "a,255,0,51,0,102,0,1.5\n" * 3 + "Mean,255,0,51,0,102,0,1.5\n",
    ],
)
def test_other_ways_to_write_own_pairs(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    assert pairs.read_own_pairs(tmp_path / "a.csv") == [[1, 0, 0.2, 0, 0.4, 0, 1.5]] * 3


def test_pairs_with_both_cielab_and_srgb_say_which_was_used(tmp_path, caplog):
    srgb = np.random.default_rng(0).integers(20, 230, (4, 2, 3))
    lab = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(srgb / 255))
    rows = np.hstack([srgb.reshape(4, 6), lab.reshape(4, 6), np.ones((4, 1))])
    headings = ["r1", "g1", "b1", "r2", "g2", "b2", "L1", "a1", "b1", "L2", "a2", "b2", "difference"]
    pd.DataFrame(rows, columns=headings).to_csv(tmp_path / "a.csv")
    np.testing.assert_allclose(np.array(pairs.read_own_pairs(tmp_path / "a.csv"))[:, :6], rows[:, :6] / 255, atol=1e-3)
    assert "from the columns L1, a1, b1, L2" in caplog.text


def test_a_few_pairs_of_ones_own_can_run_alone(command, no_workers, tmp_path):
    rows = ["#ff0000,#f00000,1", "#00ff00,#00e000,2", "#0000ff,#0000d0,3"]
    (tmp_path / "pairs.csv").write_text("\n".join(["hex1,hex2,difference", *rows]))
    settings = ("stage=human", "encoder=baseline:srgb", f"out={tmp_path}/out", "human.datasets=own")
    assert "each need the other" in command(*settings).text
    assert command(*settings, f"human.pairs={tmp_path}/pairs.csv", report=True).code == 0
    cube = open_cube(tmp_path / "out/human.zarr")
    assert (cube.dataset.values.tolist(), cube.pair.size) == (["own"], 3)
    assert cube.length.values[0] * 255 == pytest.approx([15, 31, 47], abs=1e-3)
