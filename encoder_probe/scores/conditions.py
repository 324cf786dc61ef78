"""Rows that share a `group` are runs of one condition. Any other row is a condition by itself."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.color.spaces import Floats
from encoder_probe.model_spec import size_mark
from encoder_probe.models.weights.checkpoint_paths import read_name, split
from encoder_probe.scores.controls import control_pairs, named_controls, text_of
from encoder_probe.scores.runs import Runs
from encoder_probe.store.schema import column
from encoder_probe.wording import some_of


def _run_parts(rows: pd.DataFrame) -> list[list[str]]:
    """List the folders of each checkpoint's path, less the steps that they state, and then the run in its name."""
    paths = [split(str(weights))[0] for weights in rows.weights]
    counters = [{step, epoch} for step, epoch in zip(rows.step, rows.epoch, strict=True)]
    parts: list[list[str]] = [[] for _ in paths]
    for folders in zip_longest(*(path.parent.parts for path in paths), fillvalue=""):
        names = [read_name(Path(folder)) for folder in folders]
        # A bare number, as in exp1, is a step only if it is one for every checkpoint.
        are_steps = all(name.number in each for name, each in zip(names, counters, strict=True))
        for row, name in enumerate(names):
            states_step = are_steps or name.step is not None or name.epoch is not None
            parts[row].append(name.run if states_step else folders[row])
    return [[*folders, read_name(path).run] for folders, path in zip(parts, paths, strict=True)]


def _by_run(rows: pd.DataFrame) -> "pd.Series[str]":
    """Name the runs among one series' checkpoints: each folder is one. A series that the user named stays whole."""
    series = rows.series.iloc[0]
    is_from_label = rows.encoder.str.startswith(f"{series.partition(' (')[0]}@").all()
    if "*" not in series and not is_from_label:
        return rows.series
    paths = _run_parts(rows)
    differing = [place for place, parts in enumerate(zip(*paths, strict=True)) if len(set(parts)) > 1]
    runs = ["/".join(filter(None, (parts[place] for place in differing))) for parts in paths]
    return pd.Series([f"{series} ({run})" if run else series for run in runs], rows.index)


def curve_rows(cube: xr.Dataset) -> pd.DataFrame:
    """List the checkpoints on a curve. A run goes by epochs where more of its checkpoints have one."""
    if not {"weights", "step", "epoch"} <= set(cube.variables) or (series := text_of(cube, "series")).eq("").all():
        return pd.DataFrame(columns=["series", "encoder", "unit", "at"])
    rows = pd.DataFrame({name: cube[name].values for name in ("encoder", "weights", "step", "epoch")})
    rows = rows.assign(series=series.values).query("series != ''")
    # Files such as plain-100 and jitter-100 in one folder are of two runs.
    stem = rows.weights.map(lambda weights: read_name(split(weights)[0]).stem).astype(str)
    stem = stem.where(rows.groupby(["series", stem]).weights.transform("nunique") > 1)
    is_split = stem.groupby(rows.series).transform("nunique") > 1
    rows = rows.assign(series=rows.series.mask(is_split & stem.notna(), rows.series + " (" + stem + ")"))
    # So are a/last.pt and b/last.pt, though one pattern matches both and they may have stopped at other steps.
    rows = rows.assign(series=pd.concat(_by_run(own) for _, own in rows.groupby("series")))
    counts = rows.groupby("series")[["step", "epoch"]].transform("count")
    by_step = counts.step >= counts.epoch
    rows = rows.assign(unit=np.where(by_step, "step", "epoch"), at=rows.step.where(by_step, rows.epoch))
    rows = rows.dropna(subset="at").sort_values(["series", "at"], kind="stable")
    return rows.loc[rows.groupby("series")["at"].transform("nunique") > 1, ["series", "encoder", "unit", "at"]]


def has_groups(cube: xr.Dataset) -> bool:
    return bool((text_of(cube, "group") != "").any())


def groups_of(cube: xr.Dataset) -> "pd.Series[str]":
    """Give each row's group. Rows of different image sizes are no repeats, so each size is a group of its own."""
    groups = text_of(cube, "group")
    if "input_size" not in cube.variables:
        return groups
    marks = pd.Series([size_mark(each) for each in cube.input_size.values], groups.index)
    has_several = marks.groupby(groups).transform("nunique") > 1
    return groups.mask(has_several & (groups != ""), groups + marks)


def conditions_of(cube: xr.Dataset) -> "pd.Series[str]":
    """Name each row's condition. The checkpoints of one run are no repeats, so each step is a condition."""
    groups = groups_of(cube)
    names = groups.copy()
    if has_groups(cube):
        for point in curve_rows(cube).to_dict("records"):
            names[point["encoder"]] += f" ({point['unit']} {point['at']:.0f})"
    alone = groups.index.to_series()
    return names.where(groups != "", alone.mask(alone.isin(names), alone + " (one model)"))


def rows_of(cube: xr.Dataset) -> dict[str, list[int]]:
    """Give the places of each condition's rows."""
    names = conditions_of(cube).to_numpy()
    return {name: np.flatnonzero(names == name).tolist() for name in dict.fromkeys(names)}


def pooled(cube: xr.Dataset, scores: Sequence[str]) -> xr.Dataset:
    """Make a row for each condition, with the mean of these variables, its `runs`, and all else from its first run."""
    rows = rows_of(cube)
    found = cube.isel(encoder=[each[0] for each in rows.values()]).assign_coords(encoder=column(list(rows)))
    for name in scores if len(rows) < cube.encoder.size else ():
        means = [cube[name].isel(encoder=each).mean("encoder").values for each in rows.values()]
        found[name] = found[name].copy(data=np.stack(means))
    return found.assign(runs=("encoder", list(map(len, rows.values()))))


def runs_of(cube: xr.Dataset, by_unit: Floats, names: Sequence[str], solver_error: Floats) -> Runs:
    """Gather row × unit scores, and each row's error from the solver, into these conditions."""
    rows = rows_of(cube)
    return Runs.of((by_unit[rows[name]] for name in names), [solver_error[rows[name]].mean() for name in names])


def condition_pairs(cube: xr.Dataset) -> list[tuple[str, str]]:
    """Pair each trained condition with its controls."""
    names = conditions_of(cube)
    pairs = ((names[label], names[control]) for label, control in control_pairs(cube))
    return list(dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]))


def condition_warnings(cube: xr.Dataset) -> list[str]:
    sizes = conditions_of(cube)[text_of(cube, "group") != ""].value_counts()
    few = {1: "One run only, so the interval says nothing of other runs", 2: "Two runs only, which widens the interval"}
    warnings = [f"{why}: {some_of(own)}." for size, why in few.items() if (own := list(sizes.index[sizes == size]))]
    absent = set(text_of(cube, "control")) - {"", *cube.encoder.values}
    warnings += [f"The control {label} has no row here, so nothing is compared with it." for label in sorted(absent)]
    if unmatched := [label for label, control in named_controls(cube).items() if not control]:
        why = "has another image size than its pretrained control, so they are not compared"
        warnings.append(f"{some_of(unmatched)} {why}. Measure both with the same input_size.")
    return warnings
