"""Finds the training curves in a cube: which checkpoints belong to one run, and at which step or epoch each lies.

A row's `series` names its run, but one pattern of paths may have matched several runs. Those are told apart here.
"""

from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from encoder_probe.models.weights.checkpoint_paths import read_name, split
from encoder_probe.scores.controls import text_of

_COLUMNS = ["series", "encoder", "unit", "at"]


def _series_by_file_name(checkpoints: pd.DataFrame) -> "pd.Series[str]":
    """Split each series whose files have several stems: plain-100 and jitter-100 in one folder are of two runs."""
    series = checkpoints.series
    stems = checkpoints.weights.map(lambda weights: read_name(split(weights)[0]).stem).astype(str)
    files_with_stem = checkpoints.groupby(["series", stems]).weights.transform("nunique")
    stems = stems.where(files_with_stem > 1)  # a single file, such as best.pt, is no run of its own
    has_several_stems = stems.groupby(series).transform("nunique") > 1
    return series.mask(has_several_stems & stems.notna(), series + " (" + stems + ")")


def _path_parts(checkpoints: pd.DataFrame) -> list[list[str]]:
    """List the parts of each path that may tell runs apart: its folders, and then the run in its file's name.

    Of a folder that states a step or an epoch, only the run in its name counts.
    """
    paths = [split(str(weights))[0] for weights in checkpoints.weights]
    counters = [{step, epoch} for step, epoch in zip(checkpoints.step, checkpoints.epoch, strict=True)]
    parts: list[list[str]] = [[] for _ in paths]
    for folders in zip_longest(*(path.parent.parts for path in paths), fillvalue=""):  # one depth at a time
        names = [read_name(Path(folder)) for folder in folders]
        # A bare number, as in exp1, is a step only if it is one for every checkpoint.
        are_steps = all(name.number in counters[row] for row, name in enumerate(names))
        for row, name in enumerate(names):
            states_step = are_steps or name.step is not None or name.epoch is not None
            parts[row].append(name.run if states_step else folders[row])
    for row, path in enumerate(paths):
        parts[row].append(read_name(path).run)
    return parts


def _series_by_folder(checkpoints: pd.DataFrame) -> "pd.Series[str]":
    """Split one series by its folders: a/last.pt and b/last.pt are of two runs, even if they stopped at other steps.

    A series that the user named stays whole.
    """
    series = checkpoints.series.iloc[0]
    label = series.partition(" (")[0]
    is_from_label = checkpoints.encoder.str.startswith(f"{label}@").all()
    if "*" not in series and not is_from_label:
        return checkpoints.series
    paths = _path_parts(checkpoints)
    differing_depths = [depth for depth, parts in enumerate(zip(*paths, strict=True)) if len(set(parts)) > 1]
    names = []
    for parts in paths:
        run = "/".join(parts[depth] for depth in differing_depths if parts[depth])
        names.append(f"{series} ({run})" if run else series)
    return pd.Series(names, checkpoints.index)


def curve_rows(cube: xr.Dataset) -> pd.DataFrame:
    """List the checkpoints that lie on a curve, in the order of training: series, encoder, unit and at.

    A run goes by steps, or by epochs if more of its checkpoints have an epoch. A curve needs at least two points.
    """
    if not {"weights", "step", "epoch"} <= set(cube.variables):
        return pd.DataFrame(columns=_COLUMNS)
    series = text_of(cube, "series")
    if (series == "").all():
        return pd.DataFrame(columns=_COLUMNS)
    rows = pd.DataFrame({name: cube[name].values for name in ("encoder", "weights", "step", "epoch")})
    rows = rows.assign(series=series.values).query("series != ''")
    rows = rows.assign(series=_series_by_file_name(rows))
    rows = rows.assign(series=pd.concat(_series_by_folder(checkpoints) for _, checkpoints in rows.groupby("series")))

    counts = rows.groupby("series")[["step", "epoch"]].transform("count")
    by_step = counts.step >= counts.epoch
    rows = rows.assign(unit=np.where(by_step, "step", "epoch"), at=rows.step.where(by_step, rows.epoch))
    rows = rows.dropna(subset="at").sort_values(["series", "at"], kind="stable")
    points_in_series = rows.groupby("series")["at"].transform("nunique")
    return rows.loc[points_in_series > 1, _COLUMNS]
