"""The score of stage=confusions. Near colours share their neighbours, so the units are blocks of the lattice."""

import xarray as xr

from encoder_probe.color.spaces import lattice_blocks
from encoder_probe.experiments.confusions.cube import agreement_by_color
from encoder_probe.scores.score import SHARE, Score
from encoder_probe.scores.stats import as_units


def scores(cube: xr.Dataset) -> list[Score]:
    by_color = agreement_by_color(cube.delta_e.values, cube.attrs["protocol"])
    by_block = as_units(by_color, lattice_blocks(cube.srgb.values))
    return [Score("agreement with ΔE00’s neighbours", "higher", SHARE, by_unit=by_block, chance=float(cube.chance))]
