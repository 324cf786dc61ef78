"""A study of three checkpoints over five stages: its card, in the browser and in LaTeX."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import absent
from figure_checks import skip_rendering
from matplotlib.lines import Line2D
from PIL import Image
from report_commands import commands_of
from toy_encoders import layered, tinting

from encoder_probe import ProbeError, probe, report
from encoder_probe.report.page import build_report

pytestmark = pytest.mark.slow
LAYERED = "python:toy_encoders:layered"
CELLS = {"hues": [0, 60, 120, 180, 240, 300], "chromas": [20], "samples": 60}
STAGES = {
    "thresholds": CELLS,
    "discrimination": {"hues": [0], "directions": 2, "variations": ["place"]},
    "human": {"datasets": ["witt"]},
    "layers": CELLS,
    "confusions": {"steps": 5},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Its training makes the model blind to blue, step by step."""
    folder = tmp_path_factory.mktemp("trained")
    for step, share in ((20, 0.5), (40, 0.1), (120, 0.01)):
        state = layered().state_dict()
        state["0.weight"][:, 2] *= share
        torch.save({"state_dict": state, "global_step": step}, folder / f"step={step}.pt")
    run = {"weights": f"{folder}/*.pt", "label": "mine", "control": "pretrained", "input_size": 8}
    for stage, settings in STAGES.items():
        probe(LAYERED, stage, folder / "study", report=False, **run, **settings)
    build_report(folder / "study")
    return folder / "study"


def test_the_first_screen_says_what_training_changed(trained, browse):
    last = report.scores(trained).query("stage == 'thresholds' and model == 'mine@step=120.pt'").squeeze()
    page = browse(trained)
    page.set_viewport_size({"width": 1280, "height": 720})
    sentence = page.locator(".headlines li").first
    assert f"Training worsened mean IoU by {-last.gain:.3f}" in sentence.inner_text()
    assert f"mine@step=120.pt scores {last.value:.3f}" in sentence.inner_text()
    assert sentence.bounding_box()["y"] < 600
    assert page.locator(".headlines li").count() == page.locator("#overview .card thead .stage").count() == 5
    names = page.locator("#overview .card tbody .name").all_inner_texts()
    assert names[:3] == [f"mine@step={step}.pt" for step in (20, 40, 120)]
    for _ in range(2):
        page.click("#overview .card th:has-text('Model')")
    assert page.locator("#overview .card tbody .name").all_inner_texts()[-3:] == names[2::-1]  # as numbers


def test_a_phone_shows_a_number_without_scrolling(trained, browse):
    for view in ("overview", *STAGES, "methods"):
        page = browse(trained, view)
        page.set_viewport_size({"width": 390, "height": 800})
        assert (view, page.evaluate("document.documentElement.scrollWidth")) == (view, 390)
        if view != "methods":
            box = page.locator(f"#{view} .card td.number").first.bounding_box()
            assert box["x"] + box["width"] <= 390


def test_the_csv_is_the_table_and_a_cube_gives_its_own_part(trained):
    table = report.scores(trained)
    stored = pd.read_csv(trained / "report/tables/scores.csv").fillna({"control": ""})
    pd.testing.assert_frame_equal(stored, table, check_dtype=False)
    human = table[table.stage == "human"].reset_index(drop=True)
    pd.testing.assert_frame_equal(report.scores(trained / "human.zarr"), human, check_dtype=False)
    titles = [" ".join(axes.get_title().split()[:-1]) for axes in report.plot_card(trained).axes]  # less the arrow
    assert titles == table[table.main].drop_duplicates(["stage", "score"]).score.tolist()
    assert len(titles) == len(STAGES)
    with pytest.raises(ProbeError, match="has no cube"):
        report.scores(trained.parent)


def test_every_table_compiles(trained, whole_study, tmp_path):
    if not shutil.which("pdflatex"):
        absent("pdfLaTeX")
    report.write_latex(whole_study, tmp_path / "every_stage.tex")
    tables = [tmp_path / "every_stage.tex", *trained.glob("report/tables/*.tex")]
    assert {table.stem.partition("_")[0] for table in tables} >= {"card", *STAGES}
    body = "\n\n".join(each.read_text() for each in tables)
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1000:]
    assert "?" not in body


def test_the_reports_commands_give_the_same_scores(trained, command, no_workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for settings in commands_of(trained):
        assert command(*settings).code == 0
    again, first = (report.scores(out).sort_values(["stage", "score", "model"]) for out in ("outputs/again", trained))
    pd.testing.assert_frame_equal(again.reset_index(drop=True), first.reset_index(drop=True))


def test_a_model_has_one_look_in_every_figure_of_a_report(tmp_path, monkeypatch):
    figures = skip_rendering(monkeypatch)
    models = {"one": "python:toy_encoders:smooth", "two": LAYERED}
    probe(models, out=tmp_path, report=False, input_size=8, **CELLS)
    probe({"two": LAYERED}, "layers", tmp_path, input_size=8, **CELLS)
    lines = [line for figure in figures.values() for line in figure.findobj(Line2D) if line.get_label() in models]
    looks = [(line.get_label(), line.get_color(), line.get_marker()) for line in lines]
    assert len(looks) > 4
    assert len(set(looks)) == len({look[1:] for look in looks}) == 2


def test_the_users_pictures_lead_a_round_trip_and_are_shown(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for grey in (100, 150, 200, 250):
        Image.new("RGB", (20, 20), (grey,) * 3).save(photos / f"{grey}.png")
    cube = probe(tinting(), "roundtrip", tmp_path / "out", pictures=photos, steps=2, trips=1, input_size=16)
    first = report.scores(cube).iloc[0]
    assert (first.score, first.value) == ("ΔE00 drift of your pictures in 1 trip", cube.picture_delta_e.mean())
    assert cube.picture_example[0, :, 0, 0, 0].values.tolist() == [[100] * 3, [97, 95, 92]]
    page = (tmp_path / "out/report/index.html").read_text()
    assert "Round trips</a>. In ΔE00 drift of your pictures" in page
    assert np.less(*(page.index(f"figures/roundtrip_{name}.pdf") for name in ("pictures", "swatches")))
