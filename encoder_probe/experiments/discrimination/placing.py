"""Chooses the levels of a round, in ΔE00, for each track."""

from collections.abc import Sequence

import numpy as np

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.discrimination import LEAST_LEVEL
from encoder_probe.experiments.discrimination.psychometric import Fit, crossing
from encoder_probe.experiments.discrimination.tracks import in_pool
from encoder_probe.stimuli.draws import stream, uniform

_KEY = 4  # of the random stream
_SPREAD = 0.6  # in the log level, to either side of an overall threshold


def survey(edges: Floats, count: int) -> Floats:
    """Give track × view levels from the least to each track's edge. They are closer together where they are larger."""
    shares = np.linspace(0, 1, count) ** 0.6
    return LEAST_LEVEL * (edges.clip(LEAST_LEVEL) / LEAST_LEVEL)[:, None] ** shares


def _for_decision(levels: Floats, shares: Floats, edges: Floats, count: int) -> Floats:
    """Put half of the levels where a track's own threshold may be, and half around the overall threshold."""
    fits = []
    for track in range(len(edges)):
        fits.append(Fit.of(levels[:, track].ravel(), shares[:, track].reshape(-1, 1), per_gap=3))
    curves = np.array([fit.accuracy()[:, 0] for fit in fits])
    overall = crossing(curves[in_pool(edges)].mean(axis=0))
    half = count // 2
    offsets = (np.arange(half) + 0.5) / half
    near_overall = np.minimum(overall, edges)[:, None] * np.exp(_SPREAD * (2 * offsets - 1))
    near_each_track = [fit.likely_thresholds(count - half) for fit in fits]
    return np.hstack([near_each_track, near_overall])


def near_thresholds(levels: Floats, shares_by_decision: Sequence[Floats], edges: Floats) -> Floats:
    """Give track × view levels, from the round × track × view levels so far and each decision's shares right.

    The decisions divide a round's views between them.
    """
    views_by_decision = np.array_split(range(levels.shape[2]), len(shares_by_decision))
    wanted = []
    for shares, views in zip(shares_by_decision, views_by_decision, strict=True):
        wanted.append(_for_decision(levels, shares, edges, len(views)))
    return np.minimum(np.hstack(wanted), edges[:, None])


def shuffled(levels: Floats, seed: int, round_number: int) -> Floats:
    """Give a track's levels to its views at random, so that no picture always gets the same one."""
    draws = uniform(stream(seed, _KEY, round_number), *levels.shape)
    return np.take_along_axis(levels, np.argsort(draws, axis=1), axis=1)
