"""What a caller may give to `embed`: colours, or images in any of their usual forms."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.picture_folders import picture_files
from encoder_probe.stimuli.pictures import WHITE, Size, fitted, read_picture

_HEX = re.compile(r"#([0-9a-f]{3}){1,2}", re.IGNORECASE)


@dataclass(frozen=True)
class Colors:
    srgb: NDArray[np.float32]  # N × 3

    @property
    def labels(self) -> list[str]:
        from matplotlib.colors import to_hex

        return list(map(to_hex, self.srgb.tolist()))


@dataclass(frozen=True)
class Images:
    labels: list[Any]
    items: Any  # files, PIL images or arrays; files are read one at a time, so a folder need not fit in memory

    def draw(self, place: int, size: Size) -> NDArray[np.float32]:
        """Return one as 3×H×W sRGB in [0, 1], cropped about its centre."""
        item = self.items[place]
        if isinstance(item, Path | Image.Image):
            return read_picture(item, size, WHITE)
        return fitted(_channels_first(_unit_range(item)), size)

    def as_picture(self, place: int) -> Path | Image.Image:
        item = self.items[place]
        if isinstance(item, Path | Image.Image):
            return item
        pixels = np.moveaxis(_channels_first(_unit_range(item)), 0, 2)
        return Image.fromarray(np.round(255 * pixels).astype(np.uint8))


def _unit_range(values: Any) -> NDArray[np.float32]:
    """Convert an array, a tensor or nested lists to floats in [0, 1]."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point():
            values = values.float()
    try:
        array = np.asarray(values)
        # A plain [1, 0, 0] means red, and not nearly black.
        is_bytes = array.dtype == np.uint8 or (array.dtype.kind in "iu" and array.max(initial=0) > 1)
        array = array.astype(np.float32) / (255 if is_bytes else 1)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ProbeError(
            "Give colours as N×3 numbers or hex codes, and images as arrays, files or PIL images."
        ) from error
    if not array.size or not -1e-4 <= array.min() <= array.max() <= 1 + 1e-4:
        raise ProbeError("Give at least one colour or image, with floats from 0 to 1 or integers from 0 to 255.")
    return array.astype(np.float32, copy=False)


def _channels_first(image: NDArray[np.float32]) -> NDArray[np.float32]:
    if image.ndim != 3 or 3 not in (image.shape[0], image.shape[2]):
        raise ProbeError(f"An image must be 3×H×W or H×W×3, not {'×'.join(map(str, image.shape))}.")
    return image if image.shape[0] == 3 else np.moveaxis(image, 2, 0)


def _is_hex_code(item: object) -> bool:
    return isinstance(item, str) and bool(_HEX.fullmatch(item))


def _is_image_or_path(item: object) -> bool:
    return isinstance(item, str | Path | Image.Image) or getattr(item, "ndim", 0) == 3


def _listed_images(items: Iterable[Any]) -> Images:
    """Expand folders to their files. A file is labelled with its path, and any other image with its index."""
    images: list[Any] = []
    for item in items:
        if isinstance(item, str | Path):
            images += picture_files(Path(item).expanduser())
        else:
            images.append(item)
    labels = [str(image) if isinstance(image, Path) else index for index, image in enumerate(images)]
    return Images(labels, images)


def colors_or_images(inputs: Any) -> Colors | Images:
    """Interpret what a caller passes: one or many hex codes, sRGB triples, files, folders, PIL images or arrays."""
    from matplotlib.colors import to_rgb  # slow to import

    items = [inputs] if isinstance(inputs, str | Path | Image.Image) else inputs
    if isinstance(items, np.ndarray) and items.dtype.kind in "UO":  # of strings or of objects
        items = items.tolist()
    if isinstance(items, list | tuple) and items:
        if all(_is_hex_code(item) for item in items):
            return Colors(np.array([to_rgb(code) for code in items], dtype=np.float32))
        if any(_is_image_or_path(item) for item in items):
            return _listed_images(items)
    array = _unit_range(items)
    if array.ndim in (1, 2) and array.shape[-1] == 3:
        return Colors(array.reshape(-1, 3))
    if array.ndim not in (3, 4):
        raise ProbeError(
            f"Colours must be N×3, and images N×3×H×W or N×H×W×3; this is {'×'.join(map(str, array.shape))}."
        )
    images = array if array.ndim == 4 else array[None]
    return Images(list(range(len(images))), images)
