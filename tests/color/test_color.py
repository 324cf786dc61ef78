import colour
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from encoder_probe.color import spaces
from encoder_probe.color.difference import cie94, ciede2000

RANDOM = np.random.default_rng(0)
LAB = RANDOM.uniform([0, -110, -110], [100, 110, 110], (2000, 3))
SRGB = RANDOM.uniform(0, 1, (500, 3))


def test_lab_to_srgb_agrees_with_colour_science_in_and_out_of_gamut():
    np.testing.assert_allclose(spaces.lab_to_srgb(LAB), colour.XYZ_to_sRGB(colour.Lab_to_XYZ(LAB)), atol=1e-9)


def test_conversions_from_srgb_agree_with_colour_science():
    xyz = colour.sRGB_to_XYZ(SRGB)  # by the standard's rounded inverse, hence the tolerances
    np.testing.assert_allclose(spaces.srgb_to_lab(SRGB), colour.XYZ_to_Lab(xyz), atol=0.03)
    np.testing.assert_allclose(spaces.srgb_to_oklab(SRGB), colour.XYZ_to_Oklab(xyz), atol=3e-4)
    cam16 = colour.convert(SRGB, "sRGB", "CAM16UCS")
    np.testing.assert_allclose(spaces.srgb_to_cam16ucs(SRGB), 100 * cam16, atol=0.05)


@given(st.tuples(st.floats(0, 100), st.floats(-150, 150), st.floats(-150, 150)))
def test_conversions_invert_each_other(lab):
    srgb = spaces.lab_to_srgb(lab)
    np.testing.assert_allclose(spaces.srgb_to_lab(srgb), lab, atol=1e-4)
    np.testing.assert_allclose(spaces.from_polar(spaces.to_polar(lab)), lab, atol=1e-9)
    np.testing.assert_allclose(
        spaces.oklab_to_linear(spaces.srgb_to_oklab(srgb)), spaces.srgb_to_linear(srgb), atol=1e-9
    )


@pytest.mark.parametrize(("ours", "method"), [(ciede2000, "CIE 2000"), (cie94, "CIE 1994")])
@pytest.mark.parametrize("spread", [1, 80])
def test_differences_agree_with_colour_science(ours, method, spread):
    first = np.vstack([LAB, [50, 0, 0]])
    second = first + np.random.default_rng(1).normal(0, spread, first.shape)
    np.testing.assert_allclose(ours(first, second), colour.delta_E(first, second, method=method), atol=1e-7)


# From Sharma, Wu & Dalal (2005): the blue rotation, a neutral, both sides of the hue jump, a large step, near black.
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((50, 2.6772, -79.7751), (50, 0, -82.7485), 2.0425),
        ((50, 0, 0), (50, -1, 2), 2.3669),
        ((50, 2.49, -0.001), (50, -2.49, 0.001), 7.1792),
        ((50, 2.49, -0.001), (50, -2.49, 0.0011), 7.2195),
        ((50, 2.5, 0), (73, 25, -18), 27.1492),
        ((2.0776, 0.0795, -1.135), (0.9033, -0.0636, -0.5514), 0.9082),
    ],
)
def test_ciede2000_gives_published_values(first, second, expected):
    assert [ciede2000(first, second), ciede2000(second, first)] == pytest.approx([expected] * 2, abs=5.1e-5)


def test_ciede2000_gives_all_of_sharmas_pairs(reference):
    pairs = np.loadtxt(reference / "sharma2005.csv", delimiter=",", skiprows=1)
    assert len(pairs) == 34
    np.testing.assert_allclose(ciede2000(pairs[:, :3], pairs[:, 3:6]), pairs[:, 6], atol=5.1e-5)
