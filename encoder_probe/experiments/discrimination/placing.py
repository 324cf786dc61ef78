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
    fits = [Fit.of(levels[:, track].ravel(), shares[:, track].reshape(-1, 1), 3) for track in range(len(edges))]
    curves = np.array([fit.accuracy()[:, 0] for fit in fits])
    overall = crossing(curves[in_pool(edges)].mean(axis=0))
    around = count // 2
    offsets = (np.arange(around) + 0.5) / around
    near_overall = np.minimum(overall, edges)[:, None] * np.exp(_SPREAD * (2 * offsets - 1))
    return np.hstack([[fit.likely_thresholds(count - around) for fit in fits], near_overall])


def near_thresholds(levels: Floats, shares: Sequence[Floats], edges: Floats) -> Floats:
    """Give track × view levels, from the round × track × view levels so far and each decision's shares right."""
    counts = [len(part) for part in np.array_split(range(levels.shape[2]), len(shares))]
    wanted = [_for_decision(levels, each, edges, count) for each, count in zip(shares, counts, strict=True)]
    return np.minimum(np.hstack(wanted), edges[:, None])


def shuffled(levels: Floats, seed: int, round_number: int) -> Floats:
    """Give a track's levels to its views at random, so that no picture always gets the same one."""
    order = np.argsort(uniform(stream(seed, _KEY, round_number), *levels.shape), axis=1)
    return np.take_along_axis(levels, order, axis=1)
