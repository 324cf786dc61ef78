"""The report's section on the psychometric thresholds."""

import xarray as xr

from encoder_probe.experiments.psychometric import analysis, figures
from encoder_probe.sections.section import Format, Section, Table, percentages
from encoder_probe.sections.vlm import ACCURACY_FORMATS, reply_commands
from encoder_probe.store.study import Store
from encoder_probe.wording import some_of

_FORMATS = {
    **ACCURACY_FORMATS,
    **percentages(says_left="Says “left”", shuffled="With sides shuffled"),
    "chroma": Format(digits=0),
    "hue": Format("Hue (°)", 0),
    "direction": Format("Direction (°)", 0),
    "threshold": Format(digits=1),
    "max_level": Format("Largest level", 1),
    "tracks": Format("Staircases"),
    "tracks_reached": Format("Reached"),
    **dict.fromkeys(("tracks_at_limit", "at_limit"), Format("At the display’s limit")),
}
_THRESHOLD = ["threshold", "threshold_low", "threshold_high"]


def remarks(cube: xr.Dataset) -> str:
    overview = analysis.overview(cube)
    spoken = overview[overview.method == "spoken"]
    if not (at_limit := spoken.model[2 * spoken.tracks_at_limit > spoken.tracks].tolist()):
        return ""
    return f"In most directions, {some_of(at_limit)} can see a single 8-bit step, which is the display's limit."


def precision_warnings(cube: xr.Dataset) -> list[str]:
    return [
        f"{label} ran in half precision, whose rounding can decide thresholds under about 1 ΔE00. Use fp32."
        for label in cube.model.values[cube.precision.isin(["fp16", "bf16"]).values]
    ]


def section(store: Store, cube: xr.Dataset) -> Section:
    overview, habits = analysis.overview(cube), analysis.reply_habits(cube)
    tables = {
        "overview": overview,
        "thresholds": analysis.thresholds(cube),
        "lines": analysis.thresholds(cube, kind="line_"),
        "trace": analysis.thresholds(cube, {"trace": "trace_"}),
        "trace_lines": analysis.thresholds(cube, {"trace": "trace_"}, "line_"),
        "replies": habits,
    }
    tables = {key: table for key, table in tables.items() if len(table)}
    drawn = {
        "curves": figures.plot_psychometric,
        "ellipses": figures.plot_threshold_ellipses,
        "trials": figures.plot_trials,
    }
    drawn |= {"trace": figures.plot_trace} if "trace" in tables else {}  # type: ignore[dict-item]
    columns = {
        "overview": ["model", "method", *_THRESHOLD, "tracks", "tracks_reached"],
        "thresholds": ["model", "method", "chroma", "hue", "direction", *_THRESHOLD],
        "lines": ["model", "method", "line", *_THRESHOLD],
        "trace": ["model", "site", "chroma", "hue", "direction", *_THRESHOLD],
    }
    warnings = [
        f"{row.model} says “left” in {row.says_left:.0%} of its answers." for row in habits.itertuples() if row.biased
    ]
    warnings += [
        f"{row.model}: {row.invalid} of {row.asked} replies name no side." for row in habits.itertuples() if row.invalid
    ]
    return Section(
        figures={key: plot(cube) for key, plot in drawn.items()},
        tables={
            key: Table(
                frame,
                _FORMATS,
                printed=frame[columns[key]] if key in columns else None,
            )
            for key, frame in tables.items()
        },
        commands=reply_commands(store, {f"psychometric.{key}": value for key, value in cube.attrs["protocol"].items()}),
        scope=f"task “{cube.attrs['protocol']['task']}”, {cube.trial.size} trials for each threshold",
        about="The threshold is the colour difference at which a model finds a disc's side 75% of the time.",
        warnings=warnings,
    )
