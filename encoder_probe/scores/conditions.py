"""Rows that share a `group` are runs of one condition. Any other row is a condition by itself."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.spaces import Floats
from encoder_probe.model_spec import size_mark
from encoder_probe.scores.controls import control_pairs, named_controls, text_of
from encoder_probe.scores.runs import Runs
from encoder_probe.scores.series import curve_rows
from encoder_probe.store.schema import column
from encoder_probe.wording import some_of

_FEW_RUNS = {
    1: "One run only, so the interval says nothing of other runs",
    2: "Two runs only, which widens the interval",
}


def has_groups(cube: xr.Dataset) -> bool:
    return bool((text_of(cube, "group") != "").any())


def groups_of(cube: xr.Dataset) -> "pd.Series[str]":
    """Give each row's group. Rows at different image sizes are not repeats, so each size is a separate group."""
    groups = text_of(cube, "group")
    if "input_size" not in cube.variables:
        return groups
    marks = pd.Series([size_mark(size) for size in cube.input_size.values], groups.index)
    has_several_sizes = marks.groupby(groups).transform("nunique") > 1
    return groups.mask(has_several_sizes & (groups != ""), groups + marks)


def conditions_of(cube: xr.Dataset) -> "pd.Series[str]":
    """Name each row's condition. The checkpoints of one run are not repeats, so each step is a condition."""
    groups = groups_of(cube)
    names = groups.copy()
    if has_groups(cube):
        for point in curve_rows(cube).to_dict("records"):
            names[point["encoder"]] += f" ({point['unit']} {point['at']:.0f})"
    labels = groups.index.to_series()
    names_if_ungrouped = labels.mask(labels.isin(names), labels + " (one model)")  # a group may have the same name
    return names.where(groups != "", names_if_ungrouped)


def rows_of(cube: xr.Dataset) -> dict[str, list[int]]:
    """Give the positions in the cube of each condition's rows."""
    names = conditions_of(cube).to_numpy()
    return {name: np.flatnonzero(names == name).tolist() for name in dict.fromkeys(names)}


def pooled(cube: xr.Dataset, scores: Sequence[str]) -> xr.Dataset:
    """Make one row for each condition, with its number of `runs`.

    The variables in `scores` are averaged over the runs. All others are taken from the first run.
    """
    rows = rows_of(cube)
    first_runs = [places[0] for places in rows.values()]
    conditions = cube.isel(encoder=first_runs).assign_coords(encoder=column(list(rows)))
    if len(rows) < cube.encoder.size:
        for name in scores:
            means = [cube[name].isel(encoder=places).mean("encoder").values for places in rows.values()]
            conditions[name] = conditions[name].copy(data=np.stack(means))
    return conditions.assign(runs=("encoder", [len(places) for places in rows.values()]))


def runs_of(cube: xr.Dataset, by_unit: Floats, names: Sequence[str], solver_error: Floats) -> Runs:
    """Gather row × unit scores, and each row's error from the solver, into these conditions."""
    rows = rows_of(cube)
    scores = [by_unit[rows[name]] for name in names]
    errors = [solver_error[rows[name]].mean() for name in names]
    return Runs.of(scores, errors)


def condition_pairs(cube: xr.Dataset) -> list[tuple[str, str]]:
    """Pair each trained condition with its controls."""
    names = conditions_of(cube)
    pairs = [(names[label], names[control]) for label, control in control_pairs(cube)]
    return [(name, control) for name, control in dict.fromkeys(pairs) if name != control]


def condition_warnings(cube: xr.Dataset) -> list[str]:
    """Warn of groups with few runs, and of named controls that cannot be used."""
    warnings = []
    is_grouped = text_of(cube, "group") != ""
    run_counts = conditions_of(cube)[is_grouped].value_counts()
    for runs, warning in _FEW_RUNS.items():
        if names := list(run_counts.index[run_counts == runs]):
            warnings.append(f"{warning}: {some_of(names)}.")

    absent_controls = set(text_of(cube, "control")) - {"", *cube.encoder.values}
    for label in sorted(absent_controls):
        warnings.append(f"The control {label} has no row here, so nothing is compared with it.")

    if unmatched := [label for label, control in named_controls(cube).items() if not control]:
        why = "has another image size than its pretrained control, so they are not compared"
        warnings.append(f"{some_of(unmatched)} {why}. Measure both with the same input_size.")
    return warnings
