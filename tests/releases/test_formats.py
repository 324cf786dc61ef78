"""Studies saved by each released format. Never regenerate these archives: add one for a new format."""

import shutil
from pathlib import Path

import pytest
import xarray as xr
from stored_releases import only_those_of, without_intervals
from toy_encoders import SMALL
from vlm_fixtures import as_graded_now

from encoder_probe.store.cubes import open_cube


@pytest.mark.parametrize(
    "archive", sorted((Path(__file__).parent / "formats").glob("*.zip")), ids=lambda path: path.stem
)
@pytest.mark.slow
def test_a_stored_study_opens_and_its_parts_give_the_same_numbers(command, tmp_path, archive):
    shutil.unpack_archive(archive, tmp_path)
    stored = {path: without_intervals(open_cube(path)) for path in tmp_path.glob("*.zarr")}
    assert (
        command("stage=status", f"out={tmp_path}").text.count("1 done, 0 running, 0 failed, 0 missing")
        == len(stored)
        == 6
    )
    for path in stored:
        shutil.rmtree(path)
    assert command("stage=collect", f"out={tmp_path}", report=True).code == 0
    for path, before in stored.items():
        as_before = {name: slice(size) for name, size in before.sizes.items() if name in ("dataset", "pair")}
        expected = as_graded_now(before)
        xr.testing.assert_allclose(only_those_of(expected, open_cube(path).isel(as_before)), expected, atol=1e-6)


@pytest.mark.slow
def test_plain_half_precision_from_0_2_is_kept_told_apart_and_never_mixed_with_centred(command, tmp_path):
    """That release left `smooth` finished and `other` 40% done, both with precision=fp16."""
    shutil.unpack_archive(Path(__file__).parent / "0.2.0-half.zip", tmp_path)
    stored = xr.open_zarr(tmp_path / "thresholds.zarr", chunks=None).load()
    settings = (*SMALL, "solver=exact", f"out={tmp_path}")
    both = "encoder=python:toy_encoders:smooth,python:toy_encoders:other"
    assert stored.precision.item() == "fp16"
    assert open_cube(tmp_path / "thresholds.zarr").precision.item() == "fp16_plain"
    assert "with precision=fp16_plain, not auto" in command(both, *settings).text
    assert command(both, *settings, "precision=fp16_plain", "--plan").code == 0

    outcome = command(both, *settings, "precision=fp16", report=True)
    assert outcome.code == 0
    assert "smooth was measured in fp16_plain" in outcome.text
    assert "other: starting again" in outcome.text
    cube = xr.open_zarr(tmp_path / "thresholds.zarr", chunks=None)
    assert cube.precision.values.tolist() == ["fp16_plain", "fp16"]
    assert cube.centred.all(("chroma", "hue")).values.tolist() == [False, True]
    assert cube.precision_error.isnull().values.tolist() == [True, False]
    assert (cube.distance.values[0] == stored.distance.values[0]).all()
    assert "precision=fp16_plain" in (tmp_path / "report" / "index.html").read_text()
