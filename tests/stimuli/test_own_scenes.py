import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from manual_examples import COMMANDS
from report_commands import commands_of

from encoder_probe import embed
from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.usefixtures("no_workers", "own_code")
WARM = "python:my_scenes:warm"
FEW = ("protocol.hues=[0,120,240]", "protocol.chromas=20", "protocol.samples=20", "input_size=8", "device=cpu")
LAYERED = "encoder=python:toy_encoders:layered"


def test_the_encoder_sees_what_the_function_draws():
    pixels = embed(torch.nn.Flatten(), [[0.2, 0.4, 1.0]], scene=WARM, input_size=4).values.reshape(3, 4, 4)
    np.testing.assert_allclose(pixels[:, 1, 2], [0.2, 0.36, 0.7], rtol=1e-6)
    np.testing.assert_allclose(pixels[:, 0, 0], [0.5, 0.45, 0.35], rtol=1e-6)


def test_the_manuals_commands_agree_and_are_reported_without_the_module(command):
    for settings in COMMANDS[:2]:
        assert command(*settings, LAYERED, *FEW).code == 0
    alone, among = open_cube(Path("outputs/warm/thresholds.zarr")), open_cube(Path("outputs/lights/robustness.zarr"))
    assert (alone.protocol["scene"], among.scene.values.tolist()) == (WARM, ["disc", WARM])
    np.testing.assert_array_equal(among.iou.values[0, 1], alone.iou.values[0])
    Path("my_scenes.py").unlink()
    del sys.modules["my_scenes"]
    assert command("stage=collect", "out=outputs/lights", report=True).code == 0
    assert f"robustness.scenes=[disc,{WARM}]" in commands_of(Path("outputs/lights"))[0]


@pytest.mark.parametrize("scene", [("protocol.scene={}",), ("stage=robustness", "robustness.scenes=[{}]")])
def test_a_study_knows_a_scene_by_what_it_draws(command, own_code, scene):
    def run(name):
        return command(*(each.format(name) for each in scene), LAYERED, *FEW, "out=out")

    assert run(WARM).code == 0
    own_code("my_scenes", "def warm", "def renamed", to="elsewhere")
    assert run("python:elsewhere:renamed").code == 0
    own_code("my_scenes", "0.9, 0.7", "0.9, 0.701")
    outcome = run(WARM)
    assert (outcome.code, "the scene does not draw" in outcome.text) == (2, True)
    own_code("my_scenes", "0.5, device", "0.5 if height > 100 else 0.2, device")  # the trial images stay the same
    outcome = run(WARM)
    assert (outcome.code, "the scene's code has changed" in outcome.text) == (2, True)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("return 255 * images *", "must give sRGB from 0 to 1"),
        ("return torch.nan * images *", "must give sRGB from 0 to 1"),
        ("return images[:, :, :5] *", "must return a float tensor of shape (7, 3, 224, 224)"),
        ("return torch.rand_like(images) *", "Seed any noise"),
        ("return images.mean(dim=0) * images *", "among other colours"),
        ("return nothing *", "NameError"),
    ],
)
def test_a_bad_scene_is_named_before_anything_is_written(command, own_code, new, message):
    own_code("my_scenes", "return images *", new)
    outcome = command(f"protocol.scene={WARM}", LAYERED, *FEW, "out=out")
    assert (outcome.code, message in outcome.text, Path("out").exists()) == (2, True, False), outcome.text
