"""The 3-D table that undoes one trip. All colours here are sRGB from 0 to 1."""

import re
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

from encoder_probe.color.spaces import Floats, lattice
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.roundtrip import SCHEMA

_SIZE = 33  # as colour tools expect
_ROUNDS = 30
_DAMPING = 0.7
_AT_THE_LIMIT = 1e-6


def look_up(table: Floats, srgb: Floats) -> Floats:
    """Interpolate a steps × steps × steps × 3 table trilinearly, at … × 3 colours."""
    axis = np.linspace(0, 1, len(table))
    interpolate = RegularGridInterpolator((axis, axis, axis), table.astype(float))
    return interpolate(srgb.clip(0, 1))


def _polynomial_basis(srgb: Floats, degree: int) -> Floats:
    """Return colour × term: every product of up to `degree` centred channels."""
    factors = np.column_stack([np.ones(len(srgb)), srgb - 0.5])
    terms = combinations_with_replacement(factors.T, degree)
    return np.column_stack([np.prod(term, axis=0) for term in terms])


def _unclipped(sent: Floats, decoded: Floats, steps: int) -> Floats:
    """Estimate what a model that clips to 0 and 1 would have decoded without clipping.

    A polynomial fitted to the other colours continues the drift, so that the colours just inside are corrected too.
    """
    basis = _polynomial_basis(sent, degree=2 if steps > 4 else 1)
    unclipped = decoded.copy()
    for channel in range(3):
        is_low = np.abs(decoded[:, channel]) < _AT_THE_LIMIT
        is_high = np.abs(decoded[:, channel] - 1) < _AT_THE_LIMIT
        is_free = ~(is_low | is_high)
        drift = decoded[:, channel] - sent[:, channel]
        coefficients = np.linalg.lstsq(basis[is_free], drift[is_free])[0]
        expected = sent[:, channel] + basis @ coefficients
        unclipped[is_low, channel] = expected[is_low].clip(max=0)
        unclipped[is_high, channel] = expected[is_high].clip(min=1)
    return unclipped


def _invert(offsets: Floats, targets: Floats) -> Floats:
    """Find the colours that a table of `offsets` moves nearest to the N×3 `targets`, by damped iteration.

    Where the drift folds over, the iteration may never settle. So each colour keeps the guess that moved least.
    """
    guess = targets.copy()
    best_guess = targets.copy()
    least_step = np.full(len(targets), np.inf)
    for _ in range(_ROUNDS):
        miss = guess + look_up(offsets, guess) - targets
        next_guess = (guess - _DAMPING * miss).clip(0, 1)
        step = np.abs(next_guess - guess).max(axis=1)
        is_better = step < least_step
        best_guess[is_better] = guess[is_better]
        least_step[is_better] = step[is_better]
        guess = next_guess
    return best_guess


def fit_table(sent: Floats, decoded: Floats, steps: int) -> Floats:
    """Invert the drift on a lattice: for each colour of the table, find the one that is decoded nearest to it.

    `sent` is the lattice as the scene drew it, which may differ from the lattice if the scene has its own light.
    """
    shape = (steps, steps, steps, 3)
    unclipped = _unclipped(sent, decoded, steps)
    drift = (unclipped - sent).reshape(shape)
    from_lattice = (unclipped - lattice(steps, float)).reshape(shape)
    targets = lattice(_SIZE, float)
    sources = _invert(from_lattice, targets)
    table = (targets - look_up(drift, sources)).clip(0, 1)
    return table.reshape(_SIZE, _SIZE, _SIZE, 3).astype(np.float32)


def save_correction(cube: xr.Dataset, path: str | Path) -> None:
    """Write one row's correcting table as a .cube file. Apply it to the decoded sRGB, after one trip.

    Examples
    --------
    >>> import colour
    >>> from encoder_probe import probe, report
    >>> cube = probe("baseline:identity", stage="roundtrip", steps=2, trips=1, input_size=8)
    >>> report.save_correction(cube, "identity.cube")
    >>> colour.read_LUT("identity.cube").size
    33
    """
    import colour

    cube = SCHEMA.restore(cube)
    if "correction" not in cube:
        raise ProbeError("This cube has no table, which needs the lattice. Run without protocol.references.")
    if cube.encoder.size > 1:
        raise ProbeError("Select one row: cube.sel(encoder=…).")
    name = re.sub(r"[^\w:/@+. -]", "_", cube.encoder.item(), flags=re.ASCII)
    about = [f"Undoes one round trip at {cube.input_size.item():.0f} px. From sRGB to sRGB."]
    table = colour.LUT3D(cube.correction.values[0].astype(float), name, comments=about)
    colour.io.write_LUT_IridasCube(table, str(path), decimals=5)
