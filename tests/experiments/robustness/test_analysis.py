import numpy as np
import pytest
import xarray as xr
from scipy import stats

from encoder_probe.experiments.robustness import analysis
from encoder_probe.experiments.robustness.cube import with_short_names


def cube_of(miou, noise=0.01):
    """Encoders a, b, … in the scenes flat and disc, at one lightness or two. The noise has a mean of zero."""
    miou = np.array(miou)
    steps = np.random.default_rng(0).normal(0, noise, (*miou.shape, 1, 12))
    iou = miou[..., None, None] + steps - steps.mean(axis=-1, keepdims=True)
    encoders, variants = miou.shape
    choices = {
        "scene": ["flat", "disc"] * 2,
        "lightness": [50, 50, 70, 70],
        "seed": [0] * 4,
        "readout": ["default"] * 4,
    }
    coords = {key: ("variant", values[:variants]) for key, values in choices.items()}
    coords |= {"encoder": list("abcd"[:encoders]), "encoder_name": ("encoder", list("abcd"[:encoders]))}
    coords |= {key: ("encoder", [value] * encoders) for key, value in (("paradigm", "supervised"), ("weights", ""))}
    coords |= {"metric": ("encoder", ["cosine"] * encoders)}
    cube = xr.Dataset({"iou": (("encoder", "variant", "chroma", "hue"), iou)}, coords)
    return with_short_names(cube.assign(miou=(("encoder", "variant"), miou), chance=1 / 3, ceiling=1))


def test_claims_hold_vanish_or_reverse_and_say_where():
    cube = cube_of([[0.9, 0.7], [0.6, 0.8], [0.5, 0.7], [0.5, np.nan]])
    claims = analysis.claims(cube, analysis.comparisons(cube)).set_index(["better", "worse"]).iloc[:, :-1]
    assert claims.loc["b", "c"].tolist() == ["holds", "flat; disc", "", "", ""]
    assert claims.loc["a", "b"].tolist() == ["reverses", "flat", "", "disc", ""]
    assert claims.loc["a", "c"].tolist() == ["vanishes", "flat", "disc", "", ""]
    assert claims.loc["a", "d"].tolist() == ["incomplete", "flat", "", "", "disc"]
    assert len(claims) == 5  # c and d differ nowhere


def test_a_claim_vanishes_only_if_the_difference_has_changed():
    cube = cube_of([[0.712, 0.706], [0.7, 0.7]])
    compared = analysis.comparisons(cube)
    assert compared.differs.tolist() == [True, False]
    (claim,) = analysis.claims(cube, compared).itertuples()
    assert (claim.verdict, claim.unclear_in, claim.vanishes_in) == ("unclear", "disc", "")


def test_a_main_effect_is_the_mean_change_of_the_encoders():
    cube = cube_of([[0.9, 0.7], [0.6, 0.5]])
    expected = stats.ttest_rel(*cube.iou.mean("encoder").values[::-1, 0]).confidence_interval()
    (effect,) = analysis.main_effects(cube).itertuples()
    assert (effect.difference, effect.low, effect.high) == pytest.approx((-0.15, *expected))


def test_a_comparison_is_scipys_paired_test():
    cube = cube_of([[0.71, 0.7], [0.7, 0.7]])
    expected, found = stats.ttest_rel(*cube.iou.values[:, 0, 0]), analysis.comparisons(cube).iloc[0]
    assert (found.low, found.high, found.p_holm) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_variance_is_split_as_worked_out_on_paper():
    """Effects of ±0.01, ±0.02, ±0.02 and ±0.04 have variances in the ratio 1 : 4 : 4 : 16."""
    encoder, scene, lightness = np.array([[1], [-1]]), np.array([1, -1, 1, -1]), np.array([1, 1, -1, -1])
    miou = 0.7 + 0.01 * encoder + 0.02 * scene + 0.02 * lightness + 0.04 * encoder * scene
    shares = analysis.variance_shares(cube_of(miou)).set_index("source").share
    expected = {"encoder": 1, "scene": 4, "lightness": 4, "encoder × scene": 16, "encoder × lightness": 0}
    assert (25 * shares).to_dict() == pytest.approx(expected, abs=1e-6)
