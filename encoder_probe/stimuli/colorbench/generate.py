"""Writes a question set in the original manifest format, with every truth verified from its decoded pixels."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from encoder_probe.color.spaces import srgb_to_oklab, to_polar
from encoder_probe.hashing import sha256
from encoder_probe.stimuli.colorbench import drawing
from encoder_probe.stimuli.colorbench.design import Item, design_items
from encoder_probe.stimuli.colorbench.families import COMPONENTS, FAMILIES, prompt, samediff_choice
from encoder_probe.store.files import write_json


def _crops(png: Path | IO[bytes], regions: Sequence[Mapping[str, Any]]) -> dict[str, NDArray[np.uint8]]:
    """Cut out R and the options, each as H×W×3 sRGB from 0 to 255."""
    crops = {}
    with Image.open(png) as image:
        for region in regions:
            if region["id"] in ("R", "A", "B", "C", "D"):
                x, y = region["x"], region["y"]
                crop = image.crop((x, y, x + region["width"], y + region["height"]))
                crops[region["id"]] = np.asarray(crop.convert("RGB"))
    return crops


def _misfits(crops: Mapping[str, NDArray[np.uint8]], family: str, direction: str) -> dict[str, float]:
    """Score each option, so that the right one has the lowest score."""
    oklch = {label: to_polar(srgb_to_oklab(crop[0, 0] / 255)) for label, crop in crops.items()}
    if family in ("lightness", "chroma"):
        channel = 0 if family == "lightness" else 1
        sign = {"lighter": -1, "more": -1, "darker": 1, "less": 1}[direction]
        return {label: sign * oklch[label][channel] for label in "AB"}
    if family == "hue":
        return {label: abs((oklch[label][2] - oklch["R"][2] + 180) % 360 - 180) for label in "ABCD"}
    return {label: 0 if np.array_equal(crops[label], crops["R"]) else 1 for label in "ABCD"}


def read_truth(
    png: Path | IO[bytes], family: str, regions: Sequence[Mapping[str, Any]], direction: str
) -> dict[str, Any]:
    """Read the answer from the pixels, in the form of a ground truth. The choice is None if options tie."""
    crops = _crops(png, regions)
    if family in COMPONENTS:
        return {"rgb": crops["R"][0, 0].tolist()}
    if family == "samediff":
        is_same = np.array_equal(crops["A"], crops["B"])
        return {"choice": samediff_choice(is_same, direction)}
    misfits = _misfits(crops, family, direction)
    least = min(misfits.values())
    best = [label for label, misfit in misfits.items() if misfit == least]
    return {"choice": best[0] if len(best) == 1 else None}


def _regions(item: Item) -> list[dict[str, Any]]:
    regions = []
    for mark in item.scene.marks:
        role = "target" if mark.label == "R" else "option"
        x, y, width, height = mark.region
        regions.append({"role": role, "id": mark.label, "x": x, "y": y, "width": width, "height": height})
    return regions


def write_question_set(folder: Path, seed: int, size: int) -> None:
    render = lru_cache(maxsize=128)(drawing.render)

    def readable(item: Item) -> bool:
        png = io.BytesIO(render(item.scene))
        return read_truth(png, item.family, _regions(item), item.design.get("direction", "")) == item.truth

    entries: list[dict[str, Any]] = []
    numbers: Counter[str] = Counter()
    file_by_digest: dict[str, str] = {}  # questions with the same image share its file
    for item in design_items(seed, size, readable):
        numbers[item.family] += 1
        name = f"{item.family}-{numbers[item.family]:02}"
        png = render(item.scene)
        digest = sha256(png)
        file = file_by_digest.setdefault(digest, f"{name}.png")
        (folder / file).write_bytes(png)
        entries.append(
            {
                "taskId": f"colorbench-{name}",
                "family": item.family,
                "groupId": item.design["optionSetId"],
                "imageFilename": file,
                "imageSha256": digest,
                "groundTruth": item.truth,
                "prompt": prompt(item.family, item.design.get("direction", "")),
                "design": item.design,
                "rendered": {"width": drawing.WIDTH, "height": drawing.HEIGHT, "regions": _regions(item)},
            }
        )
    entries.sort(key=lambda entry: FAMILIES.index(entry["family"]))
    write_json(folder / "manifest.json", entries)
