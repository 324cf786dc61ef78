"""The report's section on the psychometric thresholds."""

import pandas as pd
import xarray as xr

from encoder_probe.experiments.psychometric import analysis, figures
from encoder_probe.experiments.psychometric.analysis import THRESHOLD_AND_ENDS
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
_PRINTED = {
    "overview": ["model", "method", *THRESHOLD_AND_ENDS, "tracks", "tracks_reached"],
    "thresholds": ["model", "method", "chroma", "hue", "direction", *THRESHOLD_AND_ENDS],
    "lines": ["model", "method", "line", *THRESHOLD_AND_ENDS],
    "trace": ["model", "site", "chroma", "hue", "direction", *THRESHOLD_AND_ENDS],
}


def remarks(cube: xr.Dataset) -> str:
    overview = analysis.overview(cube)
    spoken = overview[overview.method == "spoken"]
    at_limit = spoken.model[2 * spoken.tracks_at_limit > spoken.tracks].tolist()
    if not at_limit:
        return ""
    return f"In most directions, {some_of(at_limit)} can see a single 8-bit step, which is the display's limit."


def precision_warnings(cube: xr.Dataset) -> list[str]:
    return [
        f"{label} ran in half precision, whose rounding can decide thresholds under about 1 ΔE00. Use fp32."
        for label in cube.model.values[cube.precision.isin(["fp16", "bf16"]).values]
    ]


def _habit_warnings(habits: pd.DataFrame) -> list[str]:
    warnings = []
    for row in habits[habits.biased].itertuples():
        warnings.append(f"{row.model} says “left” in {row.says_left:.0%} of its answers.")
    for row in habits[habits.invalid > 0].itertuples():
        warnings.append(f"{row.model}: {row.invalid} of {row.asked} replies name no side.")
    return warnings


def _table(key: str, frame: pd.DataFrame) -> Table:
    printed = frame[_PRINTED[key]] if key in _PRINTED else None
    return Table(frame, _FORMATS, printed=printed)


def section(store: Store, cube: xr.Dataset) -> Section:
    habits = analysis.reply_habits(cube)
    frames = {
        "overview": analysis.overview(cube),
        "thresholds": analysis.thresholds(cube),
        "lines": analysis.thresholds(cube, kind="line_"),
        "trace": analysis.thresholds(cube, {"trace": "trace_"}),
        "trace_lines": analysis.thresholds(cube, {"trace": "trace_"}, "line_"),
        "replies": habits,
    }
    drawn = {
        "curves": figures.plot_psychometric(cube),
        "ellipses": figures.plot_threshold_ellipses(cube),
        "trials": figures.plot_trials(cube),
    }
    if len(frames["trace"]):
        drawn["trace"] = figures.plot_trace(cube)
    protocol = cube.attrs["protocol"]
    return Section(
        figures=drawn,
        tables={key: _table(key, frame) for key, frame in frames.items() if len(frame)},
        commands=reply_commands(store, {f"psychometric.{key}": value for key, value in protocol.items()}),
        scope=f"task “{protocol['task']}”, {cube.trial.size} trials for each threshold",
        about="The threshold is the colour difference at which a model finds a disc's side 75% of the time.",
        warnings=_habit_warnings(habits),
    )
