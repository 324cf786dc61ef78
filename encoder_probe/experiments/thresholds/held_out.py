"""Random samples that the adaptive solver never interpolates from, and what they say of its error."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

# How many are held out in each cell.
FEW = 3
MANY = 48  # once any cell of the run is flagged

# A held-out sample disagrees with its prediction if its chord is off by more than one of these two shares.
MISS_ACROSS_CUT = 0.1  # of the cut, for a sample on the wrong side of it
MISS = 0.5  # of the cut or of the predicted chord, whichever is longer. A ResNet misses by 0.4 far from the cut.

# A cell stops early only if each held-out chord is within SPREADS × its expected error + SMOOTH_MISS × the cut.
SPREADS = 2
SMOOTH_MISS = 0.002

# A cell is flagged if a sample disagrees, or if the solver gives up interpolating after this many passes or more.
ROUGH_PASSES = 200

# A cell's record. The samples counted are the held-out ones that the solver did not go on to measure for itself.
CHECKS = np.dtype([("drawn", int), ("counted", int), ("misplaced", int), ("expected_error", float), ("flagged", bool)])


def draw(reference: NDArray[np.float32], samples: int, count: int) -> NDArray[np.intp]:
    """Draw the samples, seeded by the reference's sRGB, so that neither the other cells nor resuming change them."""
    return np.random.default_rng(reference.view(np.uint32)).permutation(samples)[:count]


def error_estimate(
    checks: NDArray[np.void], interpolated: NDArray[np.intp], size: NDArray[np.intp]
) -> dict[str, float]:
    """Estimate the error of the mIoU, from each cell's checks and its counts of interpolated and inside samples.

    A sample on the wrong side of the cut can push another across it, and that swap moves IoU by 2 / size at most.
    """
    used = checks[interpolated > 0]
    counted = used["counted"].sum()
    misplaced = used["misplaced"].sum()
    if_all_misplaced = float(np.mean(2 * interpolated / size))
    expected = used["expected_error"].sum() / len(checks)
    observed = if_all_misplaced * misplaced / max(counted, 1)
    estimate = max(expected, observed)
    # Clopper–Pearson, without scipy.stats, whose import would delay every start.
    share_limit = betaincinv(misplaced + 1, counted - misplaced, 0.95) if counted > misplaced else 1
    limit = max(if_all_misplaced * share_limit, estimate)
    return {
        "solver_error": float(min(estimate, 1)),
        "solver_error_limit": float(min(limit, 1)),
        "flagged_cells": float(checks["flagged"].sum()),
    }
