"""The user's photographs of objects, each with the region that takes the colour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from encoder_probe.errors import ProbeError
from encoder_probe.settings import as_path
from encoder_probe.stimuli.masks import read_mask
from encoder_probe.stimuli.picture_folders import MASK_SUFFIX, picture_files, read_folder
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
Box = tuple[float, float, float, float]  # top, left, bottom and right, in units of the picture's height


@dataclass(frozen=True)
class PicturedObject:
    """One of the user's pictures. Its mask, or else its alpha, says which part takes the colour."""

    picture: Picture
    mask: Picture | None
    aspect: float  # width over height
    box: Box | None  # around the region; None where nothing marks one
    has_labels: bool = False  # whether its mask holds labels, which we had to turn into weights

    def fits_middle(self, size: Size) -> bool:
        """Tell whether the largest crop of this shape about the picture's centre holds the whole region."""
        if self.box is None:
            return True
        top, left, bottom, right = self.box
        crop_height = min(1, self.aspect * size[0] / size[1])
        crop_width = crop_height * size[1] / size[0]
        cut_above = (1 - crop_height) / 2
        cut_left = (self.aspect - crop_width) / 2
        margins = (top - cut_above, 1 - cut_above - bottom, left - cut_left, self.aspect - cut_left - right)
        return min(margins) > -1 / _LOCATING_SIDE

    def to_json(self) -> dict[str, str | bool | None]:
        """Identify it by its files and by how they are read, so that one study never mixes two readings."""
        stored: dict[str, str | bool | None] = {
            "sha256": self.picture.sha256,
            "mask_sha256": self.mask.sha256 if self.mask else None,
        }
        if self.has_labels:
            stored["mask_has_labels"] = True
        if not self.fits_middle((1, 1)):
            stored["is_reframed"] = True
        return stored


def _alpha(picture: Picture, size: Size) -> Planes:
    """Return a picture's alpha, as 1×H×W."""
    showing_through = load_picture(picture, size, _WHITE) - load_picture(picture, size, _BLACK)
    return (1 - showing_through.mean(axis=0, keepdims=True)).round(4)


def _bounding_box(region: NDArray[np.floating], source: Path) -> Box:
    rows, columns = np.nonzero(region >= 0.5)
    if not len(rows):
        raise ProbeError(f"{source} marks no object.")
    top, left, bottom, right = np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]) / len(region)
    return top, left, bottom, right


def _locating_size(aspect: float) -> Size:
    """Return a size of this shape with about as many pixels as a square of `_LOCATING_SIDE`."""
    height = _LOCATING_SIDE / math.sqrt(aspect)
    return max(round(height), 1), max(round(height * aspect), 1)


def _located_by_mask(path: Path, mask_path: Path) -> PicturedObject:
    picture, mask = find_pictures([path, mask_path])
    aspect = aspect_of(path)
    if not math.isclose(aspect_of(mask_path), aspect, rel_tol=0.02):
        raise ProbeError(f"{mask_path} has another shape than {path.name}, so it cannot be its mask.")
    weights, is_as_drawn = read_mask(mask_path)
    region = read_picture(weights, _locating_size(aspect), _BLACK)[0]
    return PicturedObject(picture, mask, aspect, _bounding_box(region, mask_path), has_labels=not is_as_drawn)


def _located_by_alpha(path: Path) -> PicturedObject:
    """Locate a cut-out. A picture that is opaque all over gets no box."""
    (picture,) = find_pictures([path])
    aspect = aspect_of(path)
    with opened(path) as (image, _):
        has_alpha = image.has_transparency_data
    box = None
    if has_alpha:
        region = _alpha(picture, _locating_size(aspect))[0]
        if region.min() < 0.5:
            box = _bounding_box(region, path)
    return PicturedObject(picture, None, aspect, box)


def _choose_mask(picture: Path, masks: Sequence[Path]) -> Path:
    """Take the only mask, or else the one that is named as we advise."""
    preferred = [mask for mask in masks if mask.name.lower().endswith(MASK_SUFFIX)]
    masks = preferred or masks
    if len(masks) > 1:
        names = " and ".join(mask.name for mask in masks)
        raise ProbeError(f"{picture} has several masks: {names}. Name the one to use {picture.stem}{MASK_SUFFIX}.")
    return masks[0]


def find_objects(value: object) -> tuple[PicturedObject, ...]:
    """Find the pictures in a folder, or one file, each with its mask if it has one."""
    source = as_path(value)
    paths = picture_files(source)
    folder = read_folder(source.parent if source.is_file() else source)
    if len(paths) > MAX_OBJECTS:
        raise ProbeError(f"{source} has {len(paths):,} pictures, and the limit is {MAX_OBJECTS:,}.")
    if strays := [path for path in folder.strays if source in (path, path.parent)]:
        raise ProbeError(f"{strays[0]} is named as a mask, and has no picture of its name beside it. Rename it.")
    is_a_mask = any(source in masks for masks in folder.masks.values())
    if is_a_mask and source.is_file() and source not in folder.masks:
        raise ProbeError(f"{source} is a mask. Name its picture.")
    objects = []
    for path in paths:
        if masks := folder.masks.get(path):
            objects.append(_located_by_mask(path, _choose_mask(path, masks)))
        else:
            objects.append(_located_by_alpha(path))
    return tuple(objects)


def refuse_partly_marked(objects: Sequence[PicturedObject]) -> None:
    unmarked = [obj for obj in objects if obj.box is None]
    if 0 < len(unmarked) < len(objects):
        raise ProbeError(
            f"{unmarked[0].picture.path} has neither a mask nor alpha, and {len(objects) - len(unmarked)} of the "
            f"{len(objects)} pictures have one. Mark them all, or add discrimination.unmarked=whole to shift those "
            "without one as a whole."
        )


def _window(centre: float, picture_side: int, frame_side: int) -> tuple[slice, slice]:
    """Along one axis, return the picture's pixels around `centre`, and where they go in the middle of the frame."""
    length = min(picture_side, frame_side)
    start = int(np.clip(round(centre - length / 2), 0, picture_side - length))
    margin = (frame_side - length) // 2
    return slice(start, start + length), slice(margin, margin + length)


def _centred_layers(obj: PicturedObject, size: Size, surround: tuple[float, ...]) -> Planes:
    """Return the layers of `layers_of`, cropped about the picture's centre."""
    if obj.mask:
        weights = read_mask(obj.mask.checked_path()).weights
        region = read_picture(weights, size, _BLACK)[:1]
        color = behind = load_picture(obj.picture, size, surround)
    else:
        region = _alpha(obj.picture, size)
        premultiplied = load_picture(obj.picture, size, _BLACK)
        color = (premultiplied / np.maximum(region, 1e-3)).clip(0, 1)
        behind = np.broadcast_to(np.array(surround, dtype=np.float32)[:, None, None], color.shape)
    return np.concatenate([color, region.clip(0, 1), behind])


def _reframed_layers(obj: PicturedObject, size: Size, surround: tuple[float, ...]) -> Planes:
    """Crop about the region's centre, widely enough to hold it. The surround fills what is beyond the picture."""
    assert obj.box
    top, left, bottom, right = obj.box
    height, width = size
    # Each scale is the picture's height in pixels.
    scale_to_fill = max(height, width / obj.aspect)
    scale = min(scale_to_fill, height / (bottom - top), width / (right - left))
    scaled_size = (max(round(scale), 1), max(round(scale * obj.aspect), 1))
    whole = _centred_layers(obj, scaled_size, surround)

    beyond = np.array([*surround, 0, *surround], dtype=np.float32)
    framed = np.broadcast_to(beyond[:, None, None], (len(whole), height, width)).copy()
    from_rows, to_rows = _window((top + bottom) / 2 * scale, whole.shape[1], height)
    from_columns, to_columns = _window((left + right) / 2 * scale, whole.shape[2], width)
    framed[:, to_rows, to_columns] = whole[:, from_rows, from_columns]
    return framed


def layers_of(obj: PicturedObject, size: Size, surround: tuple[float, ...]) -> Planes:
    """Return 7×H×W in [0, 1]: the object's sRGB, the weight of its region, and the sRGB around and behind it."""
    layers = _centred_layers(obj, size, surround) if obj.fits_middle(size) else _reframed_layers(obj, size, surround)
    if layers[3].max() < 0.5:
        raise ProbeError(f"{(obj.mask or obj.picture).path} marks an object that is too small for {size[0]} px.")
    return layers
