import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from encoder_probe.experiments.thresholds.field import iou


@pytest.mark.parametrize(
    ("distance", "expected"),
    [
        ([1, 2, 3, 4, 5], 1),
        ([5, 4, 3, 2, 1], 0),
        ([1, 3, 2, 4, 5], 1 / 3),
        ([1, 2, 2, 2, 5], (4 / 3) / (4 - 4 / 3)),  # three tie for one place, and one of them is inside
        ([0, 0, 0, 0, 0], 0.8 / 3.2),
        ([1, 2, 3, 4, np.nan], np.nan),
    ],
)
def test_values_worked_out_on_paper(distance, expected):
    np.testing.assert_allclose(iou(np.array(distance, dtype=float), np.arange(5) < 2), expected)


@given(st.lists(st.integers(0, 3), min_size=8, max_size=8), st.permutations(range(8)), st.integers(1, 7))
def test_order_never_matters(distance, order, size):
    distance, inside = np.array(distance, dtype=float), np.arange(8) < size
    assert iou(distance[order], inside[order]) == pytest.approx(iou(distance, inside))
