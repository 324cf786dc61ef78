"""Patterns of checkpoints, labels and `models=FILE.yaml`, from the command line."""

import re
import shlex
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from report_commands import commands_of, stored_commands
from toy_encoders import SMALL, Toy

from encoder_probe import probe
from encoder_probe.experiments.thresholds import STAGE
from encoder_probe.scores.table import curve_points
from encoder_probe.stages.judging import verdicts_of
from encoder_probe.store.cubes import open_cube

ROOT = Path(__file__).parents[2]
LAYERED, TOY = "python:toy_encoders:layered", "python:toy_encoders:smooth"


@pytest.fixture
def run(command, no_workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *settings: command(*SMALL, "out=out", *settings)


def save(path, seed=0, **counters):
    from toy_encoders import layered

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    state = {key: value * (1 + seed / 10) for key, value in layered().state_dict().items()}
    torch.save({"state_dict": state, **counters}, path)


def cube():
    return open_cube(Path("out/thresholds.zarr"))


def curves(cube):
    return curve_points(verdicts_of(STAGE, cube)[:1])


def test_a_pattern_gives_a_row_each_in_step_order_and_a_second_run_adds_the_new(run):
    for name, step in (("epoch=0-step=90", 90), ("epoch=1-step=100", 100), ("best", 95)):
        save(f"run/{name}.ckpt", step, global_step=step)
    Path("run/hparams.yaml").touch()
    outcome = run(f"encoder={LAYERED}", "weights=run/*")
    assert (outcome.code, outcome.text.count("no model's weights: run/hparams.yaml")) == (0, 1)
    names = ["untrained", "run/epoch=0-step=90.ckpt", "run/best.ckpt", "run/epoch=1-step=100.ckpt"]
    assert cube().encoder.values.tolist() == [f"{LAYERED}@{name}" for name in names]
    save("run/epoch=2-step=1000.ckpt", 3)
    assert "4 of 5 already done" in run(f"encoder={LAYERED}", "weights=run/*").text
    np.testing.assert_equal(curves(cube())["at"].values, [np.nan, 90, 95, 100, 1000])
    np.testing.assert_allclose(curves(cube()).value.values, cube().miou.values)
    assert run(f"encoder={LAYERED}", "weights=run/epoch=0-step=90.ckpt").code == 0  # with an = that Hydra would refuse


def test_a_last_checkpoint_follows_the_training_and_no_other_change_passes(run):
    for seed, step, weights, code in (
        (0, 10, "*.ckpt", 0),
        (1, 20, "*.ckpt", 0),
        (2, 20, "*.ckpt", 1),
        (2, 30, "last.ckpt", 1),
    ):
        save("last.ckpt", seed, global_step=step)
        assert run(f"encoder={LAYERED}", f"weights={weights}").code == code
    assert curves(cube())["at"].values[1:].tolist() == [10, 20]


@pytest.mark.parametrize("other", [("stage=confusions", "confusions.steps=3"), ("stage=robustness", *SMALL)])
def test_a_last_checkpoint_means_one_step_in_every_stage_and_its_earlier_point_stays(run, command, other):
    last, model = f"{LAYERED}@last.ckpt", (f"encoder={LAYERED}", "weights=*.ckpt")
    elsewhere = (*other, *model, "input_size=4", "out=out")
    path = Path("out", f"{other[0].removeprefix('stage=')}.zarr")
    save("last.ckpt", 1, global_step=10)
    assert run(*model).code == command(*elsewhere).code == 0
    score = "iou" if "robustness" in path.name else "length"
    distance, earlier = cube().distance.sel(encoder=last).values, open_cube(path)[score].sel(encoder=last).values
    save("last.ckpt", 2, global_step=20)
    assert run(*model).code == 0
    np.testing.assert_equal(cube().distance.sel(encoder=f"{last} (step 10)").values, distance)
    np.testing.assert_equal(open_cube(path)[score].sel(encoder=f"{last} (step 10)").values, earlier)
    assert (cube().step.sel(encoder=last), last in open_cube(path).encoder) == (20, False)
    assert command(*elsewhere).code == 0
    assert {last, f"{last} (step 10)"} <= set(open_cube(path).encoder.values)


@pytest.mark.parametrize(
    ("name", "left"),
    [
        (("weights=runs/*.pt",), ["untrained", "runs/old/2.pt"]),
        (("weights=runs/**/*.pt",), ["untrained"]),
        ((f"encoder={LAYERED}@runs/*",), ["untrained", "runs/old/2.pt"]),
    ],
)
def test_removing_by_a_pattern_takes_what_that_pattern_measured(run, command, name, left):
    save("runs/1.pt", 1), save("runs/old/2.pt", 2)
    assert run(f"encoder={LAYERED}", "weights=runs/*.pt,runs/old/*.pt").code == 0
    shutil.rmtree("runs")
    encoder = () if name[0].startswith("encoder") else (f"encoder={LAYERED}",)
    assert command("stage=remove", *encoder, *name, "out=out", "report=false").code == 0
    assert cube().encoder.values.tolist() == [f"{LAYERED}@{each}" for each in left]


@pytest.mark.slow
@pytest.mark.parametrize("label", [(), ("label=mine",)])
def test_the_reports_commands_give_the_same_curves(run, command, label):
    for name, step in product("ab", (5, 10)):
        save(f"runs/{name}/step{step}.pt", step)
    assert run(f"encoder={LAYERED}", "weights=runs/*/*.pt", *label).code == 0
    assert command("stage=report", "out=out", report=True).code == 0
    before, commands = curves(cube()), commands_of(Path("out"))
    shutil.rmtree("out")
    for settings in commands:
        assert command(*(each for each in settings if not each.startswith("out=")), "out=out").code == 0
    assert len(before) == 6
    pd.testing.assert_frame_equal(curves(cube()), before)


@pytest.mark.parametrize(
    ("files", "weights"),
    [
        ("runs/{}/{}.pt", "runs/*/*.pt"),
        ("runs/seed{}-step{}.pt", "runs/*.pt"),
        ("runs/{}-{}.pt", "runs/*.pt"),
        ("runs/{}/{}.pt", "runs/a/*.pt,runs/b/*.pt"),
    ],
)
def test_two_runs_are_two_curves_with_one_control(run, files, weights):
    for name in "12" if "seed" in files else "ab":
        for step in (5, 10):
            save(files.format(name, step), step)
    assert run(f"encoder={LAYERED}", f"weights={weights}").code == 0
    assert (cube().encoder.size, curves(cube()).groupby("series").size().tolist()) == (5, [3, 3])


def test_two_seeds_at_one_step_are_no_curve(run):
    save("runs/seed1-step100.pt", 1), save("runs/seed2-step100.pt", 2)
    assert run(f"encoder={LAYERED}", "weights=runs/*.pt", "label=mine").code == 0
    assert cube().series.values.tolist() == ["", "mine (seed1)", "mine (seed2)"]


def test_a_module_without_an_untrained_form_has_a_curve_without_a_control(run):
    for epoch in (1, 2):
        torch.save({"model": Toy(epoch).state_dict(), "epoch": epoch}, f"checkpoint-{epoch}.pth.tar")
    outcome = run(f"encoder={TOY}", "weights=*.pth.tar", "label=1.10")
    assert (outcome.code, "left out" in outcome.text) == (0, True)
    assert cube().encoder.values.tolist() == ["1.10@checkpoint-1.pth.tar", "1.10@checkpoint-2.pth.tar"]
    assert curves(cube())[["series", "unit"]].values.tolist() == [["1.10", "epoch"]] * 2
    assert "untrained" not in run("stage=status").text


def test_an_array_tasks_number_holds_while_training_goes_on(run):
    settings = (f"encoder={LAYERED}", "weights=runs/*/*.pt")
    save("runs/a/1.pt"), save("runs/b/1.pt")
    assert run("--plan", *settings).out.splitlines()[-1] == f"2 {LAYERED}@runs/b/1.pt"
    save("runs/a/2.pt")
    assert "runs/b/1.pt: done" in run(*settings, "array_task=2").text
    Path("runs/a/1.pt").unlink()
    assert "is gone" in run(*settings, "array_task=1").text


LIST = f"""# two sizes and two readouts
- encoder: python:toy_encoders:feature_map
  readout: mean
  label: no
- {{Encoder: python:toy_encoders:feature_map, readout: flatten, input_size: 6, label: 1.10}}
- encoder: {LAYERED}
  weights: a.pt
- baseline:cielab
"""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_mixes_sizes_and_readouts_and_its_commands_reproduce_it(run, encoding):
    save("a.pt", 4)
    Path("models.yaml").write_text(LIST, encoding, newline="\r\n")
    assert len(run("--plan", "models=models.yaml").out.splitlines()) == 1 + 4
    assert [run("models=models.yaml", f"array_task={task}").code for task in range(4)] == [0] * 4
    run("stage=collect", "models=models.yaml")
    found = cube().sel(encoder=["no", "1.10", f"{LAYERED}@a.pt", "baseline:cielab"])
    assert (found.input_size.values.tolist(), found.readout.values[:2].tolist()) == ([4, 6, 4, 1], ["mean", "flatten"])
    for each in stored_commands("out", "thresholds"):
        again = probe(each.pop("encoder"), **each)
        np.testing.assert_array_equal(again.distance, found.distance.sel(encoder=again.encoder))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- {encoder: baseline:srgb, lable: a}", "model 1: Unknown key 'lable'. Did you mean label"),
        (f"- encoder: {TOY}\n  encoder: {LAYERED}", "encoder twice"),
        (f"- {{encoder: {TOY}, label: a}}\n- {{encoder: {LAYERED}, label: a}}", "Two models would have the label"),
        (f"- {TOY}\n- {{encoder: {TOY}, readout: max}}", "model 2: readout=max"),
        (f"- encoder: {TOY}\n  weights: *.pt", "needs quotes"),
        (f"- {{encoder: {TOY}, weights: 'run/*.pt'}}", "matches no checkpoint"),
        ("- label: a", "no encoder"),
        ("", "must be a list"),
    ],
)
def test_a_bad_list_is_refused_before_anything_is_written(run, text, message):
    Path("models.yaml").write_text(text)
    outcome = run("models=models.yaml")
    assert (outcome.code, message in outcome.text, Path("out").exists()) == (2, True, False)


def test_a_label_belongs_to_one_model(run):
    assert run(f"encoder={TOY},baseline:srgb", "label=my model (v2)").code == 0
    assert cube().encoder.values.tolist() == ["baseline:srgb", "my model (v2)"]
    for other in (f"encoder={LAYERED}", "encoder=baseline:cielab", f"encoder={TOY},{LAYERED}"):
        assert run(other, "label=my model (v2)").code == 2
    assert "2 done" in run("stage=status").text


@pytest.mark.slow
@pytest.mark.hub
def test_the_manuals_walk_through(command, no_workers, tmp_path, monkeypatch):
    page = (ROOT / "docs/guides/own-models.md").read_text().replace("step=60", "step=1")
    train, models, measure, figure = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:4]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    subprocess.run([sys.executable, *shlex.split(train)[1:], "--steps=1", "--every=1", "--seeds=2"], check=True)
    Path("models.yaml").write_text(models)
    outcome = command(*shlex.split(measure)[3:], "protocol.hues=[0,120,240]", "protocol.samples=4")
    assert (outcome.code, "Finding: Training " in outcome.text) == (0, True)
    exec(figure, {})
    assert Path("jitter.pdf").exists()
    assert "ResNet-18 (untrained)" in Path("jitter.tex").read_text()
