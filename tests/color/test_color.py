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


# Two CIELAB colours and their ΔE00: all 34 test pairs of Sharma, Wu & Dalal (2005), "The CIEDE2000 color-difference
# formula: implementation notes, supplementary test data, and mathematical observations".
SHARMA_PAIRS = [
    ((50, 2.6772, -79.7751), (50, 0, -82.7485), 2.0425),
    ((50, 3.1571, -77.2803), (50, 0, -82.7485), 2.8615),
    ((50, 2.8361, -74.02), (50, 0, -82.7485), 3.4412),
    ((50, -1.3802, -84.2814), (50, 0, -82.7485), 1.0000),
    ((50, -1.1848, -84.8006), (50, 0, -82.7485), 1.0000),
    ((50, -0.9009, -85.5211), (50, 0, -82.7485), 1.0000),
    ((50, 0, 0), (50, -1, 2), 2.3669),
    ((50, -1, 2), (50, 0, 0), 2.3669),
    ((50, 2.49, -0.001), (50, -2.49, 0.0009), 7.1792),
    ((50, 2.49, -0.001), (50, -2.49, 0.001), 7.1792),
    ((50, 2.49, -0.001), (50, -2.49, 0.0011), 7.2195),
    ((50, 2.49, -0.001), (50, -2.49, 0.0012), 7.2195),
    ((50, -0.001, 2.49), (50, 0.0009, -2.49), 4.8045),
    ((50, -0.001, 2.49), (50, 0.001, -2.49), 4.8045),
    ((50, -0.001, 2.49), (50, 0.0011, -2.49), 4.7461),
    ((50, 2.5, 0), (50, 0, -2.5), 4.3065),
    ((50, 2.5, 0), (73, 25, -18), 27.1492),
    ((50, 2.5, 0), (61, -5, 29), 22.8977),
    ((50, 2.5, 0), (56, -27, -3), 31.9030),
    ((50, 2.5, 0), (58, 24, 15), 19.4535),
    ((50, 2.5, 0), (50, 3.1736, 0.5854), 1.0000),
    ((50, 2.5, 0), (50, 3.2972, 0), 1.0000),
    ((50, 2.5, 0), (50, 1.8634, 0.5757), 1.0000),
    ((50, 2.5, 0), (50, 3.2592, 0.335), 1.0000),
    ((60.2574, -34.0099, 36.2677), (60.4626, -34.1751, 39.4387), 1.2644),
    ((63.0109, -31.0961, -5.8663), (62.8187, -29.7946, -4.0864), 1.2630),
    ((61.2901, 3.7196, -5.3901), (61.4292, 2.248, -4.962), 1.8731),
    ((35.0831, -44.1164, 3.7933), (35.0232, -40.0716, 1.5901), 1.8645),
    ((22.7233, 20.0904, -46.694), (23.0331, 14.973, -42.5619), 2.0373),
    ((36.4612, 47.858, 18.3852), (36.2715, 50.5065, 21.2231), 1.4146),
    ((90.8027, -2.0831, 1.441), (91.1528, -1.6435, 0.0447), 1.4441),
    ((90.9257, -0.5406, -0.9208), (88.6381, -0.8985, -0.7239), 1.5381),
    ((6.7747, -0.2908, -2.4247), (5.8714, -0.0985, -2.2286), 0.6377),
    ((2.0776, 0.0795, -1.135), (0.9033, -0.0636, -0.5514), 0.9082),
]


def test_ciede2000_gives_all_of_sharmas_pairs():
    first, second, expected = zip(*SHARMA_PAIRS, strict=True)
    assert len(expected) == 34
    np.testing.assert_allclose(ciede2000(first, second), expected, rtol=0, atol=5.1e-5)


@pytest.mark.parametrize(("first", "second", "expected"), SHARMA_PAIRS)
def test_ciede2000_gives_each_published_value_in_either_order(first, second, expected):
    assert [ciede2000(first, second), ciede2000(second, first)] == pytest.approx([expected] * 2, abs=5.1e-5)
