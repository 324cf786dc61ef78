"""+sweep=card: one load, a few thousand passes, and the shipped scores beside it."""

import json
import subprocess
import sys
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from tiny_clips import save_tiny_clip, save_tiny_open_clip

from encoder_probe import probe, report
from encoder_probe.experiments import battery
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.encoders.base import Encoder
from encoder_probe.models.encoders.shared_model import SharedModel
from encoder_probe.models.options import EncoderOptions
from encoder_probe.scores import shipped
from encoder_probe.store.cubes import open_cube
from jobs import ship_scores

pytestmark = pytest.mark.usefixtures("no_workers")
GOOD = ("encoder=python:pipelines:good", "input_size=32", "device=cpu")
FOR_ALL = {"thresholds", "human", "discrimination", "compare"}


def stages_of(out):
    return {path.stem for path in out.glob("*.zarr")}


def save_tiny_vae(folder):
    torch.manual_seed(0)
    diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4, layers_per_block=1).save_pretrained(folder)


@pytest.fixture
def counts(monkeypatch):
    counted = {"loads": 0, "passes": 0}
    load, call = loading._load_model, Encoder.__call__

    def counting_load(*given):
        counted["loads"] += 1
        return load(*given)

    def counting_call(encoder, images):
        counted["passes"] += len(images)
        return call(encoder, images)

    monkeypatch.setattr(loading, "_load_model", counting_load)
    monkeypatch.setattr(Encoder, "__call__", counting_call)
    return counted


def test_a_card_loads_once_ends_in_a_table_and_resumes(command, counts, tmp_path):
    outcome = command("+sweep=card", *GOOD, "label=my | <model>", f"out={tmp_path}")
    assert outcome.code == 0, outcome.text
    assert (counts["loads"], stages_of(tmp_path)) == (1, FOR_ALL)
    assert 3000 < counts["passes"] < 3500
    assert "timm:resnet18.a1_in1k (shipped)" in outcome.out.rpartition("Cube:")[2]
    table = report.scores(tmp_path)
    lines = (tmp_path / "card.md").read_text().splitlines()
    own = next(line for line in lines if line.startswith(r"| my \| \<model\> |"))
    for row in table[table.main & ~table.shipped].itertuples():
        assert any(f"{row.value:.{digits}f}" in own for digits in (1, 2, 3))
    counts["passes"] = 0
    assert command("+sweep=card", *GOOD, "label=my | <model>", f"out={tmp_path}").code == 0
    assert counts["passes"] < 100  # to see that it is the same model


@pytest.mark.parametrize(
    ("backend", "save", "stage"), [("hf", save_tiny_clip, "words"), ("diffusers", save_tiny_vae, "roundtrip")]
)
def test_a_text_tower_or_a_decoder_adds_its_stage(backend, save, stage, command, counts, tmp_path):
    save(folder := tmp_path / "model")
    size = ["input_size=8"] * (backend == "diffusers")
    outcome = command("+sweep=card", f"encoder={backend}:{folder}", *size, f"out={tmp_path / 'out'}")
    assert outcome.code == 0, outcome.text
    assert (counts["loads"], stages_of(tmp_path / "out")) == (1, FOR_ALL | {stage})
    assert counts["passes"] <= 5000
    assert report.scores(tmp_path / "out").groupby("stage").shipped.any().all()


@pytest.mark.parametrize(
    ("backend", "save", "part"),
    [("hf", save_tiny_clip, 0), ("open_clip", save_tiny_open_clip, 0), ("diffusers", save_tiny_vae, 1)],
)
@pytest.mark.parametrize("weights", ["", "untrained"])
def test_the_image_part_of_a_kept_model_is_the_plain_encoder(backend, save, part, weights, tmp_path):
    save(tmp_path)
    settings = battery.PARTS[part].stage.settings.parse({"encoder": f"{backend}:{tmp_path}", "weights": weights})
    spec = settings.named()[0]
    shared_model = SharedModel()
    with shared_model.opened(spec, settings, ()) as whole:
        assert whole("").image_part
    with shared_model.opened(spec, EncoderOptions(), ()) as narrowed:
        encoder = narrowed("")
    plain = loading.load(spec, EncoderOptions())
    assert (encoder.digest(), encoder.facts, encoder.revision) == (plain.digest(), plain.facts, plain.revision)
    assert (encoder.euclidean, encoder.text) == (plain.euclidean, None)
    images = torch.rand(2, 3, *plain.size)
    with torch.no_grad():
        assert encoder.to(images.device)(images).equal(plain.to(images.device)(images))


def test_a_worker_keeps_the_model_for_all_the_stages(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_LOADS", str(log := tmp_path / "loads"))
    start = [sys.executable, "-m", "encoder_probe", "+sweep=card", *GOOD, f"out={tmp_path / 'out'}"]
    ended = subprocess.run(start, capture_output=True, text=True)
    assert (ended.returncode, log.read_text()) == (0, "loaded\n"), ended.stderr
    assert "timm:resnet18.a1_in1k (shipped)" in (tmp_path / "out/report/index.html").read_text()


def test_a_plan_has_one_task_for_each_model_and_the_gate_reads_the_card(command, tmp_path):
    settings = ("+sweep=card", "encoder=python:pipelines:good,python:pipelines:washed_out", "input_size=32")
    settings += ("control=python:pipelines:good", "gate=true", f"out={tmp_path}")
    plan = command(*settings, "--plan").out.splitlines()[1:]
    assert plan == ["0 python:pipelines:good", "1 python:pipelines:washed_out"]
    assert [command(*settings, f"array_task={number}").code for number in (1, 0)] == [0, 0]
    outcome = command(*settings, "stage=collect")
    assert (outcome.code, "has a fault (saturation)" in outcome.text, stages_of(tmp_path)) == (3, True, FOR_ALL)
    assert "has a fault (saturation)" in (tmp_path / "card.md").read_text()


@pytest.mark.parametrize("setting", ["protocol.seed=1", "discrimination.views=6", "solver=adaptive", "precision=bf16"])
def test_the_battery_cannot_be_changed(setting, command, tmp_path):
    outcome = command("+sweep=card", *GOOD, setting, f"out={tmp_path}")
    assert (outcome.code, "fixed battery" in outcome.text, list(tmp_path.iterdir())) == (2, True, [])


def test_a_users_own_card_file_is_kept(command, tmp_path):
    (tmp_path / "card.md").write_text("mine")
    outcome = command("+sweep=card", "encoder=baseline:srgb", f"out={tmp_path}")
    assert (outcome.code, "card.md was not written by encoder_probe" in outcome.text) == (2, True)
    assert (tmp_path / "card.md").read_text() == "mine"


def assert_equal_to_shipped(out, model, stages):
    table = report.scores(out).query("model == @model").set_index(["stage", "score"])
    own, theirs = (table[table.shipped == flag][["value", "low", "high"]] for flag in (False, True))
    assert set(own.index.get_level_values("stage")) == stages
    np.testing.assert_allclose(own, theirs.loc[own.index], rtol=0.01, atol=0.002)


def test_a_baselines_card_equals_its_shipped_row(command, tmp_path):
    assert command("+sweep=card", "encoder=baseline:oklab,baseline:jpeg", f"out={tmp_path}").code == 0
    assert_equal_to_shipped(tmp_path, "baseline:oklab", FOR_ALL | {"words"})
    assert_equal_to_shipped(tmp_path, "baseline:jpeg", {"roundtrip"})


@pytest.mark.hub
def test_resnet_18s_card_equals_its_shipped_row(command, tmp_path):
    assert command("+sweep=card", "encoder=timm:resnet18.a1_in1k", f"out={tmp_path}").code == 0
    assert_equal_to_shipped(tmp_path, "timm:resnet18.a1_in1k", FOR_ALL)
    table = report.scores(tmp_path).query("main and model == 'timm:resnet18.a1_in1k'")
    assert (table.groupby("score").leads.nunique() == 1).all()


def test_shipped_rows_never_stand_beside_other_stimuli():
    settings = battery.PARTS[2].settings
    cube = probe("baseline:oklab", **settings)
    assert report.scores(cube).shipped.any()
    others = [
        probe("baseline:oklab", **settings | {"protocol": settings["protocol"] | change})
        for change in ({"seed": 1}, {"scene": "flat"}, {"size": 0.4})
    ]
    others += [cube.isel(hue=slice(6)), cube.isel(hue=slice(None, None, -1)), cube.assign_attrs(stimuli_sha256="new")]
    assert not any(report.scores(each).shipped.any() for each in [*others, probe("baseline:oklab", "compare")])


def test_the_shipped_file_is_of_this_battery_and_has_every_model():
    with np.load(str(shipped.FILE)) as saved:
        notes = json.loads(str(saved["notes"]))
    assert notes["version"] == battery.VERSION
    for stage in FOR_ALL:
        assert set(notes["stages"][stage]["kinds"]) == {*ship_scores.MODELS, *registry.BASELINE_LABELS}
    assert Path(str(shipped.FILE)).stat().st_size < 1_000_000


def test_the_job_ships_any_models(command, tmp_path, monkeypatch):
    monkeypatch.setattr(ship_scores, "run", lambda given: command(*given).code)
    models = ("encoder=python:pipelines:good,python:pipelines:washed_out", "input_size=32")
    monkeypatch.setattr(shipped, "FILE", tmp_path / "shipped.npz")
    monkeypatch.setattr(shipped, "_stages", lambda: {})
    assert ship_scores.main([*models, "--out", str(tmp_path / "out")]) == 0
    plain = report.scores(tmp_path / "out").set_index(["stage", "score", "model"])
    monkeypatch.undo()
    monkeypatch.setattr(shipped, "FILE", tmp_path / "shipped.npz")
    monkeypatch.setattr(shipped, "_stages", shipped._stages.__wrapped__)
    for stage in FOR_ALL:
        cube = open_cube(tmp_path / f"out/{stage}.zarr").sel(encoder=["python:pipelines:good"])
        table = report.scores(cube).query("shipped").set_index(["stage", "score", "model"])
        assert len(table) >= 2
        ends = ["value", "low", "high"]
        np.testing.assert_allclose(table[ends], plain.loc[table.index, ends], atol=1e-4)
