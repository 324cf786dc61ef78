"""The cube of thresholds. docs/reference/cubes.md describes its variables."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np
import xarray as xr

from encoder_probe.experiments.psychometric import Design
from encoder_probe.experiments.psychometric.staircase import Outcome
from encoder_probe.experiments.psychometric.tracks import (
    MIRROR,
    SITES,
    SPOKEN,
    Track,
    Trial,
    all_trials,
    directions,
    staircase_after,
    trace_plan,
    track_name,
    tracks_of,
)
from encoder_probe.models.vlm.reading import UNSCORED, why_unscored
from encoder_probe.stages.vlm import facts_of_replies
from encoder_probe.stimuli.discs import LINES, SCHEMA, UV_UNIT
from encoder_probe.store.cubes import stable_order
from encoder_probe.store.replies import Failure, Replies
from encoder_probe.store.results import Arrays
from encoder_probe.store.schema import column
from encoder_probe.store.upgrade import FORMAT_VERSION

_LEVELS = ("threshold", "threshold_low", "threshold_high", "level", "min_level", "max_level")
_LOCAL_ONLY = ("mirror_", "trace_")
Values = dict[str, tuple[tuple[str, ...], Any]]  # of one track: each variable's further dimensions, and its values


@dataclass(frozen=True)
class Finished:
    """All that one model has finished."""

    spoken: Replies
    mirror: Replies
    trace: Arrays
    failures: Sequence[Failure]


def _fit(track: Track, trials: Sequence[Trial]) -> dict[str, Any]:
    estimate = staircase_after(track, trials).estimate()
    return {
        "threshold": estimate.threshold,
        "threshold_low": estimate.low,
        "threshold_high": estimate.high,
        "reached": estimate.reached,
        "at_limit": estimate.at_limit,
        "slope": estimate.slope,
        "lapse": estimate.lapse,
    }


def _names_a_side(trial: Trial) -> bool:
    return trial.outcome in (Outcome.WRONG, Outcome.RIGHT)


def _said_left(trial: Trial) -> bool:
    is_on_left = trial.side == "left"
    return is_on_left if trial.outcome == Outcome.RIGHT else not is_on_left


def _staircase(track: Track, trials: Sequence[Trial]) -> Values:
    by_trial = {
        "level": [track.ladder.levels[trial.rung] for trial in trials],
        "correct": [float(trial.outcome) if _names_a_side(trial) else np.nan for trial in trials],
        "on_left": [trial.side == "left" for trial in trials],
    }
    fit: Values = {name: ((), value) for name, value in _fit(track, trials).items()}
    return fit | {name: (("trial",), values) for name, values in by_trial.items()}


def _trace(track: Track, design: Design, arrays: Arrays) -> Values:
    rungs, sides = trace_plan(track, design.trials)
    right = arrays[f"{track.name} right"]  # site × image
    fits = []
    for at_site in right:
        outcomes = [Outcome(int(is_right)) for is_right in at_site]
        trials = [Trial(*fields) for fields in zip(rungs, sides, outcomes, strict=True)]
        fits.append(_fit(track, trials))
    by_site: dict[str, Any] = {}
    for name in ("threshold", "threshold_low", "threshold_high", "reached", "at_limit"):
        by_site[name] = [fit[name] for fit in fits]
    by_site["accuracy"] = right.mean(axis=1)
    by_site["shuffled"] = arrays[f"{track.name} shuffled"]
    return {name: (("site",), values) for name, values in by_site.items()}


def _level_range(track: Track) -> Values:
    return {"min_level": ((), track.ladder.levels[0]), "max_level": ((), track.ladder.levels[-1])}


def _laid_out(design: Design, prefix: str, of_track: Callable[[Track], Values]) -> dict[str, Any]:
    """Lay the tracks' values out along chroma, hue and direction.

    Those of the confusion lines lie along `line`, in variables with `line_` in their names.
    """
    by_track = {name: of_track(track) for name, track in tracks_of(design).items()}
    cells = [track_name(*cell) for cell in product(design.chromas, design.hues, directions(design))]
    lines = [line for line in LINES if line in by_track]
    shape = (len(design.chromas), len(design.hues), design.directions)
    variables: dict[str, Any] = {}
    for name, (dims, _) in by_track[cells[0]].items():
        by_cell = np.array([by_track[cell][name][1] for cell in cells])
        variables[prefix + name] = (("chroma", "hue", "direction", *dims), by_cell.reshape(shape + by_cell.shape[1:]))
        if lines:
            by_line = np.array([by_track[line][name][1] for line in lines])
            if name in _LEVELS:
                by_line = by_line * UV_UNIT
            variables[f"{prefix}line_{name}"] = (("line", *dims), by_line)
    return variables


def _total(values: Iterable[float | None]) -> float:
    """Add values up. The sum is NaN if any is unknown."""
    return float(np.array(list(values), dtype=float).sum())


def _row(design: Design, row: Finished) -> xr.Dataset:
    spoken = all_trials(design, SPOKEN, row.spoken)
    replies = row.spoken.values()
    variables = _laid_out(design, "", lambda track: _staircase(track, spoken[track.name]))
    if row.mirror:
        mirror = all_trials(design, MIRROR, row.mirror)
        variables |= _laid_out(design, "mirror_", lambda track: _staircase(track, mirror[track.name]))
    if row.trace:
        variables |= _laid_out(design, "trace_", lambda track: _trace(track, design, row.trace))
    trials = list(chain.from_iterable(spoken.values()))
    said_left = [_said_left(trial) for trial in trials if _names_a_side(trial)]
    causes = Counter(map(why_unscored, replies))
    variables |= {
        "asked": len(trials),
        "says_left": np.mean(said_left) if said_left else np.nan,
        "invalid": sum(trial.outcome == Outcome.INVALID for trial in trials),
        **{cause: causes[cause] for cause in UNSCORED},
        "seconds": _total(reply.seconds for reply in replies),
        "cost": _total(reply.cost for reply in replies) + sum(failure.cost or 0 for failure in row.failures),
    }
    return xr.Dataset(variables)


def _local_only(row: xr.Dataset) -> list[str]:
    """List a row's variables that only a local model has."""
    return [str(name) for name in row if str(name).startswith(_LOCAL_ONLY)]


def _stored_row(cube: xr.Dataset, label: str) -> xr.Dataset:
    """Take a row's variables as `_row` gives them."""
    by_model = [name for name in cube if "model" in cube[name].dims]
    row = cube[by_model].sel(model=label)
    row = row.drop_vars(list(row.coords))
    return row.drop_vars([name for name in _local_only(row) if row[name].isnull().all()])


def _stacked(rows: list[xr.Dataset]) -> xr.Dataset:
    for row in rows:
        # What only some models have is NaN for the others, and so is never a bool.
        row.update({name: row[name].astype(float) for name in _local_only(row)})
    cube = xr.concat(rows, "model", data_vars="all", fill_value=np.nan)
    return cube.transpose("model", "site", ..., missing_dims="ignore")


def build_cube(design: Design, rows: Mapping[str, Finished], previous: xr.Dataset | None = None) -> xr.Dataset:
    """Build the cube. Whatever the `previous` cube has and the rows' files have lost is kept."""
    by_label = {}
    facts = {}
    for label, row in rows.items():
        by_label[label] = _row(design, row)
        facts[label] = facts_of_replies([(reply, SCHEMA) for reply in row.spoken.values()])
    fact_names = list(next(iter(facts.values())))

    stored_labels = []
    if previous is not None:
        stored_labels = list(previous.model.values)
        stored_facts = [name for name in fact_names if name in previous.coords]
        for label in stored_labels:
            stored = _stored_row(previous, label)
            by_label[label] = by_label.get(label, stored).merge(stored, compat="override", join="exact")
            if label not in facts:
                facts[label] = {name: previous[name].sel(model=label).item() for name in stored_facts}

    labels = stable_order(stored_labels, by_label)
    cube = _stacked([by_label[label] for label in labels])
    coords: dict[str, Any] = {"model": column(labels)}
    for name in fact_names:
        coords[name] = ("model", column([facts[label].get(name, "") for label in labels]))
    coords["chroma"] = np.array(design.chromas, dtype=float)
    coords["hue"] = np.array(design.hues, dtype=float)
    coords["direction"] = directions(design)
    if "line" in cube.dims:
        coords["line"] = column(list(LINES))
    if "site" in cube.dims:
        coords["site"] = column(list(SITES))
    cube = cube.assign(_laid_out(design, "", _level_range)).assign_coords(coords)
    return cube.assign_attrs(format_version=FORMAT_VERSION, protocol=design.to_json())
