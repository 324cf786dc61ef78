"""Every public figure and table, on whatever a user makes of a cube."""

import inspect
import io

import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from matplotlib.text import Text
from PIL import Image
from scipy.stats import spearmanr

from encoder_probe import ProbeError, probe, report

TAKE = {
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
PLOTS = [(stage, f"plot_{name}") for stage, names in TAKE.items() for name in names.split()]
INNER = ("hue", "chroma", "variant", "dataset", "layer", "direction", "line", "rank", "variation", "decision")
INNER += ("trip", "template")
WITHOUT_MODELS = ("plot_scenes", "plot_patterns", "plot_trials", "plot_views")
TABLES = ["leaderboard", "paired_comparisons", "rank_stability", "ellipse_summary"]
SMALL = {"hues": [0, 120, 240], "chromas": [5, 20], "samples": 40}
pytestmark = pytest.mark.filterwarnings("ignore:In a future version of xarray")


@pytest.fixture(scope="module")
def stage_cubes(stage_cubes):
    answers = stage_cubes["colorbench"]
    return stage_cubes | {"colorbench": answers.assign(seconds=answers.seconds.fillna(1))}  # a baseline has none


def selections(cube):
    row = "encoder" if "encoder" in cube.dims else "model"
    inner = [dim for dim in INNER if dim in cube.dims]
    first, last = cube.isel({row: 0}), cube.isel({row: -1})
    yield "one row", first
    yield "one of everything", cube.isel(dict.fromkeys([row, *inner], 0))
    yield "labels dropped", cube.isel(dict.fromkeys([row, *inner], 0), drop=True)
    yield "reversed", cube.isel({dim: slice(None, None, -1) for dim in (row, *inner)}).transpose()
    yield "rows joined", xr.concat([first, last, first], row, data_vars="all")
    yield "runs joined", xr.concat([cube, cube], "run", data_vars="all")
    for dim in [dim for dim in inner if cube.sizes[dim] > 1][:1]:
        yield "cells joined", xr.concat([cube.isel({dim: [0]}), cube.isel({dim: slice(1, None)})], dim, data_vars="all")


def words(figure):
    return " ".join(each.get_text() for each in figure.findobj(Text))


def data(figure):
    """The numbers that a figure draws, and the labels of its rows and lines."""
    lines = (each for axes in figure.axes for each in axes.lines)
    drawn = [
        (each.get_label().lstrip("_child0123456789"), np.asarray(each.get_xydata(), float).round(5).tolist())
        for each in lines
    ]
    images = [np.asarray(each.get_array(), float).round(5).tolist() for axes in figure.axes for each in axes.images]
    bars = [
        (each.get_xy(), each.get_facecolor())
        for axes in figure.axes
        for each in axes.patches
        if hasattr(each, "get_xy")
    ]
    arrows = [each.U.round(5).tolist() for each in figure.findobj(Quiver)]
    numbers = repr((drawn, images, bars, arrows))
    return numbers, [[each.get_text() for each in axes.get_yticklabels()] for axes in figure.axes]


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "name"), PLOTS)
def test_a_selection_draws_what_the_same_rows_do_in_a_whole_cube(stage_cubes, stage, name):
    cube, plot = stage_cubes[stage], getattr(report, name)
    row = "encoder" if "encoder" in cube.dims else "model"
    first, last = (data(plot(cube.isel({row: [place]}))) for place in (0, -1))
    assert data(plot(cube.isel({row: 0}))) == first
    assert data(plot(cube.isel({row: slice(None, None, -1)}).transpose().isel({row: 0}))) == last
    joined = xr.concat([cube.isel({row: place}) for place in range(cube.sizes[row])], row, data_vars="all")
    assert data(plot(joined)) == data(plot(cube))
    assert (first == last) == (name in WITHOUT_MODELS)


def test_a_reversed_cube_keeps_each_score_with_its_label():
    cube = probe(["baseline:srgb", "baseline:oklab"], **SMALL).isel(encoder=[1, 0], hue=[2, 0, 1])
    (axes,) = report.plot_ranking(cube).axes
    dots = [line.get_xydata()[0] for line in axes.lines if len(line.get_xydata()) == 1]
    drawn = {axes.get_yticklabels()[int(row)].get_text(): score for score, row in dots}
    assert {label: drawn[label] for label in cube.encoder.values} == pytest.approx(cube.miou.to_series().to_dict())


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "name"), PLOTS)
def test_a_figure_takes_any_selection_labels_and_a_place_to_draw(stage_cubes, stage, name):
    cube, plot = stage_cubes[stage], getattr(report, name)
    for kind, selected in selections(cube):
        if kind == "labels dropped" and name.endswith(("threshold_ellipses", "discrimination_ellipses")):
            with pytest.raises(ProbeError, match="without drop=True"):
                plot(selected)
        else:
            assert plot(selected).axes
    figure, labels = (
        Figure(),
        {str(each): "Renamed" for each in cube["encoder" if "encoder" in cube.dims else "model"].values},
    )
    place = {"ax": figure.subplots()} if "ax" in inspect.signature(plot).parameters else {"fig": figure}
    assert plot(cube, labels=labels, **place) is figure
    assert not any(
        label in words(figure).replace("baseline:oklab", "") for label in labels if label != "baseline:cielab"
    )
    assert ("Renamed" in words(figure)) == (name not in WITHOUT_MODELS)
    assert plot(cube).get_figwidth() in (3.4, 7)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_a_selection_is_that_of_a_run_of_those_cells(name):
    models, table = ["baseline:srgb", "baseline:oklab"], getattr(report, name)
    whole, part = probe(models, **SMALL), probe(models, **SMALL | {"chromas": [20]})
    rows = [whole.sel(encoder=each, chroma=20) for each in models]
    for selected in (whole.sel(chroma=20), xr.concat(rows, "encoder", data_vars="all")):
        assert table(selected).round(9).equals(table(part).round(9))
    for _, selected in selections(whole):
        assert list(table(selected)) == list(table(whole))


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
