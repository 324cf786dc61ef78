"""Every public figure and table, on whatever a user makes of a cube.

A figure begins with `Schema.restore`. So every kind of selection is tested on that, and each figure only on a few.
"""

import inspect
import io
import re

import matplotlib
import numpy as np
import pytest
import xarray as xr
from figure_checks import drawn_numbers, drawn_text
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import spearmanr

from encoder_probe import ProbeError, probe, report
from encoder_probe.experiments import STAGES
from encoder_probe.store.schema import with_plain_text

FIGURES = {
    "thresholds": "ranking by_hue heatmap by_group fields ellipses scenes",
    "robustness": "robustness variants",
    "human": "stress",
    "layers": "layers",
    "confusions": "confusions",
    "spatial": "sensitivity masking matching spatial_scores patterns",
    "discrimination": "discrimination discrimination_curves discrimination_ellipses views",
    "compare": "faults",
    "search": "search neighbours confused_colors",
    "roundtrip": "drift drift_arrows drift_swatches",
    "words": "naming naming_map word_colors",
    "naming": "naming naming_map",
    "colorbench": "colorbench separation cost",
    "plates": "plates plate_palettes plate_contrast",
    "psychometric": "psychometric threshold_ellipses trials",
}
PLOTS = [(stage, f"plot_{name}") for stage, names in FIGURES.items() for name in names.split()]
INNER = ("hue", "chroma", "variant", "dataset", "layer", "direction", "line", "rank", "variation", "decision")
INNER += ("trip", "template")
WITHOUT_MODELS = ("plot_scenes", "plot_patterns", "plot_trials", "plot_views")
NEED_LABELS = ("plot_threshold_ellipses", "plot_discrimination_ellipses")
TABLES = ["leaderboard", "paired_comparisons", "rank_stability", "ellipse_summary"]
SMALL = {"hues": [0, 120, 240], "chromas": [5, 20], "samples": 40}
pytestmark = pytest.mark.filterwarnings("ignore:In a future version of xarray")


@pytest.fixture(scope="module")
def stage_cubes(stage_cubes):
    cubes = {stage: with_plain_text(stage_cubes[stage].compute()) for stage in FIGURES}
    answers = cubes["colorbench"]
    return cubes | {"colorbench": answers.assign(seconds=answers.seconds.fillna(1))}  # a baseline has none


def three_models(**cells):
    """Measure baselines, which are quick, and pass them off as models: `rank_stability` needs three of those."""
    cube = probe(["baseline:srgb", "baseline:oklab", "baseline:cielab"], **SMALL | cells)
    return cube.assign_coords(paradigm=xr.full_like(cube.paradigm, "unknown"))


@pytest.fixture(scope="module")
def small_cube():
    return three_models()


@pytest.fixture(scope="module")
def cube_of_one_chroma():
    return three_models(chromas=[20])


def row_of(cube):
    return "encoder" if "encoder" in cube.dims else "model"


def selectable_dims(cube):
    return [row_of(cube), *(dim for dim in INNER if dim in cube.dims)]


def backwards(cube):
    return cube.isel({dim: slice(None, None, -1) for dim in selectable_dims(cube)})


def with_rows_joined(cube, places):
    row = row_of(cube)
    return xr.concat([cube.isel({row: place}) for place in places], row, data_vars="all")


def with_cells_joined(cube):
    """Cut the cube in two along an inner dimension, if it has one to cut, and join the parts again."""
    for dim in selectable_dims(cube)[1:]:
        if cube.sizes[dim] > 1:
            return xr.concat([cube.isel({dim: [0]}), cube.isel({dim: slice(1, None)})], dim, data_vars="all")
    return cube


def selections(cube):
    """Yield what a user may make of a cube, each with the plain cube that holds the same."""
    row = row_of(cube)
    labels = cube[row].values.tolist()
    dims = selectable_dims(cube)

    def rows(places, names):
        return cube.isel({row: places}).assign_coords({row: np.array(names, dtype=object)})

    yield "whole", cube, cube
    yield "one row", cube.isel({row: -1}), cube.isel({row: [-1]})
    first_cell = cube.isel({dim: [0] for dim in dims})
    yield "one of everything", cube.isel(dict.fromkeys(dims, 0)), first_cell
    yield "labels dropped", cube.isel(dict.fromkeys(dims, 0), drop=True), first_cell
    yield "reversed", backwards(cube).transpose(), backwards(cube)
    with_a_repeat = [*range(len(labels)), 0]
    yield "rows joined", with_rows_joined(cube, with_a_repeat), rows(with_a_repeat, [*labels, f"{labels[0]} (2)"])
    yield "cells joined", with_cells_joined(cube), cube
    in_two_runs = [f"{label} (run {run})" for run in (0, 1) for label in labels]
    yield "runs joined", xr.concat([cube, cube], "run", data_vars="all"), rows(2 * [*range(len(labels))], in_two_runs)


@pytest.mark.slow
@pytest.mark.parametrize("stage", FIGURES)
def test_a_selection_is_restored_to_the_plain_cube_that_holds_the_same(stage_cubes, stage):
    for kind, selection, plain in selections(stage_cubes[stage]):
        restored = STAGES[stage].schema.restore(selection)
        assert restored.attrs == plain.attrs
        for name in plain.data_vars if kind == "labels dropped" else plain.variables:
            assert restored[name].variable.equals(plain[name].variable), (kind, name)
            assert (restored[name].dtype == bool) == (plain[name].dtype == bool), (kind, name)
            assert (name in restored.coords) == (name in plain.coords), (kind, name)


def named_things(figure):
    """List the labels of each panel's lines and rows. Numbered ticks are left out: they depend on the font's size."""
    names = []
    for axes in figure.axes:
        names.append([line.get_label() for line in axes.lines if not line.get_label().startswith("_")])
        names.append([tick.get_text() for tick in axes.get_yticklabels() if re.search("[a-z]{2}", tick.get_text())])
    return names


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "name"), PLOTS)
def test_a_figure_draws_the_same_from_a_rejoined_cube_with_the_users_labels_and_figure(stage_cubes, stage, name):
    plot = getattr(report, name)
    cube = backwards(stage_cubes[stage])
    models = cube[row_of(cube)].values
    labels = {model: f"Renamed {place}" for place, model in enumerate(models)}
    expected = plot(cube, labels=labels)
    assert expected.get_figwidth() in (3.4, 7)

    rejoined = with_cells_joined(with_rows_joined(cube, range(len(models)))).transpose()
    figure = Figure()
    target = {"ax": figure.subplots()} if "ax" in inspect.signature(plot).parameters else {"fig": figure}
    assert plot(rejoined, labels=labels, **target) is figure
    np.testing.assert_allclose(drawn_numbers(figure), drawn_numbers(expected), atol=1e-5)
    assert named_things(figure) == named_things(expected)

    text = drawn_text(figure).replace("baseline:oklab", "")  # which is also drawn as a yardstick, as CIELAB is
    assert [model for model in models if model in text and model != "baseline:cielab"] == []
    assert ("Renamed" in text) == (name not in WITHOUT_MODELS)


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "name"), PLOTS)
def test_a_figure_draws_a_single_cell_that_has_lost_its_labels(stage_cubes, stage, name):
    plot = getattr(report, name)
    first_cell = dict.fromkeys(selectable_dims(stage_cubes[stage]), 0)
    cube = stage_cubes[stage].isel(first_cell, drop=True)
    if name in NEED_LABELS:
        with pytest.raises(ProbeError, match="without drop=True"):
            plot(cube)
        cube = stage_cubes[stage].isel(first_cell)
    schema = STAGES[stage].schema
    model = schema.restore(cube)[schema.row].item()
    figure = plot(cube, labels={model: "Renamed", "encoder": "Renamed"})  # the second is for a row with no name left
    assert np.isfinite(drawn_numbers(figure)).any()
    assert ("Renamed" in drawn_text(figure)) == (name not in WITHOUT_MODELS)


def test_a_reversed_cube_keeps_each_score_with_its_label(small_cube):
    cube = small_cube.isel(encoder=[1, 0], hue=[2, 0, 1])
    (axes,) = report.plot_ranking(cube).axes
    dots = [line.get_xydata()[0] for line in axes.lines if len(line.get_xydata()) == 1]
    drawn = {axes.get_yticklabels()[int(row)].get_text(): score for score, row in dots}
    assert {label: drawn[label] for label in cube.encoder.values} == pytest.approx(cube.miou.to_series().to_dict())


@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_a_selection_is_that_of_a_run_of_those_cells(small_cube, cube_of_one_chroma, name):
    table = getattr(report, name)
    expected = table(cube_of_one_chroma).round(9)
    assert len(expected)
    one_chroma = small_cube.sel(chroma=20)
    for selection in (one_chroma, with_rows_joined(one_chroma, range(3))):
        assert table(selection).round(9).equals(expected)
    for kind, selection, _ in selections(small_cube):
        assert list(table(selection)) == list(expected), kind


def test_cubes_that_cannot_be_compared_or_are_of_another_stage_are_refused():
    both = [probe("baseline:srgb", protocol=each, **SMALL) for each in ("balanced", "uniform")]
    with pytest.raises(ProbeError, match="different chance levels"):
        report.leaderboard(xr.concat(both, "encoder", data_vars="all"))
    with pytest.raises(ProbeError, match="stage=human"):
        report.plot_stress(both[0])


def test_a_figure_is_fit_for_print_unless_the_users_style_says_otherwise():
    cube, before = probe("baseline:oklab", **SMALL), dict(matplotlib.rcParams)
    figure, png, pdf = report.plot_ranking(cube), io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png")
    figure.savefig(pdf, format="pdf")
    assert (Image.open(png).width, b"/FontFile2" in pdf.getvalue(), b"/Type3" in pdf.getvalue()) == (1020, True, False)
    assert dict(matplotlib.rcParams) == before
    style = {
        "font.size": 14,
        "font.family": "serif",
        "axes.prop_cycle": matplotlib.cycler(color=["#123456"]),
        "savefig.dpi": 50,
    }
    with matplotlib.rc_context(style):
        (axes, _), png = report.plot_by_hue(cube.assign_coords(encoder=["mine"])).axes, io.BytesIO()
        axes.figure.savefig(png, format="png")
    assert (axes.xaxis.label.get_size(), axes.xaxis.label.get_family(), axes.lines[0].get_color()) == (
        14,
        ["serif"],
        "#123456",
    )
    assert Image.open(png).width == np.round(7 * 50)


def test_roster_rows_are_drawn_against_their_published_scores(cube):
    ranked = cube.sel(encoder=cube.published_miou.notnull())
    axes = report.plot_published(cube).axes[0]
    drawn = np.concatenate([line.get_xydata() for line in axes.lines[:-1]])
    expected = zip(ranked.published_miou.values, ranked.miou.values, strict=True)
    np.testing.assert_allclose(sorted(map(tuple, drawn)), sorted(expected))
    rho = f"{spearmanr(ranked.miou, ranked.published_miou).statistic:.2f}".replace("-", "−")
    assert axes.get_title().startswith(f"Over {ranked.encoder.size} encoders, Spearman's ρ is {rho} (95% interval")
    with pytest.raises(ProbeError, match="No row of this cube has a published score"):
        report.plot_published(cube.sel(encoder=cube.published_miou.isnull()))
