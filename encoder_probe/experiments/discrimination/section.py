"""The report's section on discrimination."""

from dataclasses import replace

import pandas as pd
import xarray as xr

from encoder_probe.experiments.discrimination import LEAST_LEVEL, analysis, figures
from encoder_probe.stages.section import Format, Section, Table, percentages
from encoder_probe.wording import count

_BEYOND = Format(digits=1, missing="not reached")
_ABOUT_THRESHOLD = "At the threshold, a model picks the odd colour among three views 2/3 of the time."
_ABOUT_SEARCH = "Search accuracy is how often a model finds a colour of the palette again in another view."
_FORMATS = {
    **percentages("confused", best_accuracy="Best accuracy"),
    **dict.fromkeys(("lower_quartile", "median", "upper_quartile"), _BEYOND),
    "threshold": replace(_BEYOND, heading="Threshold (ΔE00)"),
    "delta_e": Format("ΔE00", 1),
    "max_level": Format("Largest ΔE00 shown", 1),
    "chroma": Format(digits=0),
    "hue": Format("Hue (°)", 0),
}


def remarks(cube: xr.Dataset) -> str:
    if not (cube.overall_threshold <= LEAST_LEVEL).any():
        return ""
    return f"A threshold of {LEAST_LEVEL} stands for any under {LEAST_LEVEL}, the smallest difference that is scored."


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


def section(cube: xr.Dataset) -> Section:
    overview = analysis.overview(cube)
    main = overview[
        ["variation", "decision", "encoder", "threshold", "threshold_low", "threshold_high", "best_accuracy", "reached"]
    ]
    spread = overview[["variation", "decision", "encoder", "lower_quartile", "median", "upper_quartile"]]
    tables: dict[str, Table | pd.DataFrame] = {
        "overview": Table(main, _FORMATS),
        "uniformity": Table(spread, _FORMATS),
        "thresholds": Table(analysis.thresholds(cube), _FORMATS),
    }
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
        tables["confused"] = Table(analysis.confused_pairs(cube), _FORMATS)
    return Section(
        figures=drawn,
        tables=tables,
        scope=f"{count(cube.reference_lab.size // 3, 'reference')}, {cube.sizes['view']} views",
        about=_ABOUT_SEARCH if "confusion" in cube else _ABOUT_THRESHOLD,
        warnings=_warnings(cube),
    )
