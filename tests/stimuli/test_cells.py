import colour
import numpy as np
import pytest
from scipy import stats

from encoder_probe import ProbeError
from encoder_probe.stimuli.cells import build_stimuli
from encoder_probe.stimuli.protocol import Protocol


@pytest.mark.parametrize(("formula", "method"), [("ciede2000", "CIE 2000"), ("cie94", "CIE 1994")])
def test_balanced_cells_are_half_inside_by_colour_science(formula, method):
    stimuli = build_stimuli(Protocol(formula=formula, threshold=2, lightness=60, hues=(0, 280)))
    inside = colour.delta_E(stimuli.reference_lab[:, None], stimuli.lab, method=method) <= 2
    assert (inside == stimuli.inside).all()
    assert (inside.sum(axis=1) == 250).all()
    assert (stimuli.lab[..., 0] == 60).all()


def test_uniform_fills_a_disc_of_twice_the_longest_semi_axis():
    # CIE94's region at chroma 60 is longest along chroma: 1 + 0.045 × 60 = 3.7.
    stimuli = build_stimuli(Protocol(sampling="uniform", hues=(40,), chromas=(60,), formula="cie94", samples=20_000))
    _, a, b = (stimuli.lab[0] - stimuli.reference_lab[0]).T
    assert np.hypot(a, b).max() == pytest.approx(7.4, abs=0.01)
    assert stats.kstest((np.hypot(a, b) / 7.4) ** 2, "uniform").pvalue > 0.01
    assert stats.kstest(np.arctan2(b, a), "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01
    assert stimuli.inside.mean() == pytest.approx(3.7 * 1.9 / 7.4**2, abs=0.01)


def test_a_cell_depends_on_the_seed_and_itself_alone():
    alone = build_stimuli(Protocol(hues=(40,), chromas=(20,))).lab[0]
    assert (alone == build_stimuli(Protocol(hues=(300, 40), chromas=(5, 20), bits=8, gamut="extend")).lab[3]).all()
    assert (alone != build_stimuli(Protocol(hues=(40,), chromas=(20,), seed=1)).lab[0]).any()


def test_samples_never_change_between_releases():
    # Stored results are matched with stimuli drawn anew, so a change here would corrupt every study.
    sums = [
        build_stimuli(Protocol(sampling=name)).lab[..., 1:].cumsum(axis=1).sum() for name in ("balanced", "uniform")
    ]
    assert sums == pytest.approx([-58746.5341, -56360.0345], abs=1e-3)


def test_bits_and_gamut_decide_the_pixels():
    cell = {"hues": (200,), "chromas": (80,)}
    extended, clipped, coarse = (
        build_stimuli(Protocol(**cell, **s)).srgb for s in ({"gamut": "extend"}, {}, {"bits": 8})
    )
    assert extended.min() < 0
    assert (clipped == extended.clip(0, 1)).all()
    np.testing.assert_allclose(coarse * 255, np.round(clipped.astype(float) * 255), atol=1e-4)


def test_a_cell_with_nothing_inside_is_refused():
    with pytest.raises(ProbeError, match="one side of the threshold"):
        build_stimuli(Protocol(sampling="uniform", samples=2))
