"""Views: an object at one place and size. Every colour is drawn in the same views.

A view scene takes rows of a colour and the number of its view.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from encoder_probe.color import spaces
from encoder_probe.color.spaces import Floats, lab_to_srgb, srgb_to_lab
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.objects import OwnObject, layers_of
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import EXAMPLE_SIZE, Scene, Size, surround_srgb
from encoder_probe.stimuli.shapes import DISC, SHAPES

if TYPE_CHECKING:
    from torch import Tensor

VARIATIONS = ("place", "shape", "pictures")
_MOVE = 0.1  # of the side
_GROWTH = 0.2
_KEY = 3  # of the random stream
_SAMPLED_PIXELS = 256  # of a region, to follow what clipping does to its mean


def placements(seed: int, count: int) -> Floats:
    """Draw view × (across, down, size), each from −1 to 1. More views begin with the same ones."""
    return 2 * uniform(stream(seed, _KEY), count, 3) - 1


def order_of(seed: int, items: int) -> NDArray[np.intp]:
    return np.argsort(uniform(stream(seed, _KEY, items), items))


class ObjectViews(Scene):
    """A disc, or a shape for each view, in a flat colour on the surround. Its colours are sRGB."""

    def __init__(self, settings: SceneSettings, count: int, *, has_shapes: bool) -> None:
        super().__init__()
        self.is_flat = False
        self.columns = 4
        self._diameter = settings.size
        self._surround = surround_srgb(settings)
        self._placements = placements(settings.seed, count)
        shapes = list(SHAPES.values())
        order = np.resize(order_of(settings.seed, len(shapes)), count)
        self._outlines = [shapes[place] if has_shapes else DISC for place in order]

    def codes(self, lab: Floats) -> Floats:
        return lab_to_srgb(lab).clip(0, 1)

    def shown(self, lab: Floats) -> Floats:
        """Give the … × view × 3 CIELAB that the objects have on average, where one view may stand for all."""
        return lab[..., None, :]

    def masks(self, size: Size) -> NDArray[np.bool_]:
        """Draw view × H × W, true on the object."""
        masks = []
        for outline, (across, down, growth) in zip(self._outlines, self._placements, strict=True):
            radius = min(size) * self._diameter / 2 * (1 + _GROWTH * growth)
            centre = np.array([size[1] * (0.5 + _MOVE * across), size[0] * (0.5 + _MOVE * down)]) - 0.5
            image = Image.new("1", size[::-1])
            ImageDraw.Draw(image).polygon(np.round(centre + radius * outline * (1, -1)).ravel().tolist(), fill=1)
            masks.append(np.asarray(image))
        return np.stack(masks)

    def __call__(self, colors: "Tensor", size: Size) -> "Tensor":
        if (key := (size, colors.device)) not in self._on_device:
            masks = colors.new_tensor(self.masks(size)[:, None].astype(np.float32))
            self._on_device[key] = masks, colors.new_tensor(self._surround[:, None, None])
        masks, surround = self._on_device[key]
        return surround.lerp(colors[:, :3, None, None], masks[colors[:, 3].long()])


def _cropped(layers: NDArray[np.float32], placement: Floats) -> NDArray[np.float32]:
    """Enlarge by up to a fifth, about a place of the view's own."""
    size = np.array(layers.shape[:0:-1])
    kept = size / (1 + _GROWTH * (1 + placement[2]) / 2)
    corner = (size - kept) * (1 + placement[:2]) / 2
    box = (*corner, *np.minimum(corner + kept, size))
    return np.stack(
        [np.asarray(Image.fromarray(each).resize(size.tolist(), Image.Resampling.BILINEAR, box)) for each in layers]
    )


def _to_srgb(lab: "Tensor") -> "Tensor":
    """Convert N×3×H×W CIELAB to sRGB, clipped to [0, 1], on its device."""
    lightness, a, b = lab.unbind(1)
    y = (lightness + 16) / 116
    roots = (y + a / 500, y, y - b / 200)
    knee = spaces.LAB_KNEE
    ratios = (root.pow(3).where(root > knee, 3 * knee**2 * (root - 4 / 29))[:, None] for root in roots)
    columns = lab.new_tensor((spaces.XYZ_TO_LINEAR * spaces.D65).T)[..., None, None]
    first, second, third = (ratio * column for ratio, column in zip(ratios, columns, strict=True))
    linear = (first + second + third).clamp_(0, 1)
    return (1.055 * linear.pow(1 / 2.4) - 0.055).where(linear > spaces.SRGB_KNEE, 12.92 * linear)


class PictureViews(Scene):
    """The user's objects, shifted in CIELAB so that a region's mean is the colour asked for. Its colours are CIELAB.

    A picture that has to serve again is enlarged and moved a little.
    """

    def __init__(self, settings: SceneSettings, count: int, objects: Sequence[OwnObject]) -> None:
        super().__init__()
        self.is_flat = False
        self.columns = 4
        self._surround = tuple(surround_srgb(settings).tolist())
        self._objects = [objects[place] for place in order_of(settings.seed, len(objects))]
        self._placements = placements(settings.seed, count)

    def codes(self, lab: Floats) -> Floats:
        return lab

    def _views(self, size: Size) -> Iterator[tuple[Floats, NDArray[np.float32], NDArray[np.float32]]]:
        """Yield each view's 3×H×W CIELAB less its region's mean, the region's 1×H×W weight, and the sRGB behind it."""
        for view, placement in enumerate(self._placements):
            layers = layers_of(self._objects[view % len(self._objects)], size, self._surround)
            if view >= len(self._objects) and (moved := _cropped(layers, placement))[3].max() >= 0.5:
                layers = moved
            color, region, behind = np.split(layers, [3, 4])
            lab = np.moveaxis(srgb_to_lab(np.moveaxis(color, 0, 2)), 2, 0)
            yield lab - (lab * region).sum(axis=(1, 2), keepdims=True) / region.sum(), region, behind

    @cached_property
    def samples(self) -> Floats:
        """Give view × pixel × 3 departures from the region's mean, evenly spread over it."""
        found = []
        for departures, region, _ in self._views(EXAMPLE_SIZE):
            weights = region.ravel().astype(float).cumsum()
            pixels = np.searchsorted(weights, weights[-1] * (np.arange(_SAMPLED_PIXELS) + 0.5) / _SAMPLED_PIXELS)
            found.append(departures.reshape(3, -1).T[pixels])
        return np.stack(found) - np.mean(found, axis=1, keepdims=True)

    def shown(self, lab: Floats) -> Floats:
        """Give the … × view × 3 CIELAB that the regions have on average, after clipping to sRGB."""
        return srgb_to_lab(lab_to_srgb(lab[..., None, None, :] + self.samples).clip(0, 1)).mean(axis=-2)

    def __call__(self, colors: "Tensor", size: Size) -> "Tensor":
        if (key := (size, colors.device)) not in self._on_device:
            self._on_device[key] = tuple(
                colors.new_tensor(np.stack(each)) for each in zip(*self._views(size), strict=True)
            )
        departures, region, behind = (each[colors[:, 3].long()] for each in self._on_device[key])
        return behind.lerp(_to_srgb(departures + colors[:, :3, None, None]), region)


Views = ObjectViews | PictureViews
