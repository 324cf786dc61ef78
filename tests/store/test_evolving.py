"""A study meets a later release, which has more settings and provenance, or draws other stimuli."""

import json
import shutil

import numpy as np
import pytest
from toy_encoders import SMALL

from encoder_probe.experiments.thresholds import ThresholdSettings
from encoder_probe.stimuli import cells
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.results import Result
from encoder_probe.store.study import Store

SMOOTH, OTHER = "python:toy_encoders:smooth", "python:toy_encoders:other"


@pytest.fixture
def run(command, no_workers, tmp_path):
    def run(*settings, encoder=SMOOTH):
        return command(f"encoder={encoder}", *SMALL, *settings, f"out={tmp_path}")

    assert run("array_task=0").code == 0
    return run


def change_protocol(out, change):
    path = out / "parts" / "thresholds" / "settings.json"
    stored = json.loads(path.read_text())
    change(stored["protocol"])
    path.write_text(json.dumps(stored))


def test_a_setting_that_the_study_lacks_takes_its_default(run, tmp_path):
    change_protocol(tmp_path, lambda protocol: protocol.pop("gamut"))
    assert "gamut is clip there, not extend" in run("protocol.gamut=extend").text
    assert "1 of 1 already done" in run().text
    assert open_cube(tmp_path / "thresholds.zarr").protocol["gamut"] == "clip"


def test_a_setting_from_a_newer_release_is_not_passed_over(run, tmp_path):
    change_protocol(tmp_path, lambda protocol: protocol.update(flicker="fast"))
    assert "flicker is fast there" in run().text
    assert "flicker is an unknown setting" in run("stage=collect").text


def test_rows_with_different_fields_make_one_cube_and_a_missing_row_setting_is_its_default(run, tmp_path, monkeypatch):
    monkeypatch.setattr(ThresholdSettings, "per_row", lambda self: {"solver": self.solver, "mode": self.device})
    assert run("array_task=0", encoder=OTHER).code == 0
    store = Store(tmp_path, "thresholds")
    newer = Result.read(store, OTHER)
    Result(newer.arrays, newer.provenance.updated({"drift": 0.25})).save(store, OTHER)
    for _ in range(2):  # the second time, both rows are restored from the cube
        assert run("stage=collect").code == 0
        cube = open_cube(tmp_path / "thresholds.zarr").sel(encoder=[SMOOTH, OTHER])
        assert cube.mode.values.tolist() == ["", "cpu"]
        np.testing.assert_equal(cube.drift.values, [np.nan, 0.25])
        assert "with mode=auto, not cpu" in run().text
        assert "already done" in run("device=auto").text
        shutil.rmtree(tmp_path / "parts")


@pytest.mark.parametrize("parts", ["kept", "lost"])
def test_other_stimuli_are_never_matched_with_stored_distances(run, tmp_path, monkeypatch, parts):
    run()
    before = open_cube(tmp_path / "thresholds.zarr")
    if parts == "lost":
        shutil.rmtree(tmp_path / "parts")
    shown = cells.shown_srgb
    monkeypatch.setattr(cells, "shown_srgb", lambda lab, protocol: shown(lab + 0.01, protocol))
    cells._draw.cache_clear()
    try:
        for settings in (("stage=collect",), ("array_task=0",), ()):
            outcome = run(*settings, encoder=OTHER)
            assert (outcome.code, "stimuli of stage=thresholds are not those" in outcome.text) == (2, True)
    finally:
        cells._draw.cache_clear()
    assert open_cube(tmp_path / "thresholds.zarr").identical(before)
