import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from figure_checks import drawn_numbers, drawn_text, skip_rendering
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from report_commands import stored_commands

from encoder_probe import probe, report
from encoder_probe.experiments import STAGES
from encoder_probe.report.exports import export_table
from encoder_probe.report.latex import to_latex
from encoder_probe.report.page import build_report
from encoder_probe.report.sources import to_cite
from encoder_probe.sections.section import Format, Table
from encoder_probe.sections.vlm import reply_commands
from encoder_probe.stimuli.protocol import Protocol
from encoder_probe.wording import command_line

FIGURES = [
    report.plot_fields,
    report.plot_ranking,
    report.plot_by_hue,
    report.plot_heatmap,
    report.plot_by_group,
]


@pytest.fixture(scope="module")
def built(study, tmp_path_factory):
    """A copy of the study, with its report. Other tests share the study itself."""
    out = tmp_path_factory.mktemp("built") / "study"
    shutil.copytree(study, out)
    build_report(out)
    return out


@pytest.mark.slow
def test_sixty_encoders_make_a_small_page_with_its_exports(built, cube):
    folder = built / "report"
    assert (folder / "index.html").stat().st_size < 25e6
    for suffix, magic in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        assert [path.read_bytes()[:4] for path in folder.glob(f"figures/*.{suffix}")] == [magic] * 9
    exported = pd.read_csv(folder / "tables" / "thresholds_leaderboard.csv", index_col="encoder").miou
    np.testing.assert_allclose(exported[cube.encoder.values], cube.miou)


@pytest.mark.slow
def test_the_leaderboard_sorts_and_filters_and_names_stay_text(built, cube, browse):
    page = browse(built, "thresholds")
    names = page.locator("#leaderboard td.name:visible")
    assert names.all_text_contents() == cube.sortby("miou", ascending=False).encoder.values.tolist()
    assert page.locator("img:not([src^='data:'])").count() == 0
    assert page.locator("#leaderboard td:has-text('≈')").count() == 30
    page.click("#leaderboard th:has-text('parameters')")
    assert names.all_text_contents() == cube.sortby("parameters").encoder.values.tolist()
    for _ in range(2):  # descending; those without a published score stay last
        page.click("#leaderboard th:has-text('published mIoU')")
    assert page.locator("#leaderboard tbody td:last-child").all_text_contents()[::59] == ["0.224", "–"]
    page.fill("input[data-filters=leaderboard]", "VGG cnn")
    assert sorted(names.all_text_contents()) == ["timm:vgg11.tv_in1k", "timm:vgg16.tv_in1k"]


@pytest.mark.slow
def test_the_explorer_shows_the_chosen_cell_of_two_encoders(built, cube, browse):
    page = browse(built, "thresholds")
    before = page.locator("#left-field").screenshot()
    page.select_option("#chroma", "80")
    page.select_option("#hue", "200")
    pair = report.paired_comparisons(cube).query("differs").iloc[0]
    for side, label in (("left", pair.second), ("right", pair["first"])):
        page.select_option(f"#{side}-encoder", label)
        cell = cube.sel(encoder=label, chroma=80, hue=200)
        assert f"IoU {cell.iou.item():.3f}; {cell.measured.sum().item()} measured" in page.inner_text(f"#{side}-facts")
    assert page.locator("#left-field").screenshot() != before
    assert f"{pair['first']} scores higher" in page.inner_text("#verdict")


@pytest.mark.parametrize("plot", FIGURES)
@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_figures_draw_from_the_smallest_cube(plot):
    cube = probe("baseline:constant", hues=[200], chromas=[80], samples=2)
    figure = plot(cube)
    figure.draw_without_rendering()
    assert "baseline:constant" in drawn_text(figure)
    if plot is report.plot_fields:
        assert figure.axes[0].images
    else:
        assert np.isin([cube.iou.item(), cube.chance.item(), cube.ceiling.item()], drawn_numbers(figure)).all()


def test_the_ranking_plots_the_cubes_numbers_beside_the_right_names(cube):
    few = cube.isel(encoder=[2, 4, 6])
    (axes,) = report.plot_ranking(few).axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    drawn = {names[int(y)]: x for line in axes.lines if line.get_marker() != "None" for x, y in line.get_xydata()}
    assert [drawn[label] for label in few.encoder.values] == pytest.approx(few.miou.values)
    assert "baseline:cielab" in drawn


def settings_of(command, line):
    return yaml.safe_load(command("--cfg", "job", *shlex.split(line)[3:]).text)


def test_the_commands_give_back_the_settings_and_every_name(cube, command, tmp_path):
    protocol = Protocol(sampling="uniform", hues=(12.5,), bits=8, seed=3)
    cube.attrs["protocol"] = protocol.to_json()
    solvers = {}
    for each in stored_commands(tmp_path, "thresholds", cube):
        settings = settings_of(command, command_line(each))
        assert Protocol.parse(settings["protocol"]) == protocol
        solvers |= dict.fromkeys(settings["encoder"], settings["solver"])
    assert solvers == dict(zip(cube.encoder.values, cube.solver.values, strict=True))


@given(st.text("a \\\"'[],=", min_size=1))
def test_text_is_quoted_as_hydra_reads_it(text):
    (override,) = shlex.split(command_line({"out": text}))[3:]
    assert OverridesParser.create().parse_override(override).value() == text


def test_latex_is_escaped_and_rounded_with_intervals_and_the_best_in_bold():
    frame = pd.DataFrame(
        {"encoder": [r"\input{x} 5% a_b", "ρ山"], "miou": [0.51234, 0.7], "low": [0.4, np.nan], "high": 0.6}
    ).assign(leads=[False, True])
    assert to_latex(Table(frame, {"miou": Format("Mean IoU")}, bold={"miou": "leads"}))[0].splitlines()[2:6] == [
        r"Encoder & \shortstack[r]{Mean IoU \\ {[}95\% interval{]}} \\",
        r"\midrule",
        r"\textbackslash{}input\{x\} 5\% a\_b & 0.512 {[}0.400, 0.600{]} \\",
        r"$\rho$? & \textbf{0.700} \\",
    ]


def test_latex_is_never_empty_or_taller_than_a_page():
    frame = pd.DataFrame({"encoder": range(100), "miou": np.linspace(0.5, 0.6, 100), "low": 0.4, "high": 0.7})
    pages = to_latex(Table(frame))
    assert [page.count("{[}0.400") for page in pages] == [34, 33, 33]
    assert to_latex(Table(frame[:0])) == []


def test_every_stage_has_sources_that_the_citation_file_lists():
    listed = (Path(__file__).parents[2] / "CITATION.cff").read_text()
    for stage in STAGES:
        titles = [re.search("“(.*)”", each)[1] for each in to_cite(stage)]
        assert titles and [title for title in titles if f'title: "{title}"' not in listed] == []


@pytest.mark.slow
def test_the_page_opens_on_one_screen_and_its_views_work_by_keyboard(built, cube, browse):
    page = browse(built)
    page.set_viewport_size({"width": 1280, "height": 680})
    headline = page.locator(".headlines li").bounding_box()
    assert headline["y"] + headline["height"] <= 680
    overview, best = page.inner_text("#overview"), report.leaderboard(cube).iloc[0]
    for words in (
        "60 encoders",
        best.encoder,
        f"{best.miou:.3f}",
        "One scene only",
        "No untrained",
        "outside sRGB",
    ):
        assert words in overview
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_selector("#thresholds", state="visible")
    assert page.locator("body > section:visible").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert not [each for each in page.locator("thead th").all_text_contents() if "_" in each]
    page.go_back()
    page.wait_for_selector("#overview", state="visible")


def test_only_the_view_whose_cube_changed_is_drawn_again(tmp_path, command, monkeypatch):
    figures = skip_rendering(monkeypatch)

    def newly_drawn():
        names = set(figures)
        figures.clear()
        return names

    of_confusions = {"confusions_worst_pairs", "confusions_scenes"}
    of_layers = {"layers_by_depth", "layers_scenes"}
    settings = {"out": tmp_path, "steps": 3}
    probe("baseline:srgb", stage="layers", report=False, out=tmp_path, hues=[0], chromas=[20], samples=20)
    probe("baseline:srgb", stage="confusions", **settings)
    assert newly_drawn() == of_confusions | of_layers
    assert command("stage=collect", f"out={tmp_path}", report=True).code == 0
    assert newly_drawn() == set()
    probe("baseline:oklab", stage="confusions", **settings)
    assert newly_drawn() == of_confusions
    (tmp_path / "report" / "figures" / "layers_by_depth.pdf").unlink()
    assert "baseline:srgb,baseline:oklab" in build_report(tmp_path).read_text()
    assert newly_drawn() == of_layers
    assert {path.stem for path in tmp_path.glob("report/figures/*.pdf")} == of_confusions | of_layers


def test_the_commands_cover_the_replies_of_every_earlier_command(command, out):
    for family in ("hue", "rgb"):
        command(
            "stage=colorbench",
            "vlm=baseline:always_a",
            f"colorbench.families={family}",
            "limit=2",
            "array_task=0",
            f"out={out}",
        )
    commands = reply_commands(STAGES["colorbench"].store(out), {})
    assert [each["colorbench.families"] for each in commands] == [["hue"], ["rgb"]]


def test_figures_of_a_large_study_show_evenly_spaced_cells_and_say_so(monkeypatch):
    monkeypatch.setattr("encoder_probe.experiments.thresholds.field_figure.MOST_CELLS", 10)
    cube = probe("baseline:oklab", hues=[0, 90, 180, 270], chromas=range(1, 24), samples=20)
    assert [axes.get_title() for axes in report.plot_by_hue(cube).axes] == [f"chroma {c}" for c in range(1, 24, 2)]
    assert report.plot_fields(cube).axes[0].get_title().endswith("9 of 92 cells")


def test_latex_keeps_accents_and_greek():
    (page,) = to_latex(Table(pd.DataFrame({"name": ["grün", "café", "Straße", "żółty", "α", "红"]})))
    for written in (r"gr\"{u}n", r"caf\'{e}", r"Stra{\ss}e", r"\.{z}\'{o}{\l}ty", r"$\alpha$", "?"):
        assert written in page


def test_the_page_shows_the_start_of_a_long_table_and_the_csv_has_all(tmp_path):
    shown = export_table(tmp_path, "pairs", pd.DataFrame({"pair": range(2500)}))
    assert (shown["rows"], len(shown["columns"][0].texts)) == (2000, 2000)
    assert len(pd.read_csv(tmp_path / "tables/pairs.csv")) == 2500
