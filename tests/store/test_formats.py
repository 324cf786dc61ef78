"""Studies saved by each released format. Never regenerate these archives: add one for a new format."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

from encoder_probe.store.cubes import open_cube


@pytest.mark.parametrize(
    "archive", sorted((Path(__file__).parent / "formats").glob("*.zip")), ids=lambda path: path.stem
)
def test_a_stored_study_opens_and_its_parts_give_the_same_numbers(command, tmp_path, archive):
    shutil.unpack_archive(archive, tmp_path)
    stored = {path: open_cube(path) for path in tmp_path.glob("*.zarr")}
    assert (
        command("stage=status", f"out={tmp_path}").text.count("1 done, 0 running, 0 failed, 0 missing")
        == len(stored)
        == 6
    )
    for path in stored:
        shutil.rmtree(path)
    assert command("stage=collect", f"out={tmp_path}", report=True).code == 0
    for path, before in stored.items():
        xr.testing.assert_allclose(open_cube(path)[list(before.variables)], before, atol=1e-6)
