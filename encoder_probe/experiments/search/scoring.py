"""The scores of stage=search: precision with no head and with the chosen one. The units are the photographs."""

import numpy as np
import xarray as xr

from encoder_probe.color.spaces import Floats
from encoder_probe.scores.score import SHARE, Score

MATCH_WORDS = {"color": "colour", "kind": "kind", "both": "colour and kind"}


def matches_of(cube: xr.Dataset) -> list[str]:
    """List those that the labels allow, with the one that the head is chosen by first."""
    known = cube.match.values[cube.chance.notnull().values].tolist()
    return sorted(known, key=lambda match: match != "both")


def name_of(cube: xr.Dataset, match: str, head: str) -> str:
    with_head = " with a colour head" if head == "chosen" else ""
    return f"precision at {cube.attrs['protocol']['k']} for {MATCH_WORDS.get(match, match)}{with_head}"


def by_unit(cube: xr.Dataset, match: str, head: str) -> Floats:
    """Give row × photo, for the photographs that no row took as a copy."""
    one = cube.sel(match=match, head=head)
    values = one.by_photo.values[:, np.isfinite(one.by_photo.values).all(axis=0)]
    return values + (one.held_out_precision.values - values.mean(axis=1))[:, None]


def scores(cube: xr.Dataset) -> list[Score]:
    matches = matches_of(cube)
    return [
        Score(
            name_of(cube, match, head),
            "higher",
            SHARE,
            by_unit=by_unit(cube, match, head),
            chance=float(cube.chance.sel(match=match)),
            main=match == matches[0],
        )
        for match in matches
        for head in cube["head"].values
    ]
