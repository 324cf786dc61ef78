"""Makes the plates. Each depends only on the seed, its category and its number, so a smaller set is a subset."""

import io
import os
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from encoder_probe.color.spaces import in_gamut, linear_to_srgb, srgb_to_xyz
from encoder_probe.hashing import sha256
from encoder_probe.stimuli.plates import dots, palettes, vocabulary
from encoder_probe.stimuli.plates.figures import draw_figure
from encoder_probe.stimuli.plates.quality import Quality, inspect
from encoder_probe.stimuli.plates.questions import read_manifest
from encoder_probe.store.files import replacing, write_json

AXES = ("hue", "protan", "hue", "deutan", "hue", "tritan")
JITTER = 11.0  # in L*, either way
PLATES_PER_CONTROL = 19  # prime, so that controls fall on every palette's turn
_LAYOUTS = 16
_ATTEMPTS = 2000


@dataclass(frozen=True)
class Plan:
    seed: int
    category: str
    number: int
    parts: tuple[str, ...]
    axis: str
    level: int
    figure_colors: int

    @property
    def id(self) -> str:
        return f"{'control-' * (self.axis == 'control')}{self.category}-{self.number + 1:04}"

    def random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, list(vocabulary.COUNTS).index(self.category), self.number, purpose])


def category_counts(size: int) -> dict[str, int]:
    """Apportion the paper's proportions, by largest remainder."""
    exact = {name: count * size / vocabulary.DEFAULT_SIZE for name, count in vocabulary.COUNTS.items()}
    rounded_up = sorted(exact, key=lambda name: -(exact[name] % 1))[: size - sum(map(int, exact.values()))]
    return {name: int(share) + (name in rounded_up) for name, share in exact.items()}


def plan_plate(seed: int, category: str, number: int) -> Plan:
    plan = Plan(seed, category, number, (), AXES[number % len(AXES)], number // len(AXES) % 3, 1)
    random = plan.random(0)
    if category == "number":
        digits = random.choice([1, 2, 3], p=[0.25, 0.45, 0.3])
        parts = tuple(str(random.integers(10 ** (digits - 1), 10**digits)))
    else:
        names = {
            "animal": vocabulary.ANIMALS,
            "object": vocabulary.OBJECTS,
            "shape": vocabulary.SHAPES,
            "character": vocabulary.LETTERS + vocabulary.HANZI,
        }[category]
        count = 2 if category == "shape" and random.random() < 0.3 else 1
        parts = tuple(random.choice(list(names), count, replace=False).tolist())
    multicoloured = plan.axis == "hue" and random.random() < 0.4
    return replace(plan, parts=parts, figure_colors=len(parts) if multicoloured else 1)


def _dot_colors(
    palette: palettes.Palette, part: NDArray[np.uint8], random: np.random.Generator
) -> NDArray[np.uint8] | None:
    """Jitter scales linear sRGB, which keeps chromaticity. None where a dot would leave the gamut."""
    linear = palette.colors[np.minimum(part, len(palette.colors) - 1)]
    jitter = np.empty(len(part))
    for group in (part == number for number in np.unique(part)):  # the same spread in each, not just on average
        jitter[group] = random.permutation(np.linspace(-JITTER, JITTER, group.sum()))
    luminance = srgb_to_xyz(linear_to_srgb(linear))[:, 1]
    linear = linear * ((1 + jitter / (116 * np.cbrt(luminance))) ** 3)[:, None]
    return np.round(255 * linear_to_srgb(linear)).astype(np.uint8) if in_gamut(linear).all() else None


def draw_plate(plan: Plan) -> tuple[NDArray[np.uint8], str, Quality, int]:
    """Give the first attempt that passes quality control: its image, palette and measures, and how many
    failed before.
    """
    random = plan.random(1)
    rejected = 0
    for _ in range(_ATTEMPTS):
        if plan.axis == "control":
            palette = palettes.control_palette()
        elif plan.axis == "hue":
            palette = palettes.hue_palette(random, plan.level, plan.figure_colors)
        else:
            palette = palettes.confusion_palette(random, plan.level, plan.axis)
        if not in_gamut(palette.colors).all():
            continue
        layout = dots.layout(plan.seed, int(random.integers(_LAYOUTS)))
        figure = draw_figure(plan.parts, dots.SIDE, random.uniform(0.72, 0.82), tuple(random.uniform(-0.04, 0.04, 2)))
        part = layout.read(figure)
        colors = _dot_colors(palette, part, random)
        if colors is None:
            continue
        image = layout.paint(colors)
        quality, fault = inspect(image, layout, part, plan.parts, plan.axis)
        if fault is None:
            return image, palette.name, quality, rejected
        rejected += 1
    raise RuntimeError(f"No attempt at {plan.id} passed quality control.")


def _listed(plan: Plan) -> dict[str, Any]:
    return {
        "id": plan.id,
        "image": f"{'control' if plan.axis == 'control' else plan.category}/{plan.id}.png",
        "category": plan.category,
        "answer": ["".join(plan.parts)] if plan.category == "number" else list(plan.parts),
        "axis": plan.axis,
    }


def list_plates(folder: Path, seed: int, size: int) -> None:
    """Write the manifest of `size` plates, and of a high-contrast control for some of them. None is drawn yet."""
    plans = [plan_plate(seed, name, number) for name, count in category_counts(size).items() for number in range(count)]
    controls = [replace(plan, axis="control") for plan in plans if plan.number % PLATES_PER_CONTROL == 0]
    listed = {"plates": list(map(_listed, plans)), "controls": list(map(_listed, controls))}
    write_json(folder / "manifest.json", {"seed": seed, "drawn_when_asked": True, **listed})


def _write_plate(entry: dict[str, Any], seed: int, folder: Path) -> dict[str, Any]:
    """Draw it, and return what that adds to its entry."""
    plan = plan_plate(seed, entry["category"], int(entry["id"].rpartition("-")[2]) - 1)
    image, palette, quality, rejected = draw_plate(replace(plan, axis=entry["axis"]))
    png = io.BytesIO()
    path = folder / entry["image"]
    Image.fromarray(image).save(png, "PNG", compress_level=3)
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(png.getvalue())
    return {"sha256": sha256(png.getvalue()), "palette": palette, "rejected_attempts": rejected, **asdict(quality)}


def draw_plates(folder: Path, ids: Collection[str], progress: Callable[[float], None] = lambda _: None) -> None:
    """Draw those of the manifest's plates that are not drawn yet, and add their measures to it."""
    manifest = read_manifest(folder)
    left = [each for each in manifest["plates"] + manifest["controls"] if each["id"] in ids and "sha256" not in each]
    write = partial(_write_plate, seed=manifest["seed"], folder=folder)
    drawn = {}
    pool = ThreadPoolExecutor(min(4, os.cpu_count() or 1))
    try:
        for mapping, part in ((map, left[:1]), (pool.map, left[1:])):  # the first alone, since it fills the caches
            for entry, found in zip(part, mapping(write, part), strict=True):
                drawn[entry["id"]] = found
                progress(len(drawn) / len(left))
    finally:
        pool.shutdown(cancel_futures=True)
        manifest = read_manifest(folder)  # another run may have added to it
        for entry in manifest["plates"] + manifest["controls"]:
            entry.update(drawn.get(entry["id"], {}))
        write_json(folder / "manifest.json", manifest)
