import numpy as np
import pytest
from toy_encoders import Metric

from encoder_probe import probe
from encoder_probe.report import ellipse_summary

CELLS = {"hues": [30, 150, 310], "chromas": [5, 20, 40], "input_size": 1, "device": "cpu"}


@pytest.mark.parametrize("solver", ["exact", "adaptive"])
@pytest.mark.parametrize(("angle", "long", "short"), [(35, 3, 1), (178, 1.5, 1.2), (100, 8, 2)])
def test_a_known_metric_gives_back_its_ellipse(solver, angle, long, short):
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    cube = probe(
        Metric([[1, 0, 0], [0, cos / long, sin / long], [0, -sin / short, cos / short]]), solver=solver, **CELLS
    )
    assert abs((cube.ellipse_angle - angle + 90) % 180 - 90).max() < 1
    np.testing.assert_allclose(cube.ellipse_ratio, long / short, rtol=0.02)
    np.testing.assert_allclose(cube.ellipse_size, Metric.FAR * np.sqrt(long * short), rtol=0.02)
    assert cube.ellipse_fit.min() > 0.999


def test_cie94s_ellipses_and_the_summary_on_paper():
    # CIE94's semi-axes are 1 + 0.045 C along the hue's own direction, and 1 + 0.015 C across it.
    cube = probe(Metric([[1, 0, 0], [0, 0.5, 0], [0, 0, 1]]), formula="cie94", **CELLS | {"chromas": [20, 40]})
    long, short = np.array([[1.9], [2.8]]), np.array([[1.3], [1.6]])
    np.testing.assert_allclose(cube.human_angle, [[30, 150, 130]] * 2, atol=1)
    np.testing.assert_allclose(cube.human_ratio / (long / short), 1, rtol=0.02)
    (row,) = ellipse_summary(cube).itertuples()
    assert (row.cells, row.orientation_error) == (6, pytest.approx(30, abs=1))
    assert (row.size_growth, row.human_growth) == pytest.approx((0, np.log2(np.sqrt(2.8 * 1.6 / 1.9 / 1.3))), abs=0.01)


def test_a_field_that_is_no_ellipse_gives_nan():
    cube = probe("baseline:constant", **CELLS)
    assert cube.ellipse_size.isnull().all()
    assert ellipse_summary(cube).empty
    assert probe("baseline:random", **CELLS).ellipse_size.isnull().all()
    circles = probe("baseline:cielab", **CELLS)
    assert circles.ellipse_angle.isnull().all()
    np.testing.assert_allclose(circles.ellipse_size, 1, rtol=1e-3)
