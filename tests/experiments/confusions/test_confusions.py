import sys

import colour
import numpy as np
import pytest
import toy_encoders
import xarray as xr
from scipy.spatial.distance import cdist
from toy_encoders import Toy

from encoder_probe.color.spaces import lattice, srgb_to_lab
from encoder_probe.experiments.confusions.cube import formula_radius
from encoder_probe.experiments.confusions.measure import nearest_by_embedding
from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.usefixtures("no_workers")
SETTINGS = ("stage=confusions", "confusions.steps=7", "input_size=1", "device=cpu")


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_reranked_neighbours_equal_brute_force(on_gpu):
    # Close together on the unit sphere, as real embeddings are.
    points = 1 + 1e-3 * np.tanh(lattice(9) @ np.random.default_rng(0).normal(size=(3, 64)))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    lengths = cdist(points, points) + np.diag(np.full(len(points), np.inf))
    neighbours, found = nearest_by_embedding(points, 8, on_gpu=on_gpu)
    assert (neighbours == lengths.argsort(axis=1)[:, :8]).all()
    np.testing.assert_allclose(found, np.sort(lengths, axis=1)[:, :8])


def test_a_mac_gets_the_same_neighbours_without_faiss(monkeypatch):
    points = np.random.default_rng(0).normal(size=(1100, 8))
    expected = nearest_by_embedding(points, 5, on_gpu=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "faiss", None)
    np.testing.assert_array_equal(nearest_by_embedding(points, 5, on_gpu=False), expected)


def test_the_human_neighbourhood_equals_brute_force_with_colour_science():
    lab = srgb_to_lab(lattice(8))
    np.testing.assert_allclose(
        formula_radius(8, 5), np.sort(colour.delta_E(lab[:, None], lab), axis=1)[:, 5], atol=1e-7
    )


def test_an_encoder_blind_along_a_star_confuses_along_a_star(command, tmp_path, browse):
    blind = "python:toy_encoders:red_green_blind"
    assert (
        command(*SETTINGS, f"encoder={blind},baseline:cielab,baseline:random", f"out={tmp_path}", report=True).code == 0
    )
    cube = open_cube(tmp_path / "confusions.zarr")
    own = cube.sel(encoder=blind)
    assert own.confusion_axis[1] > np.cos(np.radians(3))
    worst = own.delta_e[:, 0].values.argmax()
    step = np.abs(own.lab[worst] - own.lab[own.neighbour[worst, 0]]).values
    assert step[1] > 10 * max(step[0], step[2])
    assert cube.agreement.sel(encoder="baseline:random") == pytest.approx(8 / 342, abs=0.01)
    assert cube.agreement.sel(encoder="baseline:cielab") > 1.5 * own.agreement
    assert browse(tmp_path).locator("#confusions_nearest tbody tr").count() == 3


@pytest.mark.parametrize(
    "stage",
    [
        SETTINGS,
        ("stage=human", "input_size=1"),
        ("stage=layers", *toy_encoders.SMALL, "solver=adaptive", "protocol.samples=500", "protocol.hues=[0,100,200]"),
    ],
)
def test_each_further_stage_resumes_to_the_same_cube(command, tmp_path, monkeypatch, stage):
    def interrupt(toy, colors):
        if toy.passes >= 48:
            raise KeyboardInterrupt
        return colors

    toys = [Toy(), Toy(before=interrupt), Toy(), Toy()]
    monkeypatch.setattr(toy_encoders, "smooth", iter(toys).__next__)
    settings = (*stage, "encoder=python:toy_encoders:smooth", "batch_size=16", "device=cpu", "array_task=0")
    assert [command(*settings, f"out={tmp_path / out}").code for out in "abbb"] == [0, 130, 0, 0]
    assert toys[3].passes <= 3 < toys[2].passes < toys[0].passes  # the layers stage lists its layers first
    for out in "ab":
        command("stage=collect", f"out={tmp_path / out}")
    xr.testing.assert_identical(*(open_cube(next((tmp_path / out).glob("*.zarr"))) for out in "ab"))
