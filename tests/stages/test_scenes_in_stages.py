"""The stages besides thresholds show their colours in the scene too."""

import numpy as np
import pandas as pd
import pytest
import toy_encoders
from PIL import Image

from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.usefixtures("no_workers")
TOYS = ["python:toy_encoders:centre_cielab", "baseline:cielab"]


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "pictures").mkdir()
    for level in (0, 255):
        Image.new("L", (8, 8), level).save(tmp_path / "pictures" / f"{level}.png")
    return f"protocol.image={tmp_path / 'pictures'}"


@pytest.mark.parametrize("stage", ["human", "confusions"])
@pytest.mark.slow
def test_the_colour_is_in_the_disc_and_a_pair_shares_its_picture(command, tmp_path, pictures, stage):
    settings = (f"stage={stage}", "input_size=4", "device=cpu", "batch_size=512")
    if stage == "confusions":
        settings, pictures = (*settings, "confusions.steps=4"), f"{pictures}/255.png"
    settings += (f"encoder={','.join(TOYS)},python:toy_encoders:smooth",)
    assert command(*settings, f"out={tmp_path / 'flat'}").code == 0
    assert command(*settings, "protocol.scene=image", pictures, f"out={tmp_path}", report=True).code == 0
    flat, shown = (open_cube(folder / f"{stage}.zarr").length for folder in (tmp_path / "flat", tmp_path))
    np.testing.assert_allclose(shown.sel(encoder=TOYS), flat.sel(encoder=TOYS), rtol=1e-5)
    assert shown.sel(encoder="python:toy_encoders:smooth").max() < 1e-6 < flat[-1].median()  # it sees the corner
    page = (tmp_path / "report" / "index.html").read_text()
    assert "on a picture supplied for the study" in page
    assert "protocol.scene=image" in page
    assert "holds another protocol" in command(*settings, f"out={tmp_path}").text


def test_the_last_layer_scores_as_the_threshold_stage_does_in_the_same_scene(command, tmp_path, pictures):
    settings = ("encoder=python:toy_encoders:layered", *toy_encoders.SMALL, "solver=exact")
    scores = {}
    for scene, own in (("flat", ()), ("image", (pictures,))):
        for stage in ("thresholds", "layers"):
            assert (
                command(*settings, f"stage={stage}", f"protocol.scene={scene}", *own, f"out={tmp_path / scene}").code
                == 0
            )
        scores[scene] = open_cube(tmp_path / scene / "thresholds.zarr").iou.values
        np.testing.assert_allclose(open_cube(tmp_path / scene / "layers.zarr").iou.values[:, -1], scores[scene])
    assert (scores["flat"] != scores["image"]).any()


@pytest.mark.parametrize("stage", ["human", "layers", "confusions"])
@pytest.mark.slow
def test_each_stage_reports_the_gain_from_training(command, tmp_path, stage):
    settings = (f"stage={stage}", "encoder=python:toy_encoders:layered", "input_size=4", "device=cpu")
    own = {"layers": (*toy_encoders.SMALL, "protocol.hues=[0,120,240]"), "confusions": ("confusions.steps=6",)}
    settings += (*own.get(stage, ()), "protocol.scene=disc", "batch_size=512", f"out={tmp_path}")
    assert command(*settings).code == command(*settings, "weights=untrained:1", report=True).code == 0
    table = pd.read_csv(tmp_path / "report/tables/scores.csv").query("main").set_index("model")
    row = table.loc["python:toy_encoders:layered"]
    sign = -1 if stage == "human" else 1
    assert row.gain == pytest.approx(sign * (row.value - table.value[row.control]), abs=1e-4)
    assert row.gain_low < row.gain < row.gain_high
