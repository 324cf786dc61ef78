import numpy as np
import pytest
import torch
import xarray as xr
from scipy import stats
from toy_encoders import Toy

from encoder_probe import probe
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.cubes import write_cube
from jobs import audit, region_sizes

# From Figure 3 of Ehab et al. (arXiv 2607.16540), whose values are at github.com/engyawes/Color-Thresholds.
# The ten models' IoUs in five of its 72 cells, by (chroma, hue).
PAPERS_SCORES = {
    (5, 0): [0.4229, 0.2684, 0.2064, 0.3702, 0.2332, 0.2906, 0.3453, 0.3057, 0.3702, 0.2541],
    (20, 100): [0.2448, 0.074, 0.2127, 0.1188, 0.2531, 0.2874, 0.2205, 0.2205, 0.1603, 0.2531],
    (60, 280): [0.0652, 0.1513, 0.1175, 0.0457, 0.0457, 0.0457, 0.0457, 0.1513, 0.0652, 0.0362],
    (80, 60): [0.0358, 0.0433, 0.0358, 0.1248, 0.0358, 0.0358, 0.0358, 0.0358, 0.0586, 0.0358],
    (80, 200): [-0.0002, -0.0002, -0.0002, 0.1427, -0.0002, -0.0002, -0.0002, -0.0002, -0.0002, -0.0002],
}
# The size of each cell's region, as its scores imply it. A cell whose scores are nearly all 0 implies none.
PAPERS_SIZES = xr.DataArray(
    [
        [111, 120, 108, 109, 111, 102, 102, 114, 113, 116, 101, 89, 106, 97, 101, 114, 112, 101],
        [95, 77, 84, 81, 89, 94, 94, 79, 89, 99, 77, 84, 84, 88, 76, 91, 76, 78],
        [51, 68, 63, 53, 67, 62, 63, 55, 79, 68, 61, 64, 59, 67, 57, 56, 63, 71],
        [58, 62, 57, 72, 68, 63, 57, 62, 52, 71, np.nan, 59, 59, 59, 71, 63, 59, 63],
    ],
    coords={"chroma": [5, 20, 60, 80], "hue": np.arange(0, 360, 20)},
)


def test_an_fp16_cosine_has_steps_of_two_to_the_minus_eleven():
    rounded = audit.with_rounded_cosine(np.array([1e-4, 3e-4, 1e-3]), torch.float16)
    assert rounded.tolist() == [0, 2**-11, 2**-10]


def test_the_audit_scores_as_the_main_job_does(tmp_path):
    spec = "python:toy_encoders:smooth"
    table = audit.effects(audit.measure([spec], 1, tmp_path))
    assert table.loc[("uniform", "exact"), spec] == probe(spec, protocol="uniform", hues=[0], chromas=[5]).miou.item()
    assert table.loc[("default", "bf16"), spec] == pytest.approx(1 / 3)  # every cosine rounds to 1


def test_a_pattern_correlates_perfectly_with_its_own_scaled_copy(tmp_path):
    cube = probe("python:toy_encoders:smooth", hues=[0, 90, 200], chromas=[5, 80], input_size=2)
    write_cube(cube, tmp_path / "thresholds.zarr")
    published = (cube.iou / 4).to_dataframe().reset_index().rename(columns={"encoder": "model", "hue": "hue_deg"})
    published.iloc[::-1].to_csv(tmp_path / "paper.csv")
    table = audit.patterns(audit.read_published(tmp_path / "paper.csv"), [tmp_path]).droplevel("protocol")
    assert table.loc["1 encoders, exact cosine", ["r", "r within chroma"]].tolist() == pytest.approx([1, 1])


def test_ten_scores_reveal_the_size_of_a_region():
    encoders = {f"seed {seed}": Toy(seed) for seed in range(10)}
    cube = probe(encoders, protocol="published", hues=[0, 140], chromas=[5, 20], input_size=2)
    cells = region_sizes.recovered((cube.iou.round(4) - 2e-4).rename(encoder="model"))
    assert cells.n.tolist() == cube.inside.sum("sample").values.ravel().tolist()


def test_the_published_protocol_has_the_sizes_that_the_papers_scores_imply():
    # The means over hue at chroma 5, 20, 60 and 80, recovered from Figure 3 of Ehab et al. (arXiv 2607.16540).
    implied = [107, 85, 63, 62]
    sizes = probe("baseline:constant", protocol="published").inside.sum("sample").mean("hue")
    assert sizes.values == pytest.approx(implied, abs=7)
    # At chroma 5, CIE94's semi-axes are 1.225 and 1.075, in a disc of radius 2.45.
    expected = region_sizes.expected_size(Protocol(formula="cie94"), 5, 0)
    assert expected == pytest.approx(500 * 1.225 * 1.075 / 2.45**2, rel=0.005)


@pytest.mark.parametrize(("chroma", "hue"), PAPERS_SCORES)
def test_the_papers_scores_imply_a_size_other_than_the_stated_one(chroma, hue):
    scores = xr.DataArray(PAPERS_SCORES[chroma, hue], dims="model").expand_dims(chroma=[chroma], hue=[hue])
    cell = region_sizes.recovered(scores).iloc[0]
    assert not cell["fits stated"]
    np.testing.assert_equal(cell.n, PAPERS_SIZES.sel(chroma=chroma, hue=hue).item())


def test_the_papers_sizes_fit_uniform_samples_around_cie94s_regions():
    cells = PAPERS_SIZES.to_dataframe("n").dropna().reset_index()
    p_values = {}
    for formula in ("cie94", "ciede2000"):
        protocol = Protocol(formula=formula)
        cells[formula] = [region_sizes.expected_size(protocol, cell.chroma, cell.hue) for cell in cells.itertuples()]
        p_values[formula] = stats.chi2.sf(region_sizes.chi_squared(cells, formula), len(cells))
    assert len(cells) == 71
    assert p_values["cie94"] > 0.05 > 1e-9 > p_values["ciede2000"]


def test_all_of_the_papers_scores_imply_these_sizes(reference):
    cells = region_sizes.recovered(audit.read_published(reference / "paper_fig3_iou.csv"))
    assert not cells["fits stated"].any()
    np.testing.assert_array_equal(cells.n, PAPERS_SIZES.values.ravel())
