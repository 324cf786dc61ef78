"""The adaptive solver's two interpolators, for one cell.

`colors` is colour × 3 sRGB, centred on the reference (row 0) and scaled to the unit ball. `known` indexes its rows,
reference first, and `points` holds their embeddings. A chord is the length from the reference's embedding. Only the
Gram matrix of the points enters, so their width costs next to nothing.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from encoder_probe.color.spaces import Floats

# Clipped colours fall on a plane or a line, and may nearly coincide; this keeps the systems solvable.
_RIDGE = 1e-11
# The Gaussian process takes the likeliest of these: the length over which the field bends, and its rough share.
_KERNELS = np.array(list(product((0.7, 1, 1.5, 2.5, 5), (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1))))


def _gram(points: Floats) -> Floats:
    offsets = points - points[0]
    return offsets @ offsets.T


def _squared_lengths(weights: Floats, gram: Floats) -> Floats:
    return ((weights @ gram) * weights).sum(axis=1).clip(0)


def _variogram(gaps: Floats, length: Floats, rough_share: Floats) -> Floats:
    """Give the variogram of a Gaussian kernel plus a Matérn 3/2 one."""
    gaussian = -(length**2) * np.expm1(-0.5 * (gaps / length) ** 2)
    matern = 1 - (1 + gaps) * np.exp(-gaps)
    return gaussian + rough_share * matern


def _covariance(gaps: Floats, length: Floats, rough_share: Floats) -> Floats:
    """Give the covariance of the embeddings' offsets from the reference's.

    The reference has the first row and the first column of `gaps`. The result lacks that column.
    """
    variogram = _variogram(gaps, length, rough_share)
    return variogram[..., :1] + variogram[..., :1, 1:] - variogram[..., 1:]


def smooth_chords(colors: Floats, known: list[int], points: Floats) -> tuple[Floats, Floats]:
    """Interpolate with a Gaussian process. Give each colour's chord, and the expected error of its embedding."""
    gaps = cdist(colors, colors[known])
    gram = _gram(points)[1:, 1:]
    count = len(known) - 1
    lengths, rough_shares = _KERNELS.T[..., None, None]
    systems = _covariance(gaps[known], lengths, rough_shares)[:, 1:] + _RIDGE * np.eye(count)
    inverses = np.linalg.inv(systems)
    variances = ((inverses * gram).sum(axis=(1, 2)) / count).clip(1e-300)
    _, log_determinants = np.linalg.slogdet(systems)
    best = np.argmin(log_determinants + count * np.log(variances))  # the likeliest kernel

    covariance = _covariance(gaps, *_KERNELS[best])
    weights = covariance @ inverses[best]
    unexplained = 2 * _variogram(gaps[:, 0], *_KERNELS[best]) - (weights * covariance).sum(axis=1)
    chords = np.sqrt(_squared_lengths(weights, gram))
    chords[known[1:]] = np.sqrt(gram.diagonal())
    return chords, np.sqrt(variances[best] * unexplained.clip(0))


def rough_chords(colors: Floats, known: list[int], points: Floats) -> tuple[Floats, Floats]:
    """Interpolate with a cubic radial basis plus a linear term.

    Give each colour's chord, and its roughness: how badly the known embeddings that it leans on are predicted when
    they are left out.
    """
    count = len(known)
    gram = _gram(points)
    radial = cdist(colors, colors[known]) ** 3
    basis = np.column_stack([radial, np.ones(len(colors)), colors])
    # The last four equations keep the radial part orthogonal to the constant and the linear terms.
    constraints = np.pad(basis[known, count:].T, ((0, 0), (0, 4)))
    system = np.vstack([basis[known], constraints])
    inverse = np.linalg.inv(system + _RIDGE * np.diag([1] * count + [-1] * 4))
    weights = basis @ inverse[:, :count]
    chords = np.sqrt(_squared_lengths(weights, gram))
    chords[known] = np.sqrt(gram.diagonal())
    # Rippa's formula gives the squared error of each known embedding when it is left out.
    radial_inverse = inverse[:count, :count]
    left_out = _squared_lengths(radial_inverse, gram) / np.square(radial_inverse.diagonal()).clip(1e-100)
    return chords, np.sqrt(np.square(weights) @ left_out)


def cut_between(chords: Floats, counts: NDArray[np.intp], size: int) -> float:
    """Give the chord midway between the last sample predicted inside and the first outside."""
    order = chords.argsort(kind="stable")
    samples_so_far = counts[order].cumsum()
    either_side = order[np.searchsorted(samples_so_far, [size, size + 1])]
    return float(chords[either_side].mean())


def wrong_side_probability(chords: Floats, cut: float, error: Floats | float) -> Floats:
    """Give the chance that each colour is on the other side of the cut, under errors with Laplace tails."""
    return 0.5 * np.exp(-np.abs(chords - cut) / np.maximum(error, 1e-100))


def farthest_points(colors: Floats, known: list[int], weights: Floats | float, count: int) -> list[int]:
    """Pick up to `count` new rows one by one, each the best by weights × distance from all taken so far."""
    gap = cdist(colors, colors[known]).min(axis=1)
    picks = []
    for _ in range(min(count, len(colors) - len(known))):
        pick = int(np.argmax(np.maximum(weights, 1e-100) * gap))
        picks.append(pick)
        gap = np.minimum(gap, cdist(colors, colors[[pick]])[:, 0])
    return picks
