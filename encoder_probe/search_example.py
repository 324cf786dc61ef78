"""Draws a small catalogue of made-up products, with its table of labels, for trying stage=search."""

import argparse
import sys
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from encoder_probe.stimuli.shapes import outline

COLORS = {
    "black": "#202022",
    "navy": "#1f2f5a",
    "grey": "#85878a",
    "red": "#b82a2e",
    "brown": "#74492c",
    "green": "#2f7a45",
}
KINDS = ("plain", "striped", "dotted", "checked")
_SIDE = 224


def _pattern(kind: str, period: float) -> np.ndarray:
    """Give H × W gains on the product's colour."""
    y, x = np.sin(2 * np.pi * np.indices((_SIDE, _SIDE)) / period)
    marks = {"plain": np.zeros_like(x), "striped": x > 0.3, "dotted": x + y > 1.2, "checked": x * y > 0}
    return 1 - 0.45 * marks[kind]


def draw_product(color: str, kind: str, number: int) -> Image.Image:
    """Draw it on white, with an outline, a size and a shade of its own."""
    random = np.random.default_rng(number)
    srgb = np.array(ImageColor.getrgb(COLORS[color])) * random.uniform(0.8, 1.25) + random.normal(0, 6, 3)
    cloth = _pattern(kind, random.uniform(14, 24))[..., None] * srgb
    corners = _SIDE * (0.5 + random.uniform(0.32, 0.46) * outline(0, number))
    mask = Image.new("1", (_SIDE, _SIDE))
    ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=1)
    on_white = np.where(np.asarray(mask)[..., None], cloth, 255)
    return Image.fromarray(on_white.clip(0, 255).astype(np.uint8))


def write_catalogue(folder: Path, each: int = 6) -> None:
    """Write FOLDER/photos/KIND/*.jpg and FOLDER/labels.csv."""
    lines = ["file,color,kind"]
    for number, (color, kind, _) in enumerate(product(COLORS, KINDS, range(each))):
        path = folder / "photos" / kind / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        draw_product(color, kind, number).save(path, quality=90)
        lines.append(f"{kind}/{path.name},{color},{kind}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m encoder_probe.search_example", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    folder = parser.parse_args().folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} is there already. Name a new folder.")
    try:
        write_catalogue(folder)
    except OSError as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {folder / 'photos'} and {folder / 'labels.csv'}.")


if __name__ == "__main__":
    main()
