"""What release 0.7.0 stored and promised. Never regenerate the archive.

That release made its `study` by the lines of commands.txt.
"""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import xarray as xr
import yaml
from stored_releases import HERE, commands, leaves, only_those_of, unpack

from encoder_probe.store.cubes import open_cube

STAGES = ("discrimination", "words", "naming", "roundtrip", "greys")


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "own_stage", raising=False)
    return unpack("0.7.0", tmp_path, monkeypatch)


def cubes_of(study):
    return {stage: open_cube(study / f"{stage}.zarr").drop_vars("fingerprint", errors="ignore") for stage in STAGES}


def assert_holds(study, stored):
    for stage, now in cubes_of(study).items():
        rows = {dim: stored[stage][dim].values for dim in ("encoder", "model") if dim in now.dims}
        xr.testing.assert_allclose(only_those_of(stored[stage], now.sel(rows)), stored[stage], atol=1e-5)


@pytest.mark.slow
def test_a_study_with_the_new_stages_opens_resumes_and_reports(command, no_workers, study):
    stored = cubes_of(study)
    for settings in commands():
        outcome = command(*settings)
        assert (outcome.code, "already done" in outcome.text) == (0, True), outcome.text
    assert command("stage=report", "out=study", report=True).code == 0
    page = (study / "report/index.html").read_text()
    assert [stage for stage in STAGES if f'id="{stage}"' not in page] == []
    assert_holds(study, stored)


@pytest.mark.slow
def test_its_parts_give_the_same_cubes_and_so_does_a_merge(command, study):
    stored = cubes_of(study)
    assert command("stage=merge", "sources=study", "out=copy").code == 0
    assert_holds(Path("copy"), stored)
    for stage in STAGES:
        shutil.rmtree(study / f"{stage}.zarr")
    assert command("stage=collect", "out=study").code == 0
    assert_holds(study, stored)


@pytest.mark.slow
def test_a_program_with_the_new_names_gets_what_it_got(study, capsys):
    runpy.run_path(str(HERE / "program_0_7_0.py"))
    now, then = (json.loads(text) for text in (capsys.readouterr().out, Path("printed.json").read_text()))
    assert set(now.pop("names")) >= set(then.pop("names"))
    del then["probe"]["discrimination"]["scores"]  # which are of another method
    now, then = leaves(now), leaves(then)
    assert {name: now.get(name) for name in then} == pytest.approx(then, abs=1e-3)


def test_its_discrimination_takes_no_new_rows_and_stays_whole(command, no_workers, study):
    stored = cubes_of(study)
    (settings,) = (each for each in commands() if "stage=discrimination" in each)
    others = [each for each in settings if not each.startswith("encoder=")]
    for change in (["encoder=baseline:oklab"], ["encoder=baseline:cielab", "redo=true"]):
        outcome = command(*others, *change)
        assert outcome.code != 0
        assert "every image now has a view of its own" in " ".join(outcome.text.split())
    assert_holds(study, stored)


def test_every_setting_is_still_there_with_its_default(command, study):
    then = leaves(yaml.safe_load(Path("settings.yaml").read_text()))
    now = leaves(yaml.safe_load(command("--cfg", "job").text))
    assert {name: now[name] for name in then} == then | {".api.key_env": "auto"}
