"""The report's section on the spatial tests."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.spatial import TESTS, analysis, figures
from encoder_probe.experiments.spatial.cube import alignment_jackknife
from encoder_probe.stages.controls import gain_row
from encoder_probe.stages.section import TEST_FORMATS, Format, Section, Table
from encoder_probe.stats import paired_t, tied_with
from encoder_probe.stimuli.spatial.conditions import PUBLISHED_SIZE
from encoder_probe.store.cubes import open_cube
from encoder_probe.store.study import Store
from encoder_probe.wording import best_of, count, some_of, with_interval

_FORMATS = {
    **TEST_FORMATS,
    **{key: Format(name) for key, name in TESTS.items()},
    "test": Format(names=TESTS),
    "pixel_score": Format("Raw pixels"),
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


def summary(cube: xr.Dataset) -> pd.DataFrame:
    return cube.score.to_pandas().rename_axis(columns=None).reset_index()


def _gains(cube: xr.Dataset, *labels: str) -> Iterator[dict[str, Any]]:
    """Yield the gain in each test. In matching, that is the fall of the error."""
    pair = cube.sel(encoder=list(labels))
    for test in cube.test.values:
        own = analysis.conditions_of(pair, test)
        if test == "matching":
            errors = (
                np.sqrt(np.square(np.log10(own.contrast / own.human)).groupby("x").mean())
                .transpose("encoder", "x")
                .values
            )
            found = paired_t(errors[1] - errors[0])
        else:
            both = alignment_jackknife(own.distance.dropna("condition").values)
            found = both.difference(np.array([0]), np.array([1])).test()
        trained, untrained = pair.score.sel(test=test).values
        yield {"test": TESTS[test], **gain_row(trained, untrained, found)}


def finding(cube: xr.Dataset) -> str:
    tunings = analysis.tunings(cube)
    models = cube.isel(encoder=cube.paradigm.values != "baseline")
    if not models.encoder.size:
        return "Only raw pixels were measured."
    better = (
        (models.score > cube.pixel_score).where(cube.test != "matching", models.score < cube.pixel_score).sum("test")
    )
    best = models.isel(encoder=int(better.argmax("encoder")))
    top = best.isel(test=int(best.score.where(cube.test != "matching").fillna(-2).argmax("test")))
    score = with_interval(float(top.score), float(top.score_low), float(top.score_high), 2)
    rivals = models.sel(test=top.test.item())
    tied = tied_with(int(better.argmax("encoder")), rivals.score_low, rivals.score_high)
    is_ahead = top.score >= rivals.score.max()
    subject = best_of(best.encoder.item(), models.encoder.size, tied) if is_ahead else best.encoder.item()
    told = f"{subject} scores {score} on {TESTS[top.test.item()].lower()}"
    if cube.pixel_score.notnull().any():
        told += f", and does better than raw pixels on {int(better.max())} of {count(cube.test.size, 'test')}"
    told += "."
    if "like_people" in tunings:
        alike = tunings[tunings.observer.isin(models.encoder.values)].like_people
        told += " Band-pass for luminance and low-pass for colour, as people are:"
        told += f" {alike.sum()} of {count(len(alike), 'encoder')}."
    return told


def across_stages(out: Path, cube: xr.Dataset) -> dict[str, Table]:
    """Make the tables that need another stage's cube too."""
    path = Store(out, "thresholds").cube
    table = analysis.agreement(cube, open_cube(path, ["miou"]).miou.to_series()) if path.exists() else pd.DataFrame()
    return {"spatial_agreement": Table(table.assign(test=table.test.map(TESTS)), _FORMATS)} if len(table) else {}


def curve_scores(cube: xr.Dataset) -> dict[str, Floats]:
    scores = cube[["score", "score_low", "score_high"]].to_dataarray()
    return {TESTS[test]: scores.sel(test=test).values for test in cube.test.values}


def _tables(cube: xr.Dataset, tunings: pd.DataFrame) -> dict[str, Table | pd.DataFrame]:
    wide = summary(cube)
    short = wide.round(2).rename(columns=_SHORT_NAMES)
    correlations = [name for name in short.columns[1:] if name != "Match"]
    scores = analysis.scores(cube)
    long = scores.drop(columns="pixel_score").assign(
        rank_by=scores.score.where(scores.test != "matching", -scores.score)
    )
    tables: dict[str, Table | pd.DataFrame] = {
        "scores": Table(wide, _FORMATS, digits=2, printed=short, highest=correlations, lowest=["Match"]),
        "intervals": Table(scores, _FORMATS, digits=2, printed=long, highest=["score"], within=["test"]),
    }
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
        finding=finding(cube),
        gain=partial(_gains, cube),
    )
    if not cube.attrs["protocol"]["normalise"]:
        section.scope += ", without input normalisation"
    if len(other_size := cube.encoder.values[(cube.height != PUBLISHED_SIZE[0]) | (cube.width != PUBLISHED_SIZE[1])]):
        section.warnings.append(f"{some_of(other_size)} saw a field of another size than the human data are for.")
    return section
