import shlex
import shutil

import numpy as np
import pytest
import toy_encoders
import xarray as xr

from encoder_probe import probe
from encoder_probe.stages.measuring import Measurement
from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.usefixtures("no_workers")
LAYERED, CORNER, STRETCHED = (f"python:toy_encoders:{name}" for name in ("layered", "cielab", "centre_stretched"))
CELLS = (
    "protocol.hues=[0,60,120,180,240,300]",
    "protocol.chromas=5",
    "protocol.samples=60",
    "input_size=8",
    "device=cpu",
)
TWO_SCENES = ("stage=robustness", "robustness.scenes=[flat,disc]", *CELLS)


@pytest.fixture
def measured(monkeypatch):
    """The label and scene of each measurement that runs."""
    seen, steps = [], Measurement.steps

    def noting(measurement, measure):
        seen.append((measurement.provenance.encoder_name, measurement.settings.protocol.scene))
        return steps(measurement, measure)

    monkeypatch.setattr(Measurement, "steps", noting)
    return seen


def test_by_default_it_takes_four_scenes_and_untrained_controls(command, tmp_path):
    assert command("stage=robustness", f"encoder={LAYERED},baseline:cielab", *CELLS, f"out={tmp_path}").code == 0
    cube = xr.open_zarr(tmp_path / "robustness.zarr", chunks=None)
    assert cube.iou.dims == ("encoder", "variant", "chroma", "hue")
    assert cube.scene.values.tolist() == ["flat", "disc", "texture", "mondrian"]
    assert set(cube.encoder.values) == {LAYERED, "baseline:cielab", f"{LAYERED}@untrained"}
    assert np.ptp(cube.iou.sel(encoder="baseline:cielab").values, axis=0).max() == 0
    np.testing.assert_allclose(cube.miou, cube.iou.mean(("chroma", "hue")))


def test_each_variant_has_the_score_of_a_run_by_itself(command, tmp_path):
    name = "python:toy_encoders:feature_map"
    lists = ("robustness.lightnesses=[40,62.5]", "robustness.seeds=[0,3]", "robustness.readouts=[mean,flatten]")
    settings = ("stage=robustness", "robustness.scenes=mondrian", *lists, *CELLS, "protocol.hues=[40]")
    assert command(*settings, f"encoder={name}", f"out={tmp_path}").code == 0
    cube = open_cube(tmp_path / "robustness.zarr")
    assert cube.miou.shape == (2, 8)
    for variant in cube.variant.values:
        one = cube.sel(variant=variant)
        own = {key: one[key].item() for key in ("scene", "lightness", "seed", "readout")}
        own |= {"hues": [40], "chromas": [5], "samples": 60, "input_size": 8, "device": "cpu"}
        assert one.miou.values.tolist() == [probe(name, weights=x, **own).miou.item() for x in (None, "untrained")]


def test_the_report_opens_with_the_claim_that_reverses_and_can_be_reproduced(command, tmp_path, browse):
    assert command(*TWO_SCENES, f"encoder={CORNER},{STRETCHED}", f"out={tmp_path}", report=True).code == 0
    page = browse(tmp_path)
    answer = " ".join(page.inner_text("#robustness-answer").split())
    assert "in every variant: 0 of 1" in answer
    assert f"{CORNER} beats {STRETCHED} in flat. It reverses in disc." in answer
    for line in page.locator("pre.commands").all_text_contents():  # one for each solver that ran
        assert command(*shlex.split(line)[3:], "device=cpu", f"out={tmp_path / 'again'}").code == 0
    first, again = (open_cube(out / "robustness.zarr").iou for out in (tmp_path, tmp_path / "again"))
    xr.testing.assert_equal(first, again.sel(encoder=first.encoder))


def test_it_measures_only_what_the_study_lacks(command, tmp_path, measured):
    settings = (f"encoder={LAYERED}", "array_task=0", f"out={tmp_path}")
    assert command(*CELLS, *settings, "protocol.scene=disc").code == 0
    assert command(*TWO_SCENES, *settings).code == 0
    assert command(*TWO_SCENES, *settings, "robustness.scenes=[texture,disc]").code == 0
    assert measured == [(LAYERED, scene) for scene in ("disc", "flat", "texture")]
    assert command("stage=collect", f"out={tmp_path}").code == 0
    cube = open_cube(tmp_path / "robustness.zarr")
    assert cube.scene.values.tolist() == ["flat", "disc", "texture"]
    assert cube.miou.values[0, 1] == open_cube(tmp_path / "thresholds.zarr").miou.item()


def test_a_result_of_another_protocol_is_not_reused(command, tmp_path, measured):
    settings = (f"encoder={LAYERED}", "array_task=0", f"out={tmp_path}")
    assert command(*CELLS, *settings, "protocol.scene=disc", "protocol.size=0.8").code == 0
    assert command(*TWO_SCENES, *settings).code == 0
    assert [scene for _, scene in measured] == ["disc", "flat", "disc"]


def test_an_interrupted_run_goes_on_within_its_variant(command, tmp_path, monkeypatch):
    def interrupt(toy, colors):
        if len(toys) == 1 and toy.passes > 366 + 200:
            raise KeyboardInterrupt
        return colors

    toys = []
    monkeypatch.setattr(toy_encoders, "smooth", lambda: toys.append(toy_encoders.Toy(before=interrupt)) or toys[-1])
    settings = (*TWO_SCENES, "robustness.scenes=[flat,texture]", "encoder=python:toy_encoders:smooth")
    settings += ("solver=exact", "array_task=0", "batch_size=8", f"out={tmp_path}")
    assert command(*settings).code == 130
    assert "0 done" in command("stage=status", f"out={tmp_path}").text
    assert "resuming" in command(*settings).text
    assert len(toys) == 2  # one for each command, whatever the number of variants
    assert toys[1].passes < 366 - 150


def test_a_missing_readout_fails_with_its_cause_and_keeps_the_other_variants(command, tmp_path):
    settings = (*TWO_SCENES, "robustness.readouts=[default,cls]", "robustness.untrained=false", f"encoder={LAYERED}")
    outcome = command(*settings, f"out={tmp_path}", report=True)
    assert (outcome.code, "no readout=cls" in outcome.text) == (1, True)
    assert open_cube(tmp_path / "robustness.zarr").readout.values.tolist() == ["default"] * 2


def test_a_cube_without_its_parts_loses_no_row(command, tmp_path):
    assert command(*TWO_SCENES, f"encoder={CORNER}", f"out={tmp_path}").code == 0
    before = open_cube(tmp_path / "robustness.zarr")
    for name in ("parts", "robustness"):
        shutil.rmtree(tmp_path / name)
    assert command(*TWO_SCENES, "encoder=baseline:srgb", f"out={tmp_path}", report=True).code == 0
    xr.testing.assert_equal(open_cube(tmp_path / "robustness.zarr").iou.sel(encoder=[CORNER]), before.iou)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("robustness.scenes=[flat,image]", "each need the other"),
        ("robustness.scenes=[disk]", "Did you mean disc"),
        ("robustness.scenes=[]", "robustness.scenes"),
        ("robustness.lightnesses=[120]", "robustness.lightnesses"),
    ],
)
def test_wrong_lists_are_refused_before_anything_is_written(command, tmp_path, setting, message):
    outcome = command("stage=robustness", "encoder=baseline:cielab", setting, f"out={tmp_path / 'out'}")
    assert (outcome.code, message in outcome.text) == (2, True)
    assert not (tmp_path / "out").exists()
