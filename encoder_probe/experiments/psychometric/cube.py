"""The cube of thresholds. docs/reference/cubes.md describes its variables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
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
    found = staircase_after(track, trials).estimate()
    interval = {"threshold": found.threshold, "threshold_low": found.low, "threshold_high": found.high}
    return interval | {name: getattr(found, name) for name in ("reached", "at_limit", "slope", "lapse")}


def _staircase(track: Track, trials: Sequence[Trial]) -> Values:
    by_trial = {
        "level": [track.ladder.levels[trial.rung] for trial in trials],
        "correct": [float(trial.outcome) if trial.outcome <= Outcome.RIGHT else np.nan for trial in trials],
        "on_left": [trial.side == "left" for trial in trials],
    }
    fit: Values = {name: ((), value) for name, value in _fit(track, trials).items()}
    return fit | {name: (("trial",), values) for name, values in by_trial.items()}


def _trace(track: Track, design: Design, arrays: Arrays) -> Values:
    plan = list(zip(*trace_plan(track, design.trials), strict=True))
    right = arrays[f"{track.name} right"]
    fits = [_fit(track, [Trial(*shown, Outcome(int(x))) for shown, x in zip(plan, row, strict=True)]) for row in right]
    values: dict[str, Any] = {name: [fit[name] for fit in fits] for name in fits[0] if name not in ("slope", "lapse")}
    values |= {"accuracy": right.mean(axis=1), "shuffled": arrays[f"{track.name} shuffled"]}
    return {name: (("site",), each) for name, each in values.items()}


def _laid_out(design: Design, prefix: str, of_track: Callable[[Track], Values]) -> dict[str, Any]:
    """Lay the tracks out along chroma, hue and direction; and with `line_` in their names, along the
    confusion lines.
    """
    tracks = tracks_of(design)
    found = {name: of_track(track) for name, track in tracks.items()}
    variables: dict[str, Any] = {}
    cells = [track_name(*cell) for cell in product(design.chromas, design.hues, directions(design))]
    shape = (len(design.chromas), len(design.hues), design.directions)
    for name, (dims, _) in found[cells[0]].items():
        values = np.array([found[cell][name][1] for cell in cells])
        variables[prefix + name] = (("chroma", "hue", "direction", *dims), values.reshape(shape + values.shape[1:]))
        if lines := [found[line][name][1] for line in LINES if line in tracks]:
            variables[f"{prefix}line_{name}"] = (
                ("line", *dims),
                np.array(lines) * UV_UNIT if name in _LEVELS else lines,
            )
    return variables


def _total(values: Iterable[float | None]) -> float:
    """Add them up, to NaN if any is unknown."""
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
    trials = [trial for each in spoken.values() for trial in each]
    sides = [(trial.side == "left") == trial.outcome for trial in trials if trial.outcome <= Outcome.RIGHT]
    variables |= {
        "asked": len(trials),
        "says_left": np.mean(sides) if sides else np.nan,
        "invalid": sum(trial.outcome == Outcome.INVALID for trial in trials),
        **{cause: sum(why_unscored(reply) == cause for reply in replies) for cause in UNSCORED},
        "seconds": _total(reply.seconds for reply in replies),
        "cost": _total(reply.cost for reply in replies) + sum(failure.cost or 0 for failure in row.failures),
    }
    return xr.Dataset(variables)


def _stored_row(cube: xr.Dataset, label: str) -> xr.Dataset:
    """Take a row's variables as `_row` gives them."""
    row = cube[[name for name in cube if "model" in cube[name].dims]].sel(model=label)
    row = row.drop_vars(list(row.coords))
    return row.drop_vars([name for name in row if str(name).startswith(_LOCAL_ONLY) and row[name].isnull().all()])


def build_cube(design: Design, rows: Mapping[str, Finished], previous: xr.Dataset | None = None) -> xr.Dataset:
    """Keep what `previous` has and the rows' files have lost."""
    by_label = {label: _row(design, row) for label, row in rows.items()}
    facts = {label: facts_of_replies([(reply, SCHEMA) for reply in row.spoken.values()]) for label, row in rows.items()}
    keys = list(next(iter(facts.values())))
    stored = () if previous is None else previous.model.values
    for label in stored:
        assert previous is not None
        kept = _stored_row(previous, label)
        by_label[label] = by_label.get(label, kept).merge(kept, compat="override", join="exact")
        facts.setdefault(label, {key: previous[key].sel(model=label).item() for key in keys if key in previous.coords})
    labels = stable_order(stored, by_label)
    found = [by_label[label] for label in labels]
    # What only some models have is NaN for the others, and so is never a bool.
    for each in found:
        each.update({name: each[name].astype(float) for name in each if str(name).startswith(_LOCAL_ONLY)})
    cube = xr.concat(found, "model", data_vars="all", fill_value=np.nan).transpose(
        "model", "site", ..., missing_dims="ignore"
    )
    ranges = _laid_out(
        design,
        "",
        lambda track: {"min_level": ((), track.ladder.levels[0]), "max_level": ((), track.ladder.levels[-1])},
    )
    coords = {
        "model": column(labels),
        **{key: ("model", column([facts[label].get(key, "") for label in labels])) for key in keys},
        "chroma": np.array(design.chromas, dtype=float),
        "hue": np.array(design.hues, dtype=float),
        "direction": directions(design),
    }
    coords |= {dim: column(list(names)) for dim, names in (("line", LINES), ("site", SITES)) if dim in cube.dims}
    return (
        cube.assign(ranges).assign_coords(coords).assign_attrs(format_version=FORMAT_VERSION, protocol=design.to_json())
    )
