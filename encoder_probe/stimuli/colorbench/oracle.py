"""Answers from decoded pixels. It is told where the marks are and which way the question runs, and no colour."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from encoder_probe.color.spaces import srgb_to_oklab, to_polar
from encoder_probe.stimuli.colorbench.families import COMPONENTS


def read_truth(
    png: Path | IO[bytes], family: str, regions: Sequence[Mapping[str, Any]], direction: str
) -> dict[str, Any]:
    """In the form of a ground truth. The choice is None where the pixels leave it open."""
    with Image.open(png) as image:
        crops = {
            each["id"]: np.asarray(
                image.crop((each["x"], each["y"], each["x"] + each["width"], each["y"] + each["height"])).convert("RGB")
            )
            for each in regions
            if each["id"] in list("RABCD")
        }
    if family in COMPONENTS:
        return {"rgb": crops["R"][0, 0].tolist()}
    if family == "samediff":
        return {"choice": "A" if np.array_equal(crops["A"], crops["B"]) == (direction == "sameA") else "B"}

    lch = {label: to_polar(srgb_to_oklab(crop[0, 0] / 255)) for label, crop in crops.items()}
    if family in ("lightness", "chroma"):
        sign = {"lighter": -1, "more": -1, "darker": 1, "less": 1}[direction]
        misfit = {label: sign * lch[label][int(family == "chroma")] for label in "AB"}
    elif family == "hue":
        misfit = {label: abs((lch[label][2] - lch["R"][2] + 180) % 360 - 180) for label in "ABCD"}
    else:
        misfit = {label: not np.array_equal(crops[label], crops["R"]) for label in "ABCD"}
    best = [label for label, value in misfit.items() if value == min(misfit.values())]
    return {"choice": best[0] if len(best) == 1 else None}
