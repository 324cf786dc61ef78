"""A search in a catalogue that has every object in every colour of a palette. Each image looks for its nearest."""

import numpy as np
from scipy.special import stdtrit

from encoder_probe.color.spaces import Floats
from encoder_probe.experiments.discrimination.oddity import lengths
from encoder_probe.scores.stats import ALPHA, MIN_UNITS, share_interval

_QUERIES_AT_ONCE = 500


def nearest_by_color(points: Floats) -> Floats:
    """From object × colour × D points, give object × colour × colour: the length to the nearest other image of each."""
    objects, colors, _ = points.shape
    catalogue = points.reshape(objects * colors, -1)
    nearest = []
    for start in range(0, len(catalogue), _QUERIES_AT_ONCE):
        to_all = lengths(catalogue[start : start + _QUERIES_AT_ONCE], catalogue)
        np.fill_diagonal(to_all[:, start:], np.inf)  # an image must not find itself
        nearest.append(to_all.reshape(-1, objects, colors).min(axis=1))
    return np.concatenate(nearest).reshape(objects, colors, colors)


def retrieved(nearest: Floats, tie: float) -> Floats:
    """Give object × colour × colour: the share of a search that goes to each. Those within `tie` share it."""
    is_nearest = nearest <= nearest.min(axis=2, keepdims=True) + tie
    return is_nearest / is_nearest.sum(axis=2, keepdims=True)


def top1_interval(by_object: Floats, colors: int) -> Floats:
    """Give the share right and its 95% interval.

    The interval is Clopper and Pearson's, for the number of independent searches that would have the objects' variance.
    Two images often find each other, so that number is halved.
    """
    share = float(by_object.mean())
    objects = len(by_object)
    if objects < MIN_UNITS:
        return np.array([share, np.nan, np.nan])
    t_over_z = stdtrit(objects - 1, 1 - ALPHA / 2) / 1.96
    variance = by_object.var(ddof=1) / objects * t_over_z**2
    searches = min(share * (1 - share) / variance, objects * colors) if variance > 1e-18 else objects
    low, high = share_interval(share, searches / 2)
    return np.array([share, low, high])
