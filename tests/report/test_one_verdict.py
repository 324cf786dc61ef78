"""In every stage, no sentence, bold cell or figure disagrees with the table of scores."""

import re

import numpy as np
import pytest
from figure_checks import drawn_numbers
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from encoder_probe import report
from encoder_probe.experiments import STAGES
from encoder_probe.report.any_scores import stage_table
from encoder_probe.report.card import cards_of, for_page
from encoder_probe.scores import findings
from encoder_probe.stages.judging import verdicts_of
from encoder_probe.store.schema import column

pytestmark = pytest.mark.slow
NUMBER = r"[−-]?\d+\.\d+"
# Each stage's own figure of single rows, and a pattern for the scores that it draws.
FIGURES = {
    "thresholds": (report.plot_ranking, "mean IoU"),
    "robustness": (report.plot_variants, "mean IoU"),
    "layers": (report.plot_layers, "mean IoU at"),
    "human": (report.plot_stress, "STRESS"),
    "spatial": (report.plot_spatial_scores, ""),
    "discrimination": (report.plot_discrimination, "ΔE00 threshold"),
    "roundtrip": (report.plot_drift, "ΔE00 drift of the colours"),
    "words": (report.plot_naming, "naming"),
    "naming": (report.plot_naming, "naming"),
    "colorbench": (report.plot_colorbench, "accuracy"),
}


@st.composite
def studies(draw, stage, stored):
    """Some of a cube's rows, with repeats that must tie, as models, controls, baselines and runs of a group."""
    cube = stage.schema.restore(stored)
    if stage.name == "human":  # the sets with few centres, whose jackknives are quick
        cube = cube.sel(dataset=["witt", "macadam"])
    row = stage.schema.row
    places = draw(st.lists(st.integers(0, cube.sizes[row] - 1), min_size=2, max_size=5))
    kinds = [draw(st.sampled_from(["unknown", "unknown", "untrained", "baseline"])) for _ in places]
    labels = [f"{'baseline:' * (kind == 'baseline')}row{'abcde'[place]}" for place, kind in enumerate(kinds)]
    controls = ["", *(draw(st.sampled_from(["", labels[0]])) for _ in labels[1:])]
    cube = cube.isel({row: places}).assign_coords({row: column(labels)})
    if row == "model":
        return cube.assign_coords(tuned_from=(row, column(controls))) if "tuned_from" in cube.coords else cube
    groups = [draw(st.sampled_from(["", "", "arm"])) * (kind == "unknown") for kind in kinds]
    facts = {"control": controls, "group": groups, "series": [""] * len(labels), "weights": [""] * len(labels)}
    cube = cube.assign({name: (row, column(values)) for name, values in facts.items()})
    return cube.assign_coords(paradigm=(row, column(kinds)))


def is_rounded(text, value):
    digits = len(text.partition(".")[2])
    return abs(float(text.replace("−", "-")) - value) <= 0.51 * 10**-digits


def check_sentences(told, table):
    """Check what a paragraph says against that score's rows."""
    leaders = table.index[table.leads].tolist()
    for tied in re.findall(r", ([\w:+, ]+) are tied for the lead", told):
        assert re.split(", | and ", tied) == leaders
    for name in re.findall(r"([\w:+]+) leads:", told):
        assert [name] == leaders
    values = re.findall(rf"([\w:+]*(?:row[a-e]|arm)(?:\+\d+px)?)(?: leads: it)? scores ({NUMBER})", told)
    assert values or re.search("the criterion|are compared with their controls", told)
    for name, value in values:
        assert is_rounded(value, table.value[name])
    for name, way in re.findall(
        r"([\w:+]+) (is better than|is worse than|cannot be told apart from) its control", told
    ):
        row = table.loc[name]
        assert (row.p < 0.05) == ("than" in way)
        assert "than" not in way or np.isnan(row.gain) or (row.gain > 0) == ("better" in way)
    sign = 1 if table.better.iloc[0] == "higher" else -1
    if leaders:
        is_outdone = (sign * table.value > (sign * table.value[leaders]).max() + 1e-12).any()
        assert not is_outdone or "The best model is" in told


def check_figure(figure, rows):
    drawn = drawn_numbers(figure)
    wanted = rows[["value", "low", "high"]].to_numpy(float).ravel()
    assert len(wanted)
    assert [each for each in wanted[np.isfinite(wanted)] if not np.isclose(drawn, each, atol=1e-5).any()] == []


@pytest.mark.parametrize("name", STAGES)
@settings(max_examples=6, suppress_health_check=list(HealthCheck), phases=[Phase.generate])  # shrinking takes minutes
@given(data=st.data())
def test_every_view_of_a_stage_agrees_with_its_table(name, stage_cubes, tmp_path, data):
    stage = STAGES[name]
    cube = data.draw(studies(stage, stage_cubes[name]))
    table = report.scores(cube)
    main = table[table.main]
    assert 1 <= main.score.nunique() <= 3
    known = table.dropna(subset="low")
    assert ((known.low <= known.value) & (known.value <= known.high)).all()

    verdicts = verdicts_of(stage, cube)
    for told, (_, rows) in zip(findings.finding(verdicts), main.groupby("score", sort=False), strict=True):
        check_sentences(told, rows.set_index("model"))
    # A finding about change may leave the lead out, so its sentence is also checked by itself.
    lead = findings.lead(verdicts[0])
    first_score = main[main.score == verdicts[0].score.name].set_index("model")
    check_sentences(f"{lead} {findings.outdone(verdicts[0])}", first_score)
    assert ("tied for the lead" in lead) == (first_score.leads.sum() > 1)

    (card,) = cards_of(stage_table(stage, verdicts))
    page = for_page(card, with_yardsticks=False)
    bold = {
        (head["score"], row["model"])
        for row in page["rows"]
        for head, cell in zip(page["columns"], row["cells"], strict=True)
        if cell and cell["leads"]
    }
    assert bold == set(main[main.leads][["score", "model"]].itertuples(index=False))

    report.write_latex(cube, tmp_path / "card.tex")
    lines = (tmp_path / "card.tex").read_text().splitlines()
    for model, rows in main.groupby("model"):
        (line,) = (each for each in lines if each.startswith(f"{model} & "))
        cells = re.findall(rf"textbf{{({NUMBER})}}", line.replace("$-$", "-"))
        assert all(map(is_rounded, cells, rows.value[rows.leads])) and len(cells) == rows.leads.sum()

    figure = report.plot_card(cube)
    check_figure(figure, main)
    rings = [line for axes in figure.axes for line in axes.lines if line.get_label().startswith("leads")]
    assert np.concatenate([each.get_xdata() for each in rings]) == pytest.approx(main.value[main.leads].values)

    if name in FIGURES:
        plot, pattern = FIGURES[name]
        single = cube.drop_vars("group") if "encoder" in cube.dims else cube
        rows = report.scores(single)
        rows = rows[rows.score.str.startswith(pattern) & (rows.leads | (name != "robustness"))]
        check_figure(plot(single), rows)
