"""The report's section on discrimination."""

from dataclasses import replace
from itertools import product

import xarray as xr

from encoder_probe.experiments.discrimination import LEAST_LEVEL, analysis, figures
from encoder_probe.experiments.discrimination.images import LEAST_PICTURES
from encoder_probe.sections.section import Format, Section, Table, percentages
from encoder_probe.store import upgrade
from encoder_probe.wording import count

_THRESHOLD_FORMAT = Format(digits=1, missing="not reached")
_ABOUT_THRESHOLD = "At the threshold, a model picks the odd colour among three views 2/3 of the time."
_ABOUT_SEARCH = "Search accuracy is how often an image's nearest other image has the same colour of the palette."
_FORMATS = {
    **percentages("confused", best_accuracy="Best accuracy"),
    **dict.fromkeys(("lower_quartile", "median", "upper_quartile"), _THRESHOLD_FORMAT),
    "threshold": replace(_THRESHOLD_FORMAT, heading="Threshold (ΔE00)"),
    "delta_e": Format("ΔE00", 1),
    "readout_error": Format("Mean error (ΔE00)", 1),
    "max_level": Format("Largest ΔE00 shown", 1),
    "chroma": Format(digits=0),
    "hue": Format("Hue (°)", 0),
}


def remarks(cube: xr.Dataset) -> str:
    if "overall_threshold" not in cube or not (cube.overall_threshold <= LEAST_LEVEL).any():
        return ""
    return f"A threshold of {LEAST_LEVEL} stands for any under {LEAST_LEVEL}, the smallest difference that is shown."


def _warnings(cube: xr.Dataset) -> list[str]:
    protocol = cube.attrs["protocol"]
    warnings = ["A result belongs to its variation, and no person was tested on these images."]
    if why := upgrade.why_closed(protocol):
        warnings.append(f"This study is of an earlier method: {why}. Its commands measure with the present one.")
        return warnings
    pictures = len(protocol["pictures"] or ())
    if 0 < pictures < LEAST_PICTURES:
        need = f"A threshold's interval needs {LEAST_PICTURES} pictures, and a search needs 2"
        warnings.append(f"{need}. With {count(pictures, 'picture')}, the results hold for those objects only.")
    return warnings


def _add_thresholds(section: Section, cube: xr.Dataset) -> None:
    overview = analysis.overview(cube)
    rows = ["variation", "decision", "encoder"]
    main = overview[[*rows, "threshold", "threshold_low", "threshold_high", "best_accuracy", "reached"]]
    section.tables["overview"] = Table(main, _FORMATS)
    section.tables["uniformity"] = Table(overview[[*rows, "lower_quartile", "median", "upper_quartile"]], _FORMATS)
    section.tables["thresholds"] = Table(analysis.thresholds(cube), _FORMATS)
    section.figures["overview"] = figures.plot_discrimination(cube)
    section.figures["curves"] = figures.plot_discrimination_curves(cube)
    for variation, decision in product(cube.variation.values, cube.decision.values):
        selected = cube.sel(variation=[variation], decision=[decision])
        section.figures[f"ellipses_{variation}_{decision}"] = figures.plot_discrimination_ellipses(selected)


def _add_search(section: Section, cube: xr.Dataset) -> None:
    section.tables["confused"] = Table(analysis.confused_pairs(cube), _FORMATS)
    for variation in cube.variation.values:
        section.figures[f"retrieval_{variation}"] = figures.plot_retrieval(cube.sel(variation=[variation]))


def section(cube: xr.Dataset) -> Section:
    section = Section(
        figures={"views": figures.plot_views(cube)},
        facts={"is_earlier": bool(upgrade.why_closed(cube.attrs["protocol"]))},
        scope=count(cube.reference_lab.size // 3, "reference"),
        about=_ABOUT_SEARCH if "confusion" in cube else _ABOUT_THRESHOLD,
        warnings=_warnings(cube),
    )
    if "threshold" in cube:
        _add_thresholds(section, cube)
    if "confusion" in cube:
        _add_search(section, cube)
    if "readout_error" in cube:
        errors = cube[["readout_error"]].reset_coords(drop=True).to_dataframe(["variation", "encoder"])
        section.tables["readouts"] = Table(errors.reset_index(), _FORMATS)
    return section
