import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from toy_encoders import Toy

from encoder_probe import probe
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.store.cubes import write_cube
from jobs import audit, region_sizes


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


def test_the_papers_scores_fit_uniform_samples_around_cie94s_regions(reference):
    cells = region_sizes.recovered(audit.read_published(reference / "paper_fig3_iou.csv"))
    assert not cells["fits stated"].any()
    cells = cells.dropna(subset="n")
    assert cells.n.tolist() == pd.read_csv(reference / "paper_region_sizes.csv").n.tolist()
    fits = [stats.chi2.sf(region_sizes.chi_squared(cells, each), len(cells)) for each in ("cie94", "ciede2000")]
    assert fits[0] > 0.05 > 1e-9 > fits[1]
