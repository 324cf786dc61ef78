"""The user's photographs of objects, each with the region that takes the colour."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from encoder_probe.errors import ProbeError
from encoder_probe.settings import as_path
from encoder_probe.stimuli.masks import read_mask
from encoder_probe.stimuli.picture_folders import OWN_MASK, picture_files, read_folder
from encoder_probe.stimuli.pictures import (
    Picture,
    Size,
    aspect_of,
    find_pictures,
    load_picture,
    opened,
    read_picture,
)

MAX_OBJECTS = 1000
_BLACK = (0.0, 0.0, 0.0)
_WHITE = (1.0, 1.0, 1.0)
_LOCATING_SIDE = 256  # pixels, at which an object is looked for

Planes = NDArray[np.float32]  # plane × H × W
Box = tuple[float, float, float, float]  # top, left, bottom and right, in the picture's heights


@dataclass(frozen=True)
class OwnObject:
    """One of the user's pictures. Its mask, or else its alpha, says which part takes the colour."""

    picture: Picture
    mask: Picture | None
    aspect: float  # width over height
    box: Box | None  # around the region; None where nothing marks one
    has_labels: bool = False  # whether its mask's values had to be made weights

    def fits_middle(self, size: Size) -> bool:
        """Tell whether the largest crop of this shape about the picture's centre holds the whole region."""
        if self.box is None:
            return True
        top, left, bottom, right = self.box
        height = min(1, self.aspect * size[0] / size[1])
        spare_height = (1 - height) / 2
        spare_width = (self.aspect - height * size[1] / size[0]) / 2
        room = (top - spare_height, 1 - spare_height - bottom, left - spare_width, self.aspect - spare_width - right)
        return min(room) > -1 / _LOCATING_SIDE

    def to_json(self) -> dict[str, str | bool | None]:
        """Identify it by its files and by how they are read, so that one study never mixes two readings."""
        files = {"sha256": self.picture.sha256, "mask_sha256": self.mask.sha256 if self.mask else None}
        readings = {"mask_has_labels": self.has_labels, "is_reframed": not self.fits_middle((1, 1))}
        return files | {name: True for name, applies in readings.items() if applies}


def _cover(picture: Picture, size: Size) -> Planes:
    """Give a picture's alpha, as 1×H×W."""
    showing_through = load_picture(picture, size, _WHITE) - load_picture(picture, size, _BLACK)
    return (1 - showing_through.mean(axis=0, keepdims=True)).round(4)


def _box(region: NDArray[np.floating], source: Path) -> Box:
    rows, columns = np.nonzero(region >= 0.5)
    if not len(rows):
        raise ProbeError(f"{source} marks no object.")
    top, left, bottom, right = np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]) / len(region)
    return top, left, bottom, right


def _located(path: Path, mask_path: Path | None) -> OwnObject:
    picture, *mask = find_pictures(filter(None, (path, mask_path)))
    aspect = aspect_of(path)
    height = _LOCATING_SIDE / math.sqrt(aspect)
    size = (max(round(height), 1), max(round(height * aspect), 1))
    if mask_path:
        if not math.isclose(aspect_of(mask_path), aspect, rel_tol=0.02):
            raise ProbeError(f"{mask_path} has another shape than {path.name}, so it cannot be its mask.")
        weights, is_as_drawn = read_mask(mask_path)
        box = _box(read_picture(weights, size, _BLACK)[0], mask_path)
        return OwnObject(picture, mask[0], aspect, box, not is_as_drawn)
    with opened(path) as (image, _):
        has_alpha = image.has_transparency_data
    is_cut_out = has_alpha and _cover(picture, size).min() < 0.5
    return OwnObject(picture, None, aspect, _box(_cover(picture, size)[0], path) if is_cut_out else None)


def _the_mask(picture: Path, masks: Sequence[Path]) -> Path | None:
    masks = [each for each in masks if each.name.lower().endswith(OWN_MASK)] or masks
    if len(masks) > 1:
        names = " and ".join(each.name for each in masks)
        raise ProbeError(f"{picture} has several masks: {names}. Name the one to use {picture.stem}{OWN_MASK}.")
    return masks[0] if masks else None


def find_objects(value: object) -> tuple[OwnObject, ...]:
    """Find the pictures in a folder, or one file, each with its mask if it has one."""
    given = as_path(value)
    paths = picture_files(given)
    folder = read_folder(given.parent if given.is_file() else given)
    if len(paths) > MAX_OBJECTS:
        raise ProbeError(f"{given} has {len(paths):,} pictures, and the limit is {MAX_OBJECTS:,}.")
    if strays := [path for path in folder.strays if given in (path, path.parent)]:
        raise ProbeError(f"{strays[0]} is named as a mask, and has no picture of its name beside it. Rename it.")
    if given.is_file() and given not in folder.masks and any(given in masks for masks in folder.masks.values()):
        raise ProbeError(f"{given} is a mask. Name its picture.")
    return tuple(_located(path, _the_mask(path, folder.masks.get(path, ()))) for path in paths)


def refuse_partly_marked(objects: Sequence[OwnObject]) -> None:
    unmarked = [each for each in objects if each.box is None]
    if 0 < len(unmarked) < len(objects):
        raise ProbeError(
            f"{unmarked[0].picture.path} has neither a mask nor alpha, and {len(objects) - len(unmarked)} of the "
            f"{len(objects)} pictures have one. Mark them all, or add discrimination.unmarked=whole to shift those "
            "without one as a whole."
        )


def _around_the_object(own: OwnObject, size: Size, read: Callable[[Size], Planes], fill: Planes) -> Planes:
    """Crop about the region's centre, widely enough to hold it. `fill` is plane × 1 × 1, beyond the picture's edge."""
    assert own.box
    top, left, bottom, right = own.box
    filling = max(size[0], size[1] / own.aspect)
    scale = min(filling, size[0] / (bottom - top), size[1] / (right - left))  # pixels in the picture's height
    whole = read((max(round(scale), 1), max(round(scale * own.aspect), 1)))
    framed = np.broadcast_to(fill, (len(whole), *size)).copy()
    taken, placed = [], []
    for centre, side, wanted in zip(((top + bottom) / 2, (left + right) / 2), whole.shape[1:], size, strict=True):
        kept = min(side, wanted)
        start = int(np.clip(round(centre * scale - kept / 2), 0, side - kept))
        taken.append(slice(start, start + kept))
        placed.append(slice((wanted - kept) // 2, (wanted - kept) // 2 + kept))
    framed[:, *placed] = whole[:, *taken]
    return framed


def layers_of(own: OwnObject, size: Size, surround: tuple[float, ...]) -> Planes:
    """Give 7×H×W: the object's own sRGB, the weight of its region, and the sRGB around and behind it."""
    backdrop = np.array(surround, dtype=np.float32)[:, None, None]

    def read(at: Size) -> Planes:
        if own.mask:
            region = read_picture(read_mask(own.mask.checked_path()).weights, at, _BLACK)[:1]
            color = behind = load_picture(own.picture, at, surround)
        else:
            region = _cover(own.picture, at)
            color = (load_picture(own.picture, at, _BLACK) / np.maximum(region, 1e-3)).clip(0, 1)
            behind = np.broadcast_to(backdrop, color.shape)
        return np.concatenate([color, region.clip(0, 1), behind])

    beyond = np.concatenate([backdrop, np.zeros_like(backdrop[:1]), backdrop])
    layers = read(size) if own.fits_middle(size) else _around_the_object(own, size, read, beyond)
    if layers[3].max() < 0.5:
        raise ProbeError(f"{(own.mask or own.picture).path} marks an object that is too small for {size[0]} px.")
    return layers
