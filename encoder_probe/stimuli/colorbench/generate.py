"""Writes a question set in the original manifest format, with every truth verified from its decoded pixels."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from encoder_probe.color.spaces import srgb_to_oklab, to_polar
from encoder_probe.hashing import sha256
from encoder_probe.stimuli.colorbench import drawing
from encoder_probe.stimuli.colorbench.design import Item, design_items
from encoder_probe.stimuli.colorbench.families import COMPONENTS, FAMILIES, prompt
from encoder_probe.store.files import write_json


def read_truth(
    png: Path | IO[bytes], family: str, regions: Sequence[Mapping[str, Any]], direction: str
) -> dict[str, Any]:
    """Read the answer from the pixels, in the form of a ground truth. The choice is None where they leave it open."""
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


def _regions(item: Item) -> list[dict[str, Any]]:
    return [
        {"role": "target" if mark.label == "R" else "option", "id": mark.label}
        | dict(zip(("x", "y", "width", "height"), mark.region, strict=True))
        for mark in item.scene.marks
    ]


def write_question_set(folder: Path, seed: int, size: int) -> None:
    render = lru_cache(maxsize=128)(drawing.render)

    def readable(item: Item) -> bool:
        png = io.BytesIO(render(item.scene))
        return read_truth(png, item.family, _regions(item), item.design.get("direction", "")) == item.truth

    entries: list[dict[str, Any]] = []
    numbers: Counter[str] = Counter()
    files: dict[str, str] = {}
    for item in design_items(seed, size, readable):
        numbers[item.family] += 1
        name = f"{item.family}-{numbers[item.family]:02}"
        png = render(item.scene)
        digest = sha256(png)
        (folder / files.setdefault(digest, f"{name}.png")).write_bytes(png)
        entries.append(
            {
                "taskId": f"colorbench-{name}",
                "family": item.family,
                "groupId": item.design["optionSetId"],
                "imageFilename": files[digest],
                "imageSha256": digest,
                "groundTruth": item.truth,
                "prompt": prompt(item.family, item.design.get("direction", "")),
                "design": item.design,
                "rendered": {"width": drawing.WIDTH, "height": drawing.HEIGHT, "regions": _regions(item)},
            }
        )
    write_json(folder / "manifest.json", sorted(entries, key=lambda entry: FAMILIES.index(entry["family"])))
