"""Groups of runs and named controls, from the command to the report."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
import yaml
from figure_checks import drawn_numbers, drawn_text, skip_rendering
from matplotlib.figure import Figure
from report_commands import finding
from toy_encoders import layered

from encoder_probe import ProbeError, probe, report
from encoder_probe.scores.conditions import condition_pairs
from encoder_probe.scores.series import curve_rows
from encoder_probe.store.cubes import open_cube

LAYERED = "python:toy_encoders:layered"
CELLS = {"hues": [0, 90, 180, 270], "chromas": [20], "samples": 40, "input_size": 8}
TYPED = ("protocol.hues=[0,90,180,270]", "protocol.chromas=20", "protocol.samples=40", "input_size=8")


@pytest.fixture(scope="module")
def runs(made_once):
    return made_once("runs", save_runs)


def save_runs(folder):
    base = layered().state_dict()
    for place, (arm, seed, step) in enumerate(np.ndindex(2, 3, 2)):
        noise = torch.Generator().manual_seed(place)
        state = {key: each + 0.1 * torch.randn(each.shape, generator=noise) for key, each in base.items()}
        (own := folder / ("plain", "jitter")[arm] / f"seed{seed}").mkdir(parents=True, exist_ok=True)
        torch.save({"state_dict": state, "global_step": 10 * (step + 1)}, own / f"step{10 * (step + 1)}.pt")


def arms(runs, step="step20"):
    return [
        {"encoder": LAYERED, "weights": f"{runs}/{arm}/*/{step}.pt", "group": arm, "control": "pretrained"}
        for arm in ("plain", "jitter")
    ]


@pytest.fixture(scope="module")
def study(runs, made_once):
    def fill(out):
        probe(arms(runs), out=out, report=False, **CELLS)
        probe(arms(runs), stage="robustness", scenes=["flat", "disc"], out=out, **CELLS)

    return made_once("conditions", fill)


def test_runs_become_conditions_and_are_compared_with_their_start(study):
    cube = open_cube(study / "thresholds.zarr")
    board = report.leaderboard(cube).set_index("encoder")
    assert board.runs.to_dict() == {"plain": 3, "jitter": 3, LAYERED: 1, f"{LAYERED}@untrained": 1}
    assert board.miou["plain"] == pytest.approx(float(cube.miou.where(cube["group"] == "plain").mean()))
    assert set(condition_pairs(cube)) == {("plain", LAYERED), ("jitter", LAYERED), (LAYERED, f"{LAYERED}@untrained")}
    gains = report.scores(cube).set_index("model")
    assert gains.gain["jitter"] == pytest.approx(board.miou["jitter"] - board.miou[LAYERED])
    assert "seed" not in finding(cube)
    assert "are tied for the lead" in finding(cube)


def test_the_finding_of_two_arms_opens_with_what_training_changed(study):
    cube = open_cube(study / "robustness.zarr")
    means = cube.miou.mean("variant").groupby(cube["group"]).mean().to_series()
    effects = pd.read_csv(study / "report/tables/robustness_effects.csv").set_index("effect")
    assert effects.difference["plain against jitter"] == pytest.approx(means["plain"] - means["jitter"], abs=1e-6)
    assert re.match(r"Training [a-z ]+ mean IoU \(flat\)[^:]*: (plain|jitter) scores", finding(cube))


def test_the_overview_has_the_change_and_the_studys_resolution(study, browse):
    page = browse(study)
    told = page.inner_text("#overview")
    for words in (
        "and the control",
        "IoU is the overlap",
        "smallest difference",
        "1 untrained control",
    ):
        assert words in told
    assert "in disc against flat" in page.text_content("#robustness")
    for words in ("encoder_probe ", "torch ", "sha256:", "Ehab et al.", "The encoder_probe project"):
        assert words in page.text_content("#methods")


def test_one_variant_or_averaged_scores_can_be_ranked(study):
    main, varied = (open_cube(study / f"{stage}.zarr") for stage in ("thresholds", "robustness"))
    columns = ["encoder", "miou", "low", "high", "chance", "ceiling", "miou_in_gamut"]
    pd.testing.assert_frame_equal(*(report.leaderboard(each)[columns] for each in (varied.isel(variant=0), main)))
    averages = (
        varied.mean("variant"),
        varied.iou.mean("variant"),
        main.mean("chroma"),
        main[["iou", "chance", "group"]].groupby("group").mean(),
        main.iou.groupby(main["group"]).mean(),
    )
    for averaged in (varied.isel(variant=[1]), *averages):
        drawn = [line.get_xdata()[0] for line in report.plot_ranking(averaged).axes[0].lines]
        assert set(report.leaderboard(averaged).miou) <= set(drawn)
    expected = varied.miou.mean("variant").sel(encoder=LAYERED).item()
    assert report.leaderboard(averages[1]).set_index("encoder").miou[LAYERED] == pytest.approx(expected)
    with pytest.raises(ProbeError, match="Select one variant"):
        report.leaderboard(varied)


def test_averaged_scores_are_drawn_without_the_yardstick_that_needs_their_samples(study):
    main = open_cube(study / "thresholds.zarr")
    averaged = main.iou.mean("chroma")
    for plot in (report.plot_by_hue, report.plot_by_group):
        assert ["CIELAB distance" in drawn_text(plot(cube)) for cube in (main, averaged)] == [True, False]
    by_hue = report.plot_by_hue(averaged)
    assert averaged.sel(encoder=LAYERED)[0].item() in drawn_numbers(by_hue)
    assert by_hue.axes[0].get_title() == "averaged over chroma"
    assert "outside sRGB" not in drawn_text(by_hue)


def test_the_papers_table_has_intervals_controls_and_reference_scores(study, tmp_path):
    report.write_latex(open_cube(study / "robustness.zarr"), tmp_path / "table.tex", labels={LAYERED: "Start"})
    rows = dict(re.findall(r"^(\w[\w ()]*) & (.*)$", (tmp_path / "table.tex").read_text(), re.MULTILINE))
    assert set(rows) == {
        "Model",
        "plain",
        "jitter",
        "Start",
        "Start (untrained)",
        "CIELAB distance",
        "Chance",
        "Ceiling",
    }
    assert (rows["plain"].count("{[}"), rows["Chance"]) == (2, r"0.333 & 0.333 \\")


def test_a_single_panel_goes_on_the_users_axes(study):
    cube, axes = open_cube(study / "thresholds.zarr"), Figure().subplots(1, 2)[0]
    assert report.plot_by_hue(cube, ax=axes) is axes.figure
    assert [bool(panel.lines) for panel in axes.figure.axes] == [True, False]
    (line,) = [line for line in axes.lines if line.get_label() == "plain"]
    assert line.get_ydata() == pytest.approx(cube.iou.where(cube["group"] == "plain").mean("encoder").values[0])
    assert {"plain", "jitter"} <= {each.get_text() for each in axes.get_legend().get_texts()}
    with pytest.raises(ProbeError, match="several panels"):
        report.plot_by_group(cube, ax=axes)


def test_each_step_is_a_condition_and_each_group_a_curve(runs):
    cube = probe(arms(runs, "step*"), **CELLS)
    board = report.leaderboard(cube).set_index("encoder")
    assert board.runs[["plain (step 10)", "plain (step 20)"]].tolist() == [3, 3]
    lines = {each.get_label(): each.get_ydata() for each in report.plot_training_curves(cube).axes[0].lines}
    assert np.asarray(lines["jitter"]) == pytest.approx(board.miou[["jitter (step 10)", "jitter (step 20)"]].values)


@pytest.mark.parametrize("stage", [("stage=confusions", "confusions.steps=3"), ("stage=layers", *TYPED[:3])])
def test_groups_are_added_to_a_finished_study_of_any_stage(command, no_workers, runs, tmp_path, monkeypatch, stage):
    figures = skip_rendering(monkeypatch)
    settings = (*stage, f"models={tmp_path}/models.yaml", "input_size=8", f"out={tmp_path}/out")
    plain = [{key: each[key] for key in ("encoder", "weights")} for each in arms(runs)]
    cubes = []
    for entries in (plain, arms(runs)):
        Path(tmp_path / "models.yaml").write_text(yaml.safe_dump(entries))
        outcome = command(*settings, report=entries is not plain)
        assert outcome.code == 0
        cubes.append(open_cube(next((tmp_path / "out").glob("*.zarr"))))
    assert cubes[1]["group"].to_series().value_counts().to_dict() == {"plain": 3, "jitter": 3, "": 2}
    xr.testing.assert_equal(cubes[0].weights_sha256, cubes[1].weights_sha256.sel(encoder=cubes[0].encoder))
    told = outcome.text.partition("Finding:")[2].partition("Cube")[0]
    assert ("plain scores" in told, "jitter scores" in told, "seed" in told) == (True, True, False)
    (panel,) = figures[f"{cubes[1].attrs['stage']}_conditions"].axes
    assert {"plain", "jitter"} <= {tick.get_text() for tick in panel.get_yticklabels()}


@pytest.mark.parametrize("name", ["seed{0}/best.pt", "version_{0}/checkpoints/step={1}.pt", "sweep-{0}x/last.pt"])
def test_runs_that_stopped_at_other_steps_are_still_one_condition(runs, tmp_path, name):
    for seed, step in enumerate((10, 20)):
        (path := tmp_path / name.format(seed, step)).parent.mkdir(parents=True)
        shutil.copy(runs / f"plain/seed{seed}/step{step}.pt", path)
    cube = probe(LAYERED, weights=f"{tmp_path}/{'*/' * name.count('/')}*.pt", group="plain", **CELLS)
    assert report.leaderboard(cube).set_index("encoder").runs["plain"] == 2


def test_a_control_must_be_a_row():
    with pytest.raises(ProbeError, match=r"is no row here\. Did you mean teacher"):
        probe([{"encoder": LAYERED, "label": "teacher"}, {"encoder": LAYERED, "control": "taecher"}], **CELLS)


def test_a_folder_whose_number_is_one_checkpoints_step_does_not_split_the_run(runs, tmp_path):
    shutil.copytree(runs / "plain/seed0", tmp_path / "exp_a-10")
    cube = probe(LAYERED, weights=f"{tmp_path}/exp_a-10/*.pt", label="run", **CELLS)
    assert curve_rows(cube)[["series", "at"]].values.tolist() == [["run", 10], ["run", 20]]
