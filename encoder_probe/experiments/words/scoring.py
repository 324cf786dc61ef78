"""The scores of stage=words: from a colour to a word, and from a word to a colour."""

import xarray as xr

from encoder_probe.experiments.naming import scoring as naming
from encoder_probe.scores.score import POSITIVE, Score


def scores(cube: xr.Dataset) -> list[Score]:
    declared = naming.scores(cube)
    if "name_error" in cube:
        by_name = cube.name_error.mean("template", skipna=False).values
        chance = float(cube.name_chance.mean())
        declared.append(Score("ΔE00 from a name’s colour", "lower", POSITIVE, by_unit=by_name, chance=chance))
    return declared
