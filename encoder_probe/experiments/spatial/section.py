"""The report's section on the spatial tests."""

from pathlib import Path

import pandas as pd
import xarray as xr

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
    alike = tunings[tunings.observer.isin(contenders(cube).encoder.values)].like_people
    return f"Band-pass for luminance and low-pass for colour, as people are: {alike.sum()} of {len(alike)}."


def across_stages(out: Path, cube: xr.Dataset) -> dict[str, Table]:
    """Make the tables that need another stage's cube too."""
    path = Store(out, "thresholds").cube
    table = analysis.agreement(cube, open_cube(path, ["miou"]).miou.to_series()) if path.exists() else pd.DataFrame()
    return {"spatial_agreement": Table(table.assign(test=table.test.map(TESTS)), _FORMATS)} if len(table) else {}


def _tables(cube: xr.Dataset, tunings: pd.DataFrame) -> dict[str, Table | pd.DataFrame]:
    wide = cube.score.to_pandas().rename_axis(columns=None).reset_index()
    short = wide.rename(columns=_SHORT_NAMES)
    tables: dict[str, Table | pd.DataFrame] = {"scores": Table(wide, _FORMATS, digits=2, printed=short)}
    if len(tunings):
        tables["tuning"] = Table(tunings, _FORMATS)
    if not cube.attrs["protocol"]["normalise"]:
        tables["published"] = Table(analysis.published()[cube.attrs["protocol"]["tests"]].reset_index(), _FORMATS)
    return tables


def section(cube: xr.Dataset) -> Section:
    tunings = analysis.tunings(cube)
    drawn = {"scores": figures.plot_spatial_scores(cube), "patterns": figures.plot_patterns(cube)}
    for key, plot, tests in (
        ("sensitivity", figures.plot_sensitivity, figures.DETECTION),
        ("masking", figures.plot_masking, figures.MASKING),
        ("matching", figures.plot_matching, ["matching"]),
    ):
        if set(tests) & set(cube.test.values):
            drawn[key] = plot(cube)
    section = Section(
        figures=drawn,
        tables=_tables(cube, tunings),
        scope=count(cube.test.size, "test"),
        about="ρ is the rank correlation between a model's distances and multiples of the contrast that people need.",
    )
    if not cube.attrs["protocol"]["normalise"]:
        section.scope += ", without input normalisation"
    if len(other_size := cube.encoder.values[(cube.height != PUBLISHED_SIZE[0]) | (cube.width != PUBLISHED_SIZE[1])]):
        section.warnings.append(f"{some_of(other_size)} saw a field of another size than the human data are for.")
    return section
