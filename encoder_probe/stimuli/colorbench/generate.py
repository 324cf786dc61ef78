"""Writes a question set in the original manifest format, with every truth verified from its PNG."""

import io
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from encoder_probe.hashing import sha256
from encoder_probe.stimuli.colorbench import drawing
from encoder_probe.stimuli.colorbench.design import Item, design_items
from encoder_probe.stimuli.colorbench.families import FAMILIES, prompt
from encoder_probe.stimuli.colorbench.oracle import read_truth
from encoder_probe.store.atomic import write_json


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
        name, png = f"{item.family}-{numbers[item.family]:02}", render(item.scene)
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
