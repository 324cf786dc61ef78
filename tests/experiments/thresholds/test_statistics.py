import numpy as np
import pytest
from scipy import stats

from encoder_probe import probe
from encoder_probe.experiments.thresholds.section import section
from encoder_probe.report import leaderboard, paired_comparisons, rank_stability
from encoder_probe.scores.stats import holm


def by_hue(cube, label):
    return cube.iou.sel(encoder=label).mean("chroma").values


def test_holm_on_paper():
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, np.nan, 0.03, 0.6])), [0.09, 0.04, np.nan, 0.09, 0.6])


def test_an_interval_is_a_little_wider_than_scipys_t_interval_over_hues(cube):
    row = leaderboard(cube).iloc[7]
    low, high = stats.ttest_1samp(by_hue(cube, row.encoder), 0).confidence_interval()
    assert row.low - 1e-6 <= low < high <= row.high + 1e-6
    assert row.high - row.low < 1.2 * (high - low)
    assert row.normalised == pytest.approx((row.miou - 1 / 3) / (float(cube.ceiling.mean()) - 1 / 3))


def test_a_pair_agrees_with_scipys_paired_test(cube):
    (row,) = paired_comparisons(cube.isel(encoder=[3, 9])).itertuples()
    expected = stats.ttest_rel(by_hue(cube, row.first), by_hue(cube, row.second))
    assert row.difference > 0
    assert (row.p_holm, row.low, row.high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_pairing_finds_a_small_steady_lead_and_no_lead_between_equals(cube):
    three = cube.isel(encoder=[0, 1, 2])
    three.iou.values[:] = three.iou.values[0] + np.array([0.002, 0, 0])[:, None, None]
    table = leaderboard(three)
    assert table.low[0] < table.high[1]
    assert table[["rank", "best_rank", "worst_rank"]].values.tolist() == [[1, 1, 1], [2, 2, 3], [2, 2, 3]]


def test_too_few_hues_give_no_interval_and_no_verdict(cube):
    table = leaderboard(cube.isel(hue=[0, 1]))
    assert table.low.isna().all()
    assert (table.best_rank == 1).all()


def test_an_encoder_with_an_unfinished_cell_gets_no_score(cube):
    cube.iou[5, 0, 0] = np.nan
    last = leaderboard(cube).iloc[-1]
    assert (last.encoder, last.cells) == (cube.encoder.values[5], 71)
    assert last[["rank", "miou", "miou_in_gamut", "best_rank"]].isna().all()


def test_stability_sees_the_one_chroma_that_reverses_the_ranking(cube):
    four = cube.isel(encoder=range(4))
    four.iou.values[:] = 0.5 + np.arange(4)[:, None, None] * np.array([-0.01, 0.1, 0.1, 0.1])[:, None]
    assert list(rank_stability(four)) == ["cells", "kendall_tau", "leader"]
    tau = rank_stability(four).set_index("cells").kendall_tau
    assert (tau["chroma 5"], tau["chroma 20"], tau["hue 40"]) == (-1, 1, 1)


@pytest.mark.parametrize(("third", "is_tested"), [("#c68643", False), ("#3050c0", True)])
def test_the_page_describes_tests_only_where_the_references_are_enough_units(tmp_path, third, is_tested):
    (tmp_path / "colors.csv").write_text(f"hex\n#c68642\n#30a050\n{third}\n")
    cube = probe(["baseline:srgb", "baseline:oklab"], references=tmp_path / "colors.csv", samples=20)
    part = section(cube)
    warns = any("Too few references" in warning for warning in part.warnings)
    assert (part.facts["tested"], warns) == (is_tested, not is_tested)
