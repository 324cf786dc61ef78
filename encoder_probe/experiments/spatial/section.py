"""The report's section on the spatial tests."""

from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from encoder_probe.experiments.spatial import TESTS, analysis, figures
from encoder_probe.scores.design import contenders
from encoder_probe.sections.section import TEST_FORMATS, Format, Section, Table
from encoder_probe.stimuli.spatial.conditions import PUBLISHED_SIZE
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.study import Store
from encoder_probe.wording import count, some_of

_FORMATS = {
    **TEST_FORMATS,
    **{key: Format(name) for key, name in TESTS.items()},
    "test": Format(names=TESTS),
    "red_green": Format("Red–green"),
    "yellow_violet": Format("Yellow–violet"),
    "spearman": Format("Spearman’s ρ", 2),
}
# So that nine columns fit on a printed page.
_SHORT_NAMES = {
    "gabor_ach": "Ach.",
    "noise_ach": "Noise",
    "gabor_rg": "R–G",
    "gabor_yv": "Y–V",
    "luminance": "Lum.",
    "area": "Area",
    "masking_coherent": "Coh.",
    "masking_incoherent": "Incoh.",
    "matching": "Match",
}


def remarks(cube: xr.Dataset) -> str:
    tunings = analysis.tunings(cube)
    if "like_people" not in tunings:
        return ""
    is_contender = tunings.observer.isin(contenders(cube).encoder.values)
    alike = tunings[is_contender].like_people
    return f"Band-pass for luminance and low-pass for colour, as people are: {alike.sum()} of {len(alike)}."


def across_stages(out: Path, cube: xr.Dataset) -> dict[str, Table]:
    """Make the tables that need another stage's cube too."""
    path = Store(out, "thresholds").cube
    if not path.exists():
        return {}
    miou = open_cube(path, ["miou"]).miou.to_series()
    table = analysis.agreement(cube, miou)
    if table.empty:
        return {}
    return {"spatial_agreement": Table(table.assign(test=table.test.map(TESTS)), _FORMATS)}


def _tables(cube: xr.Dataset) -> dict[str, Table | pd.DataFrame]:
    wide = cube.score.to_pandas().rename_axis(columns=None).reset_index()
    short = wide.rename(columns=_SHORT_NAMES)
    tables: dict[str, Table | pd.DataFrame] = {"scores": Table(wide, _FORMATS, digits=2, printed=short)}
    tunings = analysis.tunings(cube)
    if len(tunings):
        tables["tuning"] = Table(tunings, _FORMATS)
    protocol = cube.attrs["protocol"]
    if not protocol["normalise"]:
        published = analysis.published()[protocol["tests"]]
        tables["published"] = Table(published.reset_index(), _FORMATS)
    return tables


def _figures(cube: xr.Dataset) -> dict[str, Figure]:
    tests = set(cube.test.values)
    drawn = {"scores": figures.plot_spatial_scores(cube), "patterns": figures.plot_patterns(cube)}
    if tests & set(figures.DETECTION):
        drawn["sensitivity"] = figures.plot_sensitivity(cube)
    if tests & set(figures.MASKING):
        drawn["masking"] = figures.plot_masking(cube)
    if "matching" in tests:
        drawn["matching"] = figures.plot_matching(cube)
    return drawn


def _warnings(cube: xr.Dataset) -> list[str]:
    height, width = PUBLISHED_SIZE
    of_other_size = cube.encoder.values[(cube.height != height) | (cube.width != width)]
    if not len(of_other_size):
        return []
    return [f"{some_of(of_other_size)} saw a field of another size than the human data are for."]


def section(cube: xr.Dataset) -> Section:
    scope = count(cube.test.size, "test")
    if not cube.attrs["protocol"]["normalise"]:
        scope += ", without input normalisation"
    return Section(
        figures=_figures(cube),
        tables=_tables(cube),
        scope=scope,
        about="ρ is the rank correlation between a model's distances and multiples of the contrast that people need.",
        warnings=_warnings(cube),
    )
