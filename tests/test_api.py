import colour
import numpy as np
import pytest
import torch
from toy_encoders import Toy

from encoder_probe import ProbeError, probe
from encoder_probe.experiments.thresholds.cube import color_space_iou


@pytest.fixture(scope="module")
def cielab():
    return probe("baseline:cielab")


def test_the_cube_has_its_promised_variables(cielab):
    cell, sample = ("chroma", "hue"), ("chroma", "hue", "sample")
    assert {name: variable.dims for name, variable in cielab.data_vars.items()} == {
        **dict.fromkeys(("iou", "forward_passes", "centred", "chord_error"), ("encoder", *cell)),
        **dict.fromkeys(("miou", "miou_in_gamut", "precision_setting", "precision_error"), ("encoder",)),
        **dict.fromkeys(("encoder_name", "weights"), ("encoder",)),
        **dict.fromkeys(("distance", "measured"), ("encoder", *sample)),
        **dict.fromkeys(("lab", "srgb"), (*sample, "channel")),
        **dict.fromkeys(("reference_lab", "reference_srgb"), (*cell, "channel")),
        **dict.fromkeys(("inside", "delta_e"), sample),
        **dict.fromkeys(("chance", "ceiling", "reference_in_gamut", "clipped_fraction"), cell),
        **{f"ellipse_{name}": ("encoder", *cell) for name in ("angle", "ratio", "size", "fit")},
        **{f"human_{name}": cell for name in ("angle", "ratio", "size", "fit")},
    }
    assert dict(cielab.sizes) == {"encoder": 1, "chroma": 4, "hue": 18, "sample": 500, "channel": 3}


def test_cielab_and_the_ceiling_agree_with_a_plain_computation(cielab):
    cell = cielab.isel(encoder=0).sel(chroma=80, hue=200)
    reference, shown = (colour.XYZ_to_Lab(colour.sRGB_to_XYZ(cell[name].values)) for name in ("reference_srgb", "srgb"))
    inside = set(np.flatnonzero(cell.inside))
    for name, method in (("iou", "CIE 1976"), ("ceiling", "CIE 2000")):
        nearest = set(np.argsort(colour.delta_E(reference, shown, method=method))[:250])
        assert cell[name] == pytest.approx(len(nearest & inside) / len(nearest | inside))
    assert cielab.iou.sel(chroma=5).mean() == pytest.approx(0.92, abs=0.01)
    assert (~cielab.reference_in_gamut).sum("hue").values.tolist() == [0, 0, 9, 13]
    assert cielab.miou_in_gamut == pytest.approx(cielab.iou.values[0][cielab.reference_in_gamut.values].mean())
    assert (color_space_iou(cielab).sel(encoder="baseline:cielab") == cielab.iou[0]).all()


def test_constant_scores_exactly_chance_and_random_about_that():
    np.testing.assert_allclose(probe("baseline:constant").iou, 1 / 3, rtol=1e-12)
    assert probe("baseline:random").miou == pytest.approx(1 / 3, abs=0.01)
    uniform = probe("baseline:constant", protocol="uniform", hues=[0, 100])
    size = uniform.inside.sum("sample")
    np.testing.assert_allclose(uniform.iou[0], size / (1000 - size))


def test_settings_can_be_given_in_each_way():
    cubes = [
        probe("baseline:srgb", protocol="uniform", hues=np.array([10]), bits=8),
        probe("baseline:srgb", protocol={"sampling": "uniform", "hues": 10, "bits": "8"}),
        probe("baseline:srgb", **{"protocol": "uniform", "protocol.hues": [10], "protocol.bits": 8}),
    ]
    assert all(cube.identical(cubes[0]) for cube in cubes)
    with pytest.raises(ProbeError, match="Did you mean hues"):
        probe("baseline:srgb", hue=[0])


def test_a_module_runs_in_eval_mode_and_is_handed_back_as_it_was():
    shapes = []
    module = torch.nn.Sequential(Toy(), torch.nn.Dropout(), torch.nn.BatchNorm1d(48))
    module.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[1:]))
    first, second = (probe(module, hues=[0], chromas=[20], label="mine") for _ in range(2))
    assert first.identical(second)
    assert first.encoder.values.tolist() == ["mine"]
    assert module.training
    assert module[2].num_batches_tracked == 0
    assert set(shapes) == {(3, 224, 224)}


def test_a_module_with_the_wrong_output_is_told_so():
    with pytest.raises(ProbeError, match=r"N×D.*3, 224, 224"):
        probe(torch.nn.Identity(), hues=[0])
