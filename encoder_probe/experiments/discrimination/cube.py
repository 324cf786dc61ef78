"""Scores a row's stored measurements: the thresholds of its oddity trials, and the accuracy of its palette search."""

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
_MEASURED_BY_VARIATION = (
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
    """Split … × 3 values into an estimate and the two ends of its interval."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), np.moveaxis(values, -1, 0), strict=True))


def _by_track(values: Floats) -> Floats:
    """Turn round × track × view × … into track × image × …."""
    return values.swapaxes(0, 1).reshape(values.shape[1], -1, *values.shape[3:])


def _by_rung(levels: Floats, values: Floats) -> Floats:
    """Average track × image values within each sixth of a track's images, by their levels."""
    by_level = np.take_along_axis(values, np.argsort(levels, axis=1), axis=1)
    rungs = np.array_split(np.ma.masked_invalid(by_level), _RUNGS, axis=1)
    return np.stack([rung.mean(axis=1).filled(np.nan) for rung in rungs], axis=1)


def _thresholds(images: Images, levels: Floats, shares: Floats, edges: Floats) -> Arrays:
    """Score one decision, from track × image levels and track × image × (1 + unit) shares right."""
    tracks = range(len(levels))
    curves = np.array([Fit.of(levels[track], shares[track]).accuracy() for track in tracks])
    if 0 < images.pictures < LEAST_PICTURES:
        curves[..., 1:] = np.nan  # too few pictures for intervals
    largest = levels.max(axis=1)
    ends = np.array([threshold_interval(curves[track, :, 0], curves[track, :, 1:], largest[track]) for track in tracks])
    by_track = _with_ends("threshold", ends) | {
        "reached": np.isfinite(ends[:, 0]),
        "best_accuracy": curves[..., 0].max(axis=1),
        "accuracy": _by_rung(levels, shares[..., 0]),
    }
    overall = curves[in_pool(edges)].mean(axis=0)
    overall_ends = threshold_interval(overall[:, 0], overall[:, 1:], largest.max())
    return {
        **{name: images.tracks.by_cell(values) for name, values in by_track.items()},
        **_with_ends("overall_threshold", overall_ends),
        "overall_accuracy": overall[:, 0],
        "overall_accuracy_without": overall[:, 1:].astype(np.float32),
    }


def _stacked_by_name(parts: Sequence[Arrays]) -> Arrays:
    return {name: stacked([np.asarray(part[name]) for part in parts]) for name in parts[0]}


def _trial_scores(images: Images, stored: Arrays) -> Arrays:
    levels = _by_track(stored["test_level"].reshape(images.tests.shape))
    edges = stored["edge_level"]
    by_distance = oddity.by_distance(images, stored["test_chord"], stored["reference_chord"], stored["tie"])
    by_readout = oddity.by_readout(images, stored["read_lab"])
    decisions = [_thresholds(images, levels, _by_track(shares), edges) for shares in (by_distance, by_readout)]
    log_levels = np.log(levels.clip(1e-9))
    rung_levels = np.exp(_by_rung(levels, log_levels))  # geometric means
    shuffled = oddity.by_readout(images, stored["shuffled_lab"])
    return _stacked_by_name(decisions) | {
        "level": images.tracks.by_cell(rung_levels),
        "max_level": images.tracks.by_cell(edges),
        "shuffled_accuracy": np.nanmean(shuffled[..., 0]),
    }


def _search_scores(images: Images, stored: Arrays) -> Arrays:
    objects, colors = images.searched.shape
    ties = (stored["tie"], oddity.LAB_TIE)  # of the two decisions
    decisions = []
    for nearest, tie in zip(stored["nearest"][:, :objects], ties, strict=True):
        shares = search.retrieved(nearest, tie)
        if objects < 2:  # there is no other image of the colour to find
            shares = np.full_like(shares, np.nan)
        by_object = shares.diagonal(axis1=1, axis2=2).mean(axis=1)
        ends = _with_ends("top1", search.top1_interval(by_object, colors))
        decisions.append({"confusion": shares.mean(axis=0), "top1_by_object": by_object, **ends})
    return _stacked_by_name(decisions)


def _variation_scores(images: Images, stored: Arrays) -> Arrays:
    scores: Arrays = {}
    if "test_level" in stored:
        with threadpool_limits(1, "blas"):
            scores |= _trial_scores(images, stored)
    if "nearest" in stored:
        scores |= _search_scores(images, stored)
    return scores


def _as_in_the_cube(name: str, values: NDArray[Any], cell_shape: Sequence[int]) -> Arrays:
    """Unfold the cells of a variable that is by track, and split lighter and darker from the other directions."""
    if f"lightness_{name}" not in SCHEMA.stage_variables:
        return {name: values}
    cell_axis = SCHEMA.stage_variables[name].dims.index("chroma") - 1  # a row has no encoder axis

    def unfolded(part: NDArray[Any]) -> NDArray[Any]:
        return part.reshape(*part.shape[:cell_axis], *cell_shape, *part.shape[cell_axis + 1 :])

    in_plane, along_lightness = np.split(values, [-len(SENSES)], axis=cell_axis + 1)
    return {name: unfolded(in_plane), f"lightness_{name}": unfolded(along_lightness)}


def _cell_shape(shared: Shared) -> list[int]:
    return [len(labels) for labels in cell_labels(shared).values()]


def _labels(shared: Shared, measured: Arrays) -> Arrays:
    labels: dict[str, Any] = cell_labels(shared)
    references = references_of(shared)
    labels["reference_lab"] = references.reshape(*_cell_shape(shared), 3)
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
        stored = {name: measured[name][place] for name in _MEASURED_BY_VARIATION if name in measured}
        variations.append(_variation_scores(images, stored))
    scored = measured | _labels(shared, measured)
    for name, values in _stacked_by_name(variations).items():
        scored |= _as_in_the_cube(name, values, _cell_shape(shared))
    return scored
