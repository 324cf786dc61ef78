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


def looked_up(table: Floats, srgb: Floats) -> Floats:
    """Interpolate a steps × steps × steps × 3 table trilinearly, at … × 3 colours."""
    axis = np.linspace(0, 1, len(table))
    return RegularGridInterpolator((axis,) * 3, table.astype(float))(srgb.clip(0, 1))


def _unclipped(sent: Floats, decoded: Floats, steps: int) -> Floats:
    """Continue the drift past 0 and 1 where the model itself clips, so that the colours just inside are corrected."""
    padded = np.column_stack([np.ones(len(sent)), sent - 0.5])
    products = combinations_with_replacement(padded.T, 2 if steps > 4 else 1)
    basis = np.column_stack([np.prod(each, axis=0) for each in products])
    found = decoded.copy()
    for own, given in zip(found.T, sent.T, strict=True):
        is_low, is_high = np.abs(own) < _AT_THE_LIMIT, np.abs(own - 1) < _AT_THE_LIMIT
        is_free = ~(is_low | is_high)
        expected = given + basis @ np.linalg.lstsq(basis[is_free], (own - given)[is_free])[0]
        own[is_low] = expected[is_low].clip(max=0)
        own[is_high] = expected[is_high].clip(min=1)
    return found


def fit_table(sent: Floats, decoded: Floats, steps: int) -> Floats:
    """Invert the drift on a lattice: for each colour of the table, find the one that is decoded nearest to it.

    `sent` is what the scene made of the lattice. Its own light may have changed those colours.
    """
    shape = (steps, steps, steps, 3)
    unclipped = _unclipped(sent, decoded, steps)
    drift = (unclipped - sent).reshape(shape)
    from_lattice = (unclipped - lattice(steps, float)).reshape(shape)
    wanted = lattice(_SIZE, float)
    guess = wanted.copy()
    best, least = wanted.copy(), np.full(len(wanted), np.inf)
    for _ in range(_ROUNDS):
        miss = guess + looked_up(from_lattice, guess) - wanted
        guess, before = (guess - _DAMPING * miss).clip(0, 1), guess
        is_better = (step := np.abs(guess - before).max(axis=1)) < least  # it need not settle, if the drift folds
        best[is_better], least[is_better] = before[is_better], step[is_better]
    table = (wanted - looked_up(drift, best)).clip(0, 1)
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

    if "correction" not in (cube := SCHEMA.restore(cube)):
        raise ProbeError("This cube has no table, which needs the lattice. Run without protocol.references.")
    if cube.encoder.size > 1:
        raise ProbeError("Select one row: cube.sel(encoder=…).")
    name = re.sub(r"[^\w:/@+. -]", "_", cube.encoder.item(), flags=re.ASCII)
    about = [f"Undoes one round trip at {cube.input_size.item():.0f} px. From sRGB to sRGB."]
    table = colour.LUT3D(cube.correction.values[0].astype(float), name, comments=about)
    colour.io.write_LUT_IridasCube(table, str(path), decimals=5)
