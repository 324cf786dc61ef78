"""What release 0.6.0 stored and promised. Never regenerate the archive.

That release made its `study` by the lines of commands.txt, a rating sheet, and two calls of `probe` that added modules
to the robustness stage. It was then interrupted in a third encoder. third.npy has that encoder's distances.
"""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from report_commands import undo_command
from stored_releases import HERE, NEW_DEFAULTS, commands, is_interval, leaves, only_those_of, unpack, without_intervals

from encoder_probe.stages import measuring
from encoder_probe.store import fingerprint
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.results import CHECKPOINT, Result
from encoder_probe.store.study import Store

THIRD = "python:own_encoders:third"


@pytest.fixture
def study(tmp_path, monkeypatch):
    return unpack("0.6.0", tmp_path, monkeypatch)


def cubes_of(study):
    cubes = {path.name: without_intervals(open_cube(path)) for path in study.glob("*.zarr")}
    assert len(cubes) == 10
    return cubes


def assert_holds(study, stored):
    for name, before in stored.items():
        rows = {dim: before[dim].values for dim in ("encoder", "model") if dim in before.dims}
        now = only_those_of(before, open_cube(study / name).sel(rows))
        if "mode" in now.coords:  # 0.6 did not notice that the study's server ignored the schema
            now["mode"] = now.mode.str.replace("schema_ignored", "schema")
        if "fingerprint" in now:  # a row that is checked again gets that of today's longer list of images
            for old, new in zip(before.fingerprint.values.flat, now.fingerprint.values.flat, strict=True):
                assert old == new or fingerprint.same(old, new, on_one_device=True)
            now["fingerprint"] = before.fingerprint
        xr.testing.assert_allclose(now, before, atol=1e-6)


@pytest.mark.slow
def test_a_study_with_all_ten_stages_opens_resumes_and_reports(command, no_workers, study, monkeypatch, browse):
    stored = cubes_of(study)
    assert f"{THIRD}: interrupted" in command("stage=status", "out=study").text
    assert command("stage=report", "out=study", report=True).code == 0
    assert browse(study).locator("body > section").count() == 10 + 2

    kept = {path: path.read_bytes() for path in study.rglob("*.jsonl")}
    for settings in commands():  # the server is gone, so nothing may be asked again
        outcome = command(*settings)
        assert (outcome.code, "already done" in outcome.text) == (0, True), outcome.text
    assert {path: path.read_bytes() for path in study.rglob("*.jsonl")} == kept

    # A checkpoint goes on only under the PyTorch that made it.
    checkpoint = Result.read(Store(study, "thresholds"), THIRD, CHECKPOINT)
    monkeypatch.setattr(measuring, "version", lambda name: checkpoint.provenance.versions.split()[-1])
    outcome = command(f"encoder={THIRD}", *commands()[0][1:])
    assert (outcome.code, "resuming" in outcome.text) == (0, True)
    distance = open_cube(study / "thresholds.zarr").distance.sel(encoder=THIRD)
    np.testing.assert_allclose(distance, np.load("third.npy"), rtol=1e-5)
    assert_holds(study, stored)


@pytest.mark.slow
def test_its_parts_give_the_same_cubes_and_so_does_a_merge(command, study):
    stored = cubes_of(study)
    assert command("stage=merge", "sources=study", "out=copy", "report=false").code == 0
    assert_holds(Path("copy"), stored)
    for name in stored:
        shutil.rmtree(study / name)
    assert command("stage=collect", "out=study").code == 0
    assert_holds(study, stored)


@pytest.mark.slow
def test_its_cubes_alone_lose_nothing_to_a_collect(command, study):
    stored = cubes_of(study)
    for path in study.iterdir():
        if path.is_dir() and path.suffix != ".zarr":
            shutil.rmtree(path)
    assert command("stage=collect", "out=study").code == 0
    assert_holds(study, stored)


@pytest.mark.slow
def test_all_its_rows_can_be_removed_and_put_back(command, study):
    stored = cubes_of(study)
    outcome = command("stage=remove", "encoder=*", "vlm=*", "out=study", "report=false")
    assert (outcome.code, list(study.glob("*.zarr"))) == (0, [])
    assert command(*undo_command(outcome), "report=false").code == 0
    assert_holds(study, stored)


@pytest.mark.slow
def test_a_program_with_every_documented_name_gets_what_it_got(study, capsys):
    runpy.run_path(str(HERE / "program_0_6_0.py"))
    now, then = (json.loads(text) for text in (capsys.readouterr().out, Path("printed.json").read_text()))
    assert set(now.pop("names")) >= set(then.pop("names"))
    now, then = leaves(now), leaves(then)
    assert now.keys() >= then.keys()
    adjusted = [name for name in then if name.endswith("p_holm")]  # now for fewer tests, as the changelog says
    assert all(now[name] <= then[name] for name in adjusted)
    then = {name: value for name, value in then.items() if not is_interval(name) and name not in adjusted}
    assert {name: now[name] for name in then} == pytest.approx(then, abs=1e-5)


def test_every_setting_is_still_there_with_its_default(command, study):
    then = leaves(yaml.safe_load(Path("settings.yaml").read_text()))
    assert len(then) > 100
    now = leaves(yaml.safe_load(command("--cfg", "job").text))
    assert {name: now[name] for name in then} == then | NEW_DEFAULTS
