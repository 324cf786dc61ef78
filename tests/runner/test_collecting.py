"""Collecting never replaces a stored score with less."""

import errno
import shutil
from pathlib import Path

import pytest
import xarray as xr

from encoder_probe.store import cubes

pytestmark = pytest.mark.usefixtures("no_workers")
CELL = ("protocol.hues=0", "protocol.chromas=5", "protocol.samples=20")


def test_a_model_that_finishes_during_a_collect_is_in_the_cube(command, tmp_path, monkeypatch):
    settings, write = ("encoder=baseline:srgb,baseline:cielab", *CELL, f"out={tmp_path}"), cubes.write_cube

    def overtaken(*arguments):
        monkeypatch.setattr(cubes, "write_cube", write)
        assert command(*settings, "array_task=1").code == 0
        write(*arguments)

    assert command(*settings, "array_task=0").code == 0
    monkeypatch.setattr(cubes, "write_cube", overtaken)
    assert command("stage=collect", f"out={tmp_path}").code == 0
    assert cubes.open_cube(tmp_path / "thresholds.zarr").encoder.size == 2


@pytest.fixture
def measured(command, tmp_path):
    assert command("encoder=baseline:srgb,baseline:cielab", *CELL, f"out={tmp_path}").code == 0
    return cubes.open_cube(tmp_path / "thresholds.zarr")


def damage(path, how):
    path.unlink() if how == "deleted" else path.write_bytes(path.read_bytes()[:9])


@pytest.mark.parametrize("how", ["deleted", "truncated"])
@pytest.mark.parametrize("piece", ["zarr.json", "encoder/c/0", "distance/c/0/0/0/0", "iou/zarr.json"])
def test_a_damaged_cube_is_built_again_from_whole_results(command, measured, tmp_path, piece, how):
    damage(tmp_path / "thresholds.zarr" / piece, how)
    assert command("stage=collect", f"out={tmp_path}").code == 0
    xr.testing.assert_identical(cubes.open_cube(tmp_path / "thresholds.zarr"), measured)


@pytest.mark.parametrize("how", ["deleted", "truncated"])
def test_a_damaged_copy_of_a_cube_keeps_its_good_scores(command, measured, tmp_path, how):
    shutil.rmtree(tmp_path / "parts")
    damage(tmp_path / "thresholds.zarr/distance/c/0/0/0/0", how)
    command("stage=collect", f"out={tmp_path}")
    assert xr.open_zarr(tmp_path / "thresholds.zarr", chunks=None).iou.equals(measured.iou)


def test_a_read_error_is_not_taken_for_a_missing_result(command, measured, tmp_path, monkeypatch):
    def stale(path, read=Path.read_bytes):
        if path.suffix == ".npz":
            raise OSError(errno.ESTALE, "Stale file handle")
        return read(path)

    results = {path: path.read_bytes() for path in tmp_path.glob("parts/thresholds/*.npz")}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", stale)
        outcome = command("stage=collect", f"out={tmp_path}")
    assert (outcome.code, "Stale file handle" in outcome.text) == (2, True)
    assert {path: path.read_bytes() for path in results} == results != {}
    xr.testing.assert_identical(cubes.open_cube(tmp_path / "thresholds.zarr"), measured)


@pytest.mark.parametrize(
    "stage",
    [("stage=colorbench", "limit=6"), ("stage=psychometric", "psychometric.hues=[0]", "psychometric.trials=8")],
)
def test_a_vlm_row_stays_when_only_its_cube_was_copied(command, published, tmp_path, stage):
    if "stage=colorbench" in stage:
        for study in ("whole", "copy"):
            shutil.copytree(published, tmp_path / study / "colorbench-questions")
    name = f"{stage[0].removeprefix('stage=')}.zarr"
    assert command(*stage, "vlm=baseline:oracle", f"out={tmp_path / 'whole'}").code == 0
    before = cubes.open_cube(shutil.copytree(tmp_path / "whole" / name, tmp_path / "copy" / name))
    assert command(*stage, "vlm=baseline:always_a", f"out={tmp_path / 'copy'}").code == 0
    after = cubes.open_cube(tmp_path / "copy" / name)
    assert after.model.values.tolist() == ["baseline:oracle", "baseline:always_a"]
    xr.testing.assert_equal(after.isel(model=[0]), before)
