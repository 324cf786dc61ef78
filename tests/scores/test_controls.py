import numpy as np
from torch import nn
from toy_encoders import layered

from encoder_probe import probe
from encoder_probe.scores.controls import control_pairs

CELLS = {"hues": [0], "chromas": [20], "samples": 20, "input_size": 4, "device": "cpu"}


def net(width, activation=nn.Tanh):
    return nn.Sequential(nn.Conv2d(3, width, 1), activation(), nn.Flatten())


def test_each_module_of_one_class_has_its_own_control():
    models = {"student": net(4), "teacher": net(16), "twin": net(16, nn.GELU)}
    cube = probe(models, "robustness", scenes=["flat"], **CELLS)
    assert control_pairs(cube) == [(name, f"{name}@untrained") for name in models]
    assert cube.parameters.sel(encoder=["student@untrained", "teacher@untrained"]).values.tolist() == [16, 64]
    alone = probe(models["teacher"], weights="untrained", **CELLS)
    np.testing.assert_array_equal(cube.iou.sel(encoder="teacher@untrained").squeeze(), alone.iou.squeeze())


def test_unlabelled_modules_have_their_own_controls_too():
    cube = probe([net(4), net(4, nn.GELU)], "robustness", scenes=["flat"], **CELLS)
    assert control_pairs(cube) == [
        (name, f"{name}@untrained") for name in ("module:Sequential", "module:Sequential (2)")
    ]


def test_a_module_is_not_compared_with_anothers_control():
    cube = probe([{"encoder": net(4), "label": "a", "weights": [None, "untrained"]}, net(4, nn.GELU)], **CELLS)
    assert control_pairs(cube) == [("a", "a@untrained")]


def test_a_label_names_a_row_and_its_controls():
    cube = probe(layered(), label="mine", weights=[None, "untrained", "untrained:1"], **CELLS)
    assert control_pairs(cube) == [("mine", "mine@untrained"), ("mine", "mine@untrained:1")]
