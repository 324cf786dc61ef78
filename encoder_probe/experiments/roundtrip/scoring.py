"""The scores of stage=roundtrip: the mean drift of the user's pictures, and of the colours."""

import xarray as xr

from encoder_probe.color.difference import ALIKE, near_groups
from encoder_probe.color.spaces import Floats, lattice_blocks, srgb_to_lab
from encoder_probe.scores.score import POSITIVE, Score
from encoder_probe.scores.stats import as_units
from encoder_probe.wording import count


def drift_by_unit(cube: xr.Dataset) -> Floats:
    """Give row × trip × unit. Near colours drift alike, so the units are blocks of the lattice, or unlike colours."""
    srgb = cube.srgb.values.astype(float)
    is_own = cube.attrs["protocol"].get("references")
    return as_units(cube.delta_e.values, near_groups(srgb_to_lab(srgb), ALIKE) if is_own else lattice_blocks(srgb))


def scores(cube: xr.Dataset) -> list[Score]:
    drifts = {"your pictures": cube.picture_delta_e.values} if "picture_delta_e" in cube else {}
    drifts["the colours"] = drift_by_unit(cube)
    declared = []
    for place in sorted({0, cube.trip.size - 1}):
        trips = count(int(cube.trip.fillna(1)[place]), "trip")
        for what, by_unit in drifts.items():
            name = f"ΔE00 drift of {what} in {trips}"
            declared.append(Score(name, "lower", POSITIVE, by_unit=by_unit[:, place], main=place == 0))
    return declared
