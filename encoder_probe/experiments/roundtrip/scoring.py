"""The scores of stage=roundtrip: the mean drift of the user's pictures, and of the colours."""

import xarray as xr

from encoder_probe.color.difference import ALIKE, near_groups
from encoder_probe.color.spaces import Floats, lattice_blocks, srgb_to_lab
from encoder_probe.experiments.roundtrip.analysis import first_and_last_trip
from encoder_probe.scores.score import POSITIVE, Score
from encoder_probe.scores.stats import as_units
from encoder_probe.wording import count


def drift_by_unit(cube: xr.Dataset) -> Floats:
    """Return the ΔE00 as row × trip × unit.

    Near colours drift alike, so a unit is a block of the lattice, or a group of near colours among the references.
    """
    srgb = cube.srgb.values.astype(float)
    has_references = cube.attrs["protocol"].get("references")
    units = near_groups(srgb_to_lab(srgb), ALIKE) if has_references else lattice_blocks(srgb)
    return as_units(cube.delta_e.values, units)


def scores(cube: xr.Dataset) -> list[Score]:
    drifts = {}
    if "picture_delta_e" in cube:
        drifts["your pictures"] = cube.picture_delta_e.values
    drifts["the colours"] = drift_by_unit(cube)
    declared = []
    for index in first_and_last_trip(cube):
        trips = int(cube.trip.fillna(1)[index])
        for subject, by_unit in drifts.items():
            name = f"ΔE00 drift of {subject} in {count(trips, 'trip')}"
            declared.append(Score(name, "lower", POSITIVE, by_unit=by_unit[:, index], main=index == 0))
    return declared
