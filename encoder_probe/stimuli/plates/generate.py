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
_PLANNING, _DRAWING = 0, 1  # a plate's two random streams
_PARTS = {
    "animal": list(vocabulary.ANIMALS),
    "object": list(vocabulary.OBJECTS),
    "shape": list(vocabulary.SHAPES),
    "character": vocabulary.LETTERS + vocabulary.HANZI,
}


@dataclass(frozen=True)
class Plan:
    seed: int
    category: str
    number: int
    parts: tuple[str, ...]  # of the figure: its digits, its shapes, or one name
    axis: str  # hue, a deficiency, or control
    level: int  # of the palette's contrast, from 0 to 2
    figure_colors: int

    @property
    def is_control(self) -> bool:
        return self.axis == "control"

    @property
    def id(self) -> str:
        name = f"{self.category}-{self.number + 1:04}"
        return f"control-{name}" if self.is_control else name

    def random(self, stream: int) -> np.random.Generator:
        category_index = list(vocabulary.COUNTS).index(self.category)
        return np.random.default_rng([self.seed, category_index, self.number, stream])


def category_counts(size: int) -> dict[str, int]:
    """Divide `size` among the categories in the paper's proportions. The largest remainders are rounded up."""
    exact = {name: count * size / vocabulary.DEFAULT_SIZE for name, count in vocabulary.COUNTS.items()}
    counts = {name: int(share) for name, share in exact.items()}
    by_remainder = sorted(exact, key=lambda name: exact[name] % 1, reverse=True)
    left_over = size - sum(counts.values())
    for name in by_remainder[:left_over]:
        counts[name] += 1
    return counts


def _choose_parts(category: str, random: np.random.Generator) -> tuple[str, ...]:
    if category == "number":
        digits = random.choice([1, 2, 3], p=[0.25, 0.45, 0.3])
        number = random.integers(10 ** (digits - 1), 10**digits)
        return tuple(str(number))
    count = 2 if category == "shape" and random.random() < 0.3 else 1
    return tuple(random.choice(_PARTS[category], count, replace=False).tolist())


def plan_plate(seed: int, category: str, number: int) -> Plan:
    cycle, turn = divmod(number, len(AXES))
    plan = Plan(seed, category, number, parts=(), axis=AXES[turn], level=cycle % 3, figure_colors=1)
    random = plan.random(_PLANNING)
    parts = _choose_parts(category, random)
    multicoloured = plan.axis == "hue" and random.random() < 0.4
    return replace(plan, parts=parts, figure_colors=len(parts) if multicoloured else 1)


def _choose_palette(plan: Plan, random: np.random.Generator) -> palettes.Palette:
    if plan.is_control:
        return palettes.control_palette()
    if plan.axis == "hue":
        return palettes.hue_palette(random, plan.level, plan.figure_colors)
    return palettes.confusion_palette(random, plan.level, plan.axis)


def _dot_colors(
    palette: palettes.Palette, part_of_dot: NDArray[np.uint8], random: np.random.Generator
) -> NDArray[np.uint8] | None:
    """Return dot × 3 8-bit sRGB with jittered lightness, or None if a dot would leave the gamut.

    The jitter scales linear sRGB, which keeps the chromaticity.
    """
    linear = palette.colors[np.minimum(part_of_dot, len(palette.colors) - 1)]
    jitter = np.empty(len(part_of_dot))
    for part in np.unique(part_of_dot):  # each gets exactly the same spread, and not just on average
        in_part = part_of_dot == part
        jitter[in_part] = random.permutation(np.linspace(-JITTER, JITTER, in_part.sum()))
    luminance = srgb_to_xyz(linear_to_srgb(linear))[:, 1]
    gain = (1 + jitter / (116 * np.cbrt(luminance))) ** 3
    linear = linear * gain[:, None]
    if not in_gamut(linear).all():
        return None
    return np.round(255 * linear_to_srgb(linear)).astype(np.uint8)


def draw_plate(plan: Plan) -> tuple[NDArray[np.uint8], str, Quality, int]:
    """Draw until an attempt passes quality control.

    Return its image, its palette's name, its measures, and the number of attempts that were rejected.
    """
    random = plan.random(_DRAWING)
    rejected = 0
    for _ in range(_ATTEMPTS):
        palette = _choose_palette(plan, random)
        if not in_gamut(palette.colors).all():
            continue
        layout = dots.layout(plan.seed, int(random.integers(_LAYOUTS)))
        reach = random.uniform(0.72, 0.82)
        across, down = random.uniform(-0.04, 0.04, 2)
        part_of_dot = layout.read(draw_figure(plan.parts, dots.SIDE, reach, (across, down)))
        colors = _dot_colors(palette, part_of_dot, random)
        if colors is None:
            continue
        image = layout.paint(colors)
        quality, fault = inspect(image, layout, part_of_dot, plan.parts, plan.axis)
        if fault is None:
            return image, palette.name, quality, rejected
        rejected += 1
    raise RuntimeError(f"No attempt at {plan.id} passed quality control.")


def _manifest_entry(plan: Plan) -> dict[str, Any]:
    subfolder = "control" if plan.is_control else plan.category
    return {
        "id": plan.id,
        "image": f"{subfolder}/{plan.id}.png",
        "category": plan.category,
        "answer": ["".join(plan.parts)] if plan.category == "number" else list(plan.parts),
        "axis": plan.axis,
    }


def list_plates(folder: Path, seed: int, size: int) -> None:
    """Write the manifest of `size` plates, and of a high-contrast control for some of them. None is drawn yet."""
    plans = []
    for category, count in category_counts(size).items():
        plans += [plan_plate(seed, category, number) for number in range(count)]
    controls = [replace(plan, axis="control") for plan in plans if plan.number % PLATES_PER_CONTROL == 0]
    manifest = {
        "seed": seed,
        "drawn_when_asked": True,
        "plates": [_manifest_entry(plan) for plan in plans],
        "controls": [_manifest_entry(plan) for plan in controls],
    }
    write_json(folder / "manifest.json", manifest)


def _write_plate(entry: dict[str, Any], seed: int, folder: Path) -> dict[str, Any]:
    """Draw and save a plate, and return the fields to add to its entry."""
    number = int(entry["id"].rpartition("-")[2]) - 1
    plan = plan_plate(seed, entry["category"], number)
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
    entries = manifest["plates"] + manifest["controls"]
    undrawn = [entry for entry in entries if entry["id"] in ids and "sha256" not in entry]
    write = partial(_write_plate, seed=manifest["seed"], folder=folder)
    new_fields = {}

    def record(entry: dict[str, Any], fields: dict[str, Any]) -> None:
        new_fields[entry["id"]] = fields
        progress(len(new_fields) / len(undrawn))

    pool = ThreadPoolExecutor(min(4, os.cpu_count() or 1))
    try:
        if undrawn:
            first, *rest = undrawn
            record(first, write(first))  # alone, since it fills the caches
            for entry, fields in zip(rest, pool.map(write, rest), strict=True):
                record(entry, fields)
    finally:
        pool.shutdown(cancel_futures=True)
        manifest = read_manifest(folder)  # another run may have added to it
        for entry in manifest["plates"] + manifest["controls"]:
            entry.update(new_fields.get(entry["id"], {}))
        write_json(folder / "manifest.json", manifest)
