"""What release 0.2.0 stored and promised. Never regenerate the archive.

That release made its `study` by the lines of its commands.txt, and was then interrupted halfway through a
third encoder. third.npy has the distances that it gave for that encoder when left alone.
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from figure_checks import skip_rendering
from stored_releases import HERE, NEW_DEFAULTS, commands, is_interval, leaves, only_those_of, unpack, without_intervals
from vlm_fixtures import as_graded_now

from encoder_probe.store.cubes import open_cube

THIRD = "python:own_encoders:third"


@pytest.fixture
def study(tmp_path, monkeypatch):
    return unpack("0.2.0", tmp_path, monkeypatch)


@pytest.mark.slow
def test_a_study_with_every_stage_opens_resumes_and_reports(command, study, monkeypatch, browse):
    skip_rendering(monkeypatch)  # the study of 0.6.0 has these stages too, and its figures are rendered
    stored = {path: without_intervals(open_cube(path)) for path in study.glob("*.zarr")}
    assert len(stored) == 7
    assert f"{THIRD}: interrupted; 53% saved" in command("stage=status", "out=study").text
    assert command("stage=report", "out=study", report=True).code == 0
    assert "Partial run: 1 not finished" in (study / "report" / "index.html").read_text()
    for settings in commands():
        left = command("--plan", *settings).out.splitlines()[1:]
        assert all("python:" in line for line in left)  # which must be loaded, to see that they have not changed
        for line in left:
            assert "already measured" in command(*settings, f"array_task={line.split()[0]}").text

    outcome = command(*commands()[0], f"encoder={THIRD}", "array_task=0")
    assert (outcome.code, "starting again" in outcome.text) == (0, True)
    colorbench = commands()[4]
    outcome = command(*colorbench, "limit=3", "array_task=1")
    assert (outcome.code, "cannot be mixed with new" in outcome.text) == (1, True)
    assert command(*colorbench).code == 0

    assert command("stage=collect", "out=study", report=True).code == 0
    for path, before in stored.items():
        rows = {name: before[name].values for name in ("encoder", "question", "dataset") if name in before.dims}
        rows |= {"pair": np.arange(before.pair.size)} if "pair" in before.dims else {}
        expected = as_graded_now(before)
        xr.testing.assert_allclose(only_those_of(expected, open_cube(path).sel(rows)), expected, atol=1e-6)
    np.testing.assert_allclose(open_cube(study / "thresholds.zarr").distance[-1], np.load("third.npy"), rtol=1e-5)
    answers = open_cube(study / "colorbench.zarr")
    assert answers.correct.notnull().sum("question").values.tolist() == [2, 0]
    assert answers.truncated.sum("question").values.tolist() == [0, 2]  # the tiny VLM runs into its 4 tokens
    page = browse(study)
    assert page.locator("body > section").count() == 7 + 2
    assert page.locator("#leaderboard tbody tr").count() == 4
    assert "Partial run" not in page.text_content("body")
    assert "Not measured on luo_rigg" in page.text_content("#human")
    assert open_cube(study / "human.zarr").stress.sel(dataset="luo_rigg").isnull().all()


def test_a_program_with_every_public_name_gets_what_it_got(study, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["program", "study"])
    runpy.run_path(str(HERE / "program_0_2_0.py"))
    now, then = (json.loads(text) for text in (capsys.readouterr().out, Path("printed.json").read_text()))
    assert set(now.pop("names")) >= set(then.pop("names"))
    now, then = leaves(now), leaves(then)
    assert now.keys() >= then.keys()
    then = {name: value for name, value in then.items() if not is_interval(name)}
    assert {name: now[name] for name in then} == pytest.approx(then, abs=1e-6)


def test_every_setting_is_still_there_with_its_default(command, study):
    then = leaves(yaml.safe_load(Path("settings.yaml").read_text()))
    assert len(then) > 60
    now = leaves(yaml.safe_load(command("--cfg", "job").text))
    assert {name: now[name] for name in then} == {name: NEW_DEFAULTS.get(name, then[name]) for name in then}


@pytest.mark.slow
def test_a_study_with_every_stage_is_merged_and_renamed_whole(command, study):
    assert command("stage=merge", "sources=study", "out=copy", "report=false").code == 0
    base = open_cube(study / "finetune.zarr").model.values[0]
    assert command("stage=rename", f"vlm={base}", "label=tuned", "out=copy", "report=false").code == 0
    for path in study.glob("*.zarr"):
        before, after = as_graded_now(without_intervals(open_cube(path))), open_cube(Path("copy", path.name))
        if "model" in before.dims:
            before["model"] = [label.replace(base, "tuned") for label in before.model.values]
        rows = {
            name: before[name].values for name in ("encoder", "model", "question", "dataset") if name in before.dims
        }
        rows |= {"pair": np.arange(before.pair.size)} if "pair" in before.dims else {}
        for name, variable in before.data_vars.items():
            xr.testing.assert_allclose(after.sel(rows)[name].variable, variable.variable, atol=1e-6)
    assert Path("copy", open_cube(Path("copy/finetune.zarr")).adapter.values[-1]).is_dir()
    assert command("stage=rename", "encoder=baseline:srgb", "label=plain", "out=copy", "report=false").code == 0
    assert open_cube(Path("copy/thresholds.zarr")).encoder_name.sel(encoder="plain") == "baseline:srgb"
