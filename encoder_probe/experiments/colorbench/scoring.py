"""The scores of stage=colorbench: the accuracy in each family. They measure different things, so none pools them."""

import xarray as xr

from encoder_probe.scores.accuracy import accuracy_score
from encoder_probe.scores.score import Score
from encoder_probe.stimuli.colorbench.families import FAMILIES

_MAIN = ("matching", "hue", "rgb")  # a choice among squares, one among hues, and an estimate


def scores(cube: xr.Dataset) -> list[Score]:
    answered = set(cube.family.values[cube.correct.notnull().any("model").values])
    families = [family for family in FAMILIES if family in answered]
    main = [family for family in _MAIN if family in families] or families[: len(_MAIN)]
    declared = []
    for family in families:
        asked = cube.isel(question=cube.family.values == family)
        chance = float(asked.chance.mean())
        declared.append(accuracy_score(f"accuracy on {family}", asked, chance=chance, main=family in main))
    return declared
