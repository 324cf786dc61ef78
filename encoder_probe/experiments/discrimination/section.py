"""The report's section on discrimination."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.discrimination import LEAST_LEVEL, analysis, figures
from encoder_probe.stages.controls import gain_row, is_trained
from encoder_probe.stages.section import TEST_FORMATS, Format, Section, Table, percentages
from encoder_probe.stats import detectable
from encoder_probe.wording import count, some_of

_BEYOND = Format(digits=1, missing="not reached")
_FORMATS = {
    **TEST_FORMATS,
    **percentages(
        "chance", "confused", best_accuracy="Best accuracy", top1="Top-1 accuracy", difference="Lead in accuracy"
    ),
    **percentages(trained="Trained: right", untrained="Control: right", gain="Gain"),
    **dict.fromkeys(("lower_quartile", "median", "upper_quartile"), _BEYOND),
    "threshold": replace(_BEYOND, heading="Threshold (ΔE00)"),
    "at": Format("At ΔE00", 1, missing="edge of sRGB"),
    "delta_e": Format("ΔE00", 1),
    "max_level": Format("Largest ΔE00 shown", 1),
    "chroma": Format(digits=0),
    "hue": Format("Hue (°)", 0),
}
_WHAT_VARIES = {"place": "place and size", "shape": "shape, place and size", "pictures": "your pictures"}


def _in_words(row: Any, digits: int) -> str:
    """Give the overall threshold in a row of the overview, with its interval."""
    if pd.isna(row.threshold):
        return f"not reached ({row.best_accuracy:.0%} right)"
    if row.threshold <= LEAST_LEVEL:
        return f"under {LEAST_LEVEL}"
    high = f"{row.threshold_high:.{digits}f}" if np.isfinite(row.threshold_high) else "the edge of sRGB"
    return f"{row.threshold:.{digits}f} ({row.threshold_low:.{digits}f} to {high})"


def summary(cube: xr.Dataset) -> pd.DataFrame:
    overview = analysis.overview(cube).itertuples()
    rows = [(row.variation, row.decision, row.encoder, _in_words(row, 2), row.reached) for row in overview]
    columns = ["variation", "decision", "encoder", "threshold, ΔE00 (95% interval)", "directions reached"]
    table = pd.DataFrame(rows, columns=columns)
    if "top1" in cube:
        table = table.join(
            cube.top1.to_series().rename("top-1 of the palette"), on=["encoder", "variation", "decision"]
        )
    return table


def curve_scores(cube: xr.Dataset) -> dict[str, Floats]:
    scores = cube[[f"overall_threshold{end}" for end in analysis.ENDS]].to_dataarray()
    scores = scores.where(np.isfinite(scores))
    return {
        f"ΔE00 needed: {variation}, {decision}": scores.sel(variation=variation, decision=decision).values
        for variation, decision in product(cube.variation.values, cube.decision.values)
    }


def _gains(cube: xr.Dataset, *labels: str) -> Iterator[dict[str, Any]]:
    for variation, decision in product(cube.variation.values, cube.decision.values):
        pair = cube.sel(encoder=list(labels), variation=variation, decision=decision)
        test = {key: each.item() for key, each in analysis.accuracy_tests(pair, np.array([[0, 1]])).items()}
        trained = test.pop("first")
        untrained = test.pop("second")
        yield {"variation": variation, "decision": decision, "at": test.pop("at"), **gain_row(trained, untrained, test)}


def _contenders(cube: xr.Dataset) -> NDArray[Any]:
    """List the trained encoders, or failing those all models, or failing those every row."""
    choices = (is_trained(cube), cube.paradigm.values != "baseline", np.ones(cube.encoder.size, dtype=bool))
    return next(cube.encoder.values[each] for each in choices if each.any())


def _answer(ranked: pd.DataFrame, compared: pd.DataFrame) -> str:
    """Say who needs the smallest difference in one variation and decision, as far as the tests support."""
    best = ranked.iloc[0]
    rivals = compared[compared["first"] == best.encoder] if len(compared) else None
    tied = [] if rivals is None else rivals.second[~(rivals.differs & (rivals.difference > 0))].tolist()
    if pd.isna(best.threshold):
        nearest = "the best has" if tied else f"{best.encoder} comes nearest, with"
        return f"no encoder reaches 2/3 right overall inside sRGB ({nearest} {best.best_accuracy:.0%}; chance is 33%)"
    needs = f"ΔE00 {_in_words(best, 1 if best.threshold >= 1 else 2)}"
    if len(ranked) == 1:
        return f"{best.encoder} needs {needs}"
    if tied:
        return f"{best.encoder} needs {needs}, and shares the lead with {some_of(tied)}"
    return f"{best.encoder} needs the smallest difference, {needs}"


def _answers(ranked: pd.DataFrame, compared: pd.DataFrame, decision: str) -> str:
    told = []
    for variation, rows in ranked[ranked.decision == decision].groupby("variation", sort=False):
        own = compared.query("variation == @variation and decision == @decision") if len(compared) else compared
        told.append(f"Across {_WHAT_VARIES[str(variation)]}, {_answer(rows, own)}.")
    return " ".join(told)


def _warnings(cube: xr.Dataset) -> list[str]:
    warnings = ["A threshold belongs to its variation, and no person was tested on these images."]
    pictures = len(cube.attrs["protocol"]["pictures"] or ())
    views = cube.attrs["protocol"]["views"]
    if 0 < pictures < views:
        told = f"The {views} views repeat {count(pictures, 'picture')}"
        warnings.append(f"{told}, so thresholds and intervals hold for those objects only.")
    elif pictures > views:
        warnings.append(f"{views} of the {pictures} pictures were used. Raise discrimination.views to use more.")
    return warnings


def finding(cube: xr.Dataset) -> str:
    overview = analysis.overview(cube := cube.sel(decision=["distance"]))
    ranked = overview[overview.encoder.isin(_contenders(cube))]
    return _answers(ranked, analysis.comparisons(cube, ranked), "distance")


def section(cube: xr.Dataset) -> Section:
    overview = analysis.overview(cube)
    ranked = overview[overview.encoder.isin(_contenders(cube))]
    compared = analysis.comparisons(cube, ranked)
    main = overview[
        ["variation", "decision", "encoder", "threshold", "threshold_low", "threshold_high", "best_accuracy", "reached"]
    ]
    spread = overview[["variation", "decision", "encoder", "lower_quartile", "median", "upper_quartile"]]
    within = ["variation", "decision"]
    tables: dict[str, Table | pd.DataFrame] = {
        "overview": Table(main, _FORMATS, lowest=["threshold"], within=within),
        "uniformity": Table(spread, _FORMATS),
        "thresholds": Table(analysis.thresholds(cube), _FORMATS),
    }
    if len(compared):
        tables["comparisons"] = Table(compared, _FORMATS)
    drawn = {
        "overview": figures.plot_discrimination(cube),
        "curves": figures.plot_discrimination_curves(cube),
        "views": figures.plot_views(cube),
    }
    for variation in cube.variation.values:
        own = cube.sel(variation=[variation])
        for decision in cube.decision.values:
            drawn[f"ellipses_{variation}_{decision}"] = figures.plot_discrimination_ellipses(
                own.sel(decision=[decision])
            )
        if "confusion" in cube:
            drawn[f"retrieval_{variation}"] = figures.plot_retrieval(own)
    if "confusion" in cube:
        tables["retrieval"] = Table(analysis.retrieval_table(cube), _FORMATS, highest=["top1"], within=within)
        tables["confused"] = Table(analysis.confused_pairs(cube), _FORMATS)
    return Section(
        figures=drawn,
        tables=tables,
        facts={"linear_answer": _answers(ranked, compared, "linear")},
        scope=f"{count(cube.reference_lab.size // 3, 'reference')}, {cube.sizes['view']} views",
        finding=_answers(ranked, compared, "distance"),
        detectable=detectable(compared.low, compared.high, "percentage points of accuracy", scale=100)
        if len(compared)
        else "",
        warnings=_warnings(cube),
        gain=partial(_gains, cube),
        gain_formats=_FORMATS,
    )
