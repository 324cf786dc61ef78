"""Scores what a row has stored: the thresholds from its lengths and readings, and the search from its nearest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.discrimination import DECISIONS, SCHEMA, SENSES, oddity, search
from encoder_probe.experiments.discrimination.images import LEAST_PICTURES, Images
from encoder_probe.experiments.discrimination.psychometric import LEVELS, Fit, threshold_interval
from encoder_probe.experiments.discrimination.tracks import Shared, cell_labels, directions_of, in_pool, references_of
from encoder_probe.store.results import Arrays
from encoder_probe.store.schema import stacked

_RUNGS = 6  # groups of a track's images, by their levels
_OF_VARIATIONS = (
    "tie",
    "test_level",
    "test_chord",
    "reference_chord",
    "read_lab",
    "shuffled_lab",
    "edge_level",
    "nearest",
)


def _with_ends(name: str, values: Floats) -> Arrays:
    """Name the three along the last axis."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), np.moveaxis(values, -1, 0), strict=True))


def _by_track(values: Floats) -> Floats:
    """Turn round × track × view × … into track × image × …."""
    return values.swapaxes(0, 1).reshape(values.shape[1], -1, *values.shape[3:])


def _by_rung(levels: Floats, values: Floats) -> Floats:
    """Average track × image values within each sixth of a track's images, by their levels."""
    in_order = np.ma.masked_invalid(np.take_along_axis(values, np.argsort(levels, axis=1), axis=1))
    return np.stack([part.mean(axis=1).filled(np.nan) for part in np.array_split(in_order, _RUNGS, axis=1)], axis=1)


def _thresholds(images: Images, levels: Floats, shares: Floats, edges: Floats) -> Arrays:
    """Score one decision, from track × image levels and track × image × (1 + unit) shares right."""
    curves = np.array([Fit.of(*track).accuracy() for track in zip(levels, shares, strict=True)])
    if 0 < images.pictures < LEAST_PICTURES:
        curves[..., 1:] = np.nan
    largest = levels.max(axis=1)
    ends = np.array(
        [threshold_interval(each[:, 0], each[:, 1:], most) for each, most in zip(curves, largest, strict=True)]
    )
    of_tracks = _with_ends("threshold", ends) | {
        "reached": np.isfinite(ends[:, 0]),
        "best_accuracy": curves[..., 0].max(axis=1),
        "accuracy": _by_rung(levels, shares[..., 0]),
    }
    overall = curves[in_pool(edges)].mean(axis=0)
    return {
        **{name: images.tracks.by_cell(values) for name, values in of_tracks.items()},
        **_with_ends("overall_threshold", threshold_interval(overall[:, 0], overall[:, 1:], largest.max())),
        "overall_accuracy": overall[:, 0],
        "overall_accuracy_without": overall[:, 1:].astype(np.float32),
    }


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: stacked([np.asarray(part[name]) for part in parts]) for name in parts[0]}


def _of_trials(images: Images, stored: Arrays) -> Arrays:
    levels = _by_track(stored["test_level"].reshape(images.tests.shape))
    by_distance = oddity.by_distance(images, stored["test_chord"], stored["reference_chord"], stored["tie"])
    by_readout = oddity.by_readout(images, stored["read_lab"])
    decisions = [
        _thresholds(images, levels, _by_track(each), stored["edge_level"]) for each in (by_distance, by_readout)
    ]
    return _joined(decisions) | {
        "level": images.tracks.by_cell(np.exp(_by_rung(levels, np.log(levels.clip(1e-9))))),
        "max_level": images.tracks.by_cell(stored["edge_level"]),
        "shuffled_accuracy": np.nanmean(oddity.by_readout(images, stored["shuffled_lab"])[..., 0]),
    }


def _of_search(images: Images, stored: Arrays) -> Arrays:
    objects, colors = images.searched.shape
    decisions = []
    for nearest, tie in zip(stored["nearest"][:, :objects], (stored["tie"], oddity.LAB_TIE), strict=True):
        shares = search.retrieved(nearest, tie) * (1 if objects > 1 else np.nan)  # one object has nothing to find
        by_object = shares.diagonal(axis1=1, axis2=2).mean(axis=1)
        ends = _with_ends("top1", search.top1_interval(by_object, colors))
        decisions.append({"confusion": shares.mean(axis=0), "top1_by_object": by_object, **ends})
    return _joined(decisions)


def _as_in_the_cube(name: str, values: NDArray[Any], cells: Sequence[int]) -> Arrays:
    """Unfold the cells of a track's variable, and set lighter and darker apart."""
    if f"lightness_{name}" not in SCHEMA.own:
        return {name: values}
    axis = SCHEMA.own[name].dims.index("chroma") - 1
    parts = np.split(values, [-len(SENSES)], axis + 1)
    shaped = (each.reshape(*each.shape[:axis], *cells, *each.shape[axis + 1 :]) for each in parts)
    return dict(zip((name, f"lightness_{name}"), shaped, strict=True))


def _labels(shared: Shared, measured: Arrays) -> Arrays:
    labels: dict[str, Any] = cell_labels(shared)
    references = references_of(shared)
    labels["reference_lab"] = references.reshape(*map(len, labels.values()), 3)
    labels |= {"variation": shared["variations"], "decision": DECISIONS}
    if "test_level" in measured:
        labels |= {"direction": directions_of(shared), "sense": SENSES, "delta_e": LEVELS}
    if "nearest" in measured:
        labels |= {"color": labels["reference"], "retrieved": labels["reference"], "color_lab": references}
    return {name: np.array(values) for name, values in labels.items()}


def with_scores(measured: Arrays, shared: Shared) -> Arrays:
    """Add the scores to a row's arrays. A row of the earlier method was scored as it was measured."""
    if "tie" not in measured:
        return measured
    variations = []
    for place, variation in enumerate(shared["variations"]):
        images = Images.of(shared, variation)
        stored = {name: measured[name][place] for name in _OF_VARIATIONS if name in measured}
        with threadpool_limits(1, "blas"):
            of_trials = _of_trials(images, stored) if "test_level" in stored else {}
        variations.append(of_trials | (_of_search(images, stored) if "nearest" in stored else {}))
    scored = measured | _labels(shared, measured)
    cells = [len(each) for each in cell_labels(shared).values()]
    for name, values in _joined(variations).items():
        scored |= _as_in_the_cube(name, values, cells)
    return scored
