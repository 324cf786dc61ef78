"""The scores of stage=search: precision with no head and with the chosen one. The units are the photographs."""

import numpy as np
import xarray as xr

from encoder_probe.color.spaces import Floats
from encoder_probe.scores.score import SHARE, Score

MATCH_WORDS = {"color": "colour", "kind": "kind", "both": "colour and kind"}


def matches_of(cube: xr.Dataset) -> list[str]:
    """List the matches that the labels allow. The one by which the head is chosen comes first."""
    possible = cube.match.values[cube.chance.notnull().values].tolist()
    return sorted(possible, key=lambda match: match != "both")


def name_of(cube: xr.Dataset, match: str, head: str) -> str:
    with_head = " with a colour head" if head == "chosen" else ""
    return f"precision at {cube.attrs['protocol']['k']} for {MATCH_WORDS.get(match, match)}{with_head}"


def by_unit(cube: xr.Dataset, match: str, head: str) -> Floats:
    """Give row × photo values, for the photographs that no row took as a copy. Each row's mean is its precision."""
    selection = cube.sel(match=match, head=head)
    by_photo = selection.by_photo.values
    in_every_row = np.isfinite(by_photo).all(axis=0)
    values = by_photo[:, in_every_row]
    shift = selection.held_out_precision.values - values.mean(axis=1)
    return values + shift[:, None]


def _score(cube: xr.Dataset, match: str, head: str) -> Score:
    return Score(
        name_of(cube, match, head),
        "higher",
        SHARE,
        by_unit=by_unit(cube, match, head),
        chance=float(cube.chance.sel(match=match)),
        main=match == matches_of(cube)[0],
    )


def scores(cube: xr.Dataset) -> list[Score]:
    return [_score(cube, match, head) for match in matches_of(cube) for head in cube["head"].values]
