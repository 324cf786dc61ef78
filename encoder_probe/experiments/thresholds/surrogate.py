"""Tensor maths of the adaptive solver, for one cell. Nothing here reads a value back to the host.

`colors` is colour × 3 in float64, centred on the reference (row 0) and scaled to the unit ball.
`known` indexes its rows, reference first. A chord is the length from the reference's embedding.
"""

import torch
from torch import Tensor

# Clipped colours fall on a plane or a line, and may nearly coincide; this keeps the system solvable.
_RIDGE = 1e-11


def gaps_to(colors: Tensor, rows: Tensor) -> Tensor:
    """colour × len(rows) distances."""
    return torch.cdist(colors, colors.index_select(0, rows), compute_mode="donot_use_mm_for_euclid_dist")


def predict_chords(colors: Tensor, known: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Interpolates the embeddings `points` with a cubic radial basis plus a linear term.

    Returns each colour's chord, and its roughness: how badly the known embeddings that it leans on
    are predicted when left out. Only the Gram matrix enters, so width costs next to nothing.
    """
    count = len(known)
    basis = torch.cat([gaps_to(colors, known) ** 3, torch.ones_like(colors[:, :1]), colors], dim=1)
    top = basis.index_select(0, known)
    ridge = _RIDGE * torch.eye(count + 4, dtype=colors.dtype, device=colors.device)
    system = torch.cat([top, torch.nn.functional.pad(top[:, count:].T, (0, 4))])
    inverse = torch.linalg.inv_ex(system + torch.cat([ridge[:count], -ridge[count:]])).inverse
    offsets = points - points[:1]
    gram = offsets @ offsets.T

    def squared_length(weights: Tensor) -> Tensor:
        return ((weights @ gram) * weights).sum(dim=1).clamp_min(0)

    weights, own = basis @ inverse[:, :count], inverse[:count, :count]
    chords = squared_length(weights).sqrt().index_copy(0, known, torch.linalg.vector_norm(offsets, dim=1))
    left_out = squared_length(own) / own.diagonal().square().clamp_min(1e-100)  # Rippa's formula
    return chords, (weights.square() @ left_out).sqrt()


def cut_between(chords: Tensor, counts: Tensor, size: int) -> Tensor:
    """The chord midway between the last sample predicted inside and the first outside."""
    ordered, order = chords.sort()
    taken = counts.index_select(0, order).cumsum(0)
    places = torch.searchsorted(taken, size + torch.arange(2, dtype=taken.dtype, device=taken.device))
    return ordered.index_select(0, places).mean()


def wrong_side_probability(chords: Tensor, cut: Tensor, error: Tensor) -> Tensor:
    """The chance that each colour is on the other side of the cut, under errors with Laplace tails."""
    return 0.5 * torch.exp(-(chords - cut).abs() / error.clamp_min(1e-300))


def farthest_points(colors: Tensor, known: Tensor, weights: Tensor, count: int) -> Tensor:
    """Picks `count` new rows one by one, each the best by weights × distance from all taken so far."""
    gap = gaps_to(colors, known).amin(dim=1)
    weights = weights.clamp_min(1e-100)
    picks = []
    for _ in range(count):
        picks.append((weights * gap).argmax().view(1))
        gap = torch.minimum(gap, gaps_to(colors, picks[-1])[:, 0])
    return torch.cat(picks)
