"""`probe(out=…)` adds its rows to the cube, whatever the study has already."""

import io
import os
from pathlib import Path

import pytest
import xarray as xr
from toy_encoders import Toy

from encoder_probe import probe
from encoder_probe.store.cubes import open_cube

FEW = {"hues": [0, 120, 240], "chromas": [20], "samples": 20, "input_size": 4, "report": False}


@pytest.mark.parametrize(
    ("stage", "more"),
    [("thresholds", FEW), ("robustness", FEW | {"scenes": ["flat", "disc"], "untrained": False})],
)
def test_a_late_step_reads_no_more_than_an_early_one_and_the_cube_is_that_of_a_collect(
    command, tmp_path, monkeypatch, stage, more
):
    opened, real_open = [], io.open
    monkeypatch.setattr(
        io, "open", lambda path, *given, **named: opened.append(path) or real_open(path, *given, **named)
    )
    counts = []
    for step in range(6):
        opened.clear()
        assert probe(Toy(step), stage, tmp_path, label=f"step {step}", **more).encoder.item() == f"step {step}"
        counts.append(sum(str(path).endswith((".npz", ".task.json")) for path in opened))
    assert counts[1] == counts[-1] > 0
    grown = open_cube(tmp_path / f"{stage}.zarr")
    assert command("stage=collect", f"out={tmp_path}").code == 0
    xr.testing.assert_identical(grown, open_cube(tmp_path / f"{stage}.zarr"))


def test_adding_a_row_never_writes_into_the_old_cubes_files(tmp_path):
    probe(Toy(), out=tmp_path / "out", label="a", **FEW)
    files = [path for path in (tmp_path / "out/thresholds.zarr").rglob("*") if path.is_file()]
    links = {Path(tmp_path, str(number)): path.read_bytes() for number, path in enumerate(files)}
    for link, path in zip(links, files, strict=True):
        os.link(path, link)
    probe(Toy(1), out=tmp_path / "out", label="b", **FEW)
    assert {link: link.read_bytes() for link in links} == links


def test_rows_that_finished_or_changed_meanwhile_come_in_too(command, tmp_path):
    few = ("protocol.hues=[0,120,240]", "protocol.chromas=20", "protocol.samples=20")
    probe(Toy(), out=tmp_path, label="a", **FEW)
    command("encoder=baseline:srgb", *few, "array_task=0", f"out={tmp_path}")
    probe(Toy(1), out=tmp_path, label="b", **FEW)
    again = probe({"a": Toy(2), "c": Toy(3)}, out=tmp_path, redo=True, **FEW)
    stored = open_cube(tmp_path / "thresholds.zarr")
    assert stored.encoder.values.tolist() == ["a", "b", "baseline:srgb", "c"]
    xr.testing.assert_equal(stored.distance.sel(encoder=["a", "c"]), again.distance)
