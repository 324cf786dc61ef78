"""Views: an object at one place and size. Each image gets a different view, from one seeded sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from encoder_probe.color import spaces
from encoder_probe.color.spaces import Floats, lab_to_srgb, srgb_to_lab
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.objects import PicturedObject, layers_of
from encoder_probe.stimuli.pictures import Size
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import EXAMPLE_SIZE, surround_srgb
from encoder_probe.stimuli.shapes import DISC, outline

if TYPE_CHECKING:
    import torch
    from torch import Tensor

VARIATIONS = ("place", "shape", "pictures")
_MOVE = 0.1  # of the side
_GROWTH = 0.2  # of the size
_KEY = 3  # of the random stream
_SAMPLED_PIXELS = 256  # of a region, to follow what clipping does to its mean


def placements(seed: int, count: int) -> Floats:
    """Draw view × (across, down, size), each from −1 to 1. A longer series begins with the same views."""
    return 2 * uniform(stream(seed, _KEY), count, 3) - 1


@dataclass(frozen=True)
class Shots:
    """What to draw in each of N images."""

    lab: Floats  # N × 3; the object's colour
    objects: NDArray[np.intp]  # N; the number of its outline or picture
    placements: Floats  # N × 3
    backdrops: Floats  # N × 3 sRGB, or NaN for the usual one

    def __getitem__(self, rows: Any) -> "Shots":
        return Shots(self.lab[rows], self.objects[rows], self.placements[rows], self.backdrops[rows])


def _planes(values: Floats, device: "torch.device") -> "Tensor":
    """Make N×C values a tensor of N×C×1×1."""
    import torch

    return torch.tensor(values, dtype=torch.float32, device=device)[..., None, None]


class ObjectViews:
    """A disc, or an outline for each object, in a flat colour on the surround."""

    def __init__(self, settings: SceneSettings, *, has_shapes: bool) -> None:
        self._settings = settings
        self._has_shapes = has_shapes
        self._surround = surround_srgb(settings)

    def shown(self, lab: Floats, objects: NDArray[np.intp]) -> Floats:
        """Return the mean … × 3 CIELAB of these objects when drawn in these colours. The two arguments broadcast."""
        return lab + np.zeros((*objects.shape, 1))

    def masks(self, shots: Shots, size: Size) -> NDArray[np.bool_]:
        """Draw N × H × W, true on the object."""
        masks = []
        for number, (across, down, growth) in zip(shots.objects, shots.placements, strict=True):
            corners = outline(self._settings.seed, int(number)) if self._has_shapes else DISC
            radius = min(size) * self._settings.size / 2 * (1 + _GROWTH * growth)
            centre = np.array([size[1] * (0.5 + _MOVE * across), size[0] * (0.5 + _MOVE * down)]) - 0.5
            points = np.round(centre + radius * corners * (1, -1))  # an image's y runs downwards
            image = Image.new("1", size[::-1])
            ImageDraw.Draw(image).polygon(points.ravel().tolist(), fill=1)
            masks.append(np.asarray(image))
        return np.stack(masks)

    def draw(self, shots: Shots, size: Size, device: "torch.device") -> "Tensor":
        """Draw N×3×H×W sRGB in [0, 1]."""
        import torch

        masks = torch.from_numpy(self.masks(shots, size)).to(device)[:, None]
        colors = _planes(lab_to_srgb(shots.lab).clip(0, 1), device)
        backdrops = np.where(np.isnan(shots.backdrops), self._surround, shots.backdrops)
        return _planes(backdrops, device).lerp(colors, masks.float())


def _placed(layers: "Tensor", placements: Floats) -> "Tensor":
    """Shrink N×C×H×W by up to a fifth, and move each to its place. Nothing is cut off, and edges are mirrored."""
    from torch.nn.functional import affine_grid, grid_sample

    scale = 1 + _GROWTH * (1 + placements[:, 2]) / 2
    maps = np.zeros((len(scale), 2, 3))
    maps[:, 0, 0] = maps[:, 1, 1] = scale
    maps[:, :, 2] = (scale - 1)[:, None] * placements[:, :2]
    grid = affine_grid(layers.new_tensor(maps), list(layers.shape), align_corners=False)
    return grid_sample(layers, grid, padding_mode="reflection", align_corners=False)


def _to_srgb(lab: "Tensor") -> "Tensor":
    """Convert N×3×H×W CIELAB to sRGB, clipped to [0, 1], on its device."""
    lightness, a, b = lab.unbind(1)
    fy = (lightness + 16) / 116
    knee = spaces.LAB_KNEE

    def ratio_to_white(f: "Tensor") -> "Tensor":
        return f.pow(3).where(f > knee, 3 * knee**2 * (f - 4 / 29))[:, None]

    per_x, per_y, per_z = lab.new_tensor((spaces.XYZ_TO_LINEAR * spaces.D65).T)[..., None, None]
    from_x = ratio_to_white(fy + a / 500) * per_x
    from_y = ratio_to_white(fy) * per_y
    from_z = ratio_to_white(fy - b / 200) * per_z
    linear = (from_x + from_y + from_z).clamp_(0, 1)
    return (1.055 * linear.pow(1 / 2.4) - 0.055).where(linear > spaces.SRGB_KNEE, 12.92 * linear)


class PictureViews:
    """The user's objects, shifted in CIELAB so that a region's mean is the colour asked for."""

    def __init__(self, settings: SceneSettings, objects: Sequence[PicturedObject]) -> None:
        self._surround = tuple(surround_srgb(settings).tolist())
        bits = stream(settings.seed, _KEY, len(objects))
        shuffled = np.argsort(uniform(bits, len(objects)))
        self._objects = [objects[index] for index in shuffled]
        self._cache: dict[tuple[int, Size], NDArray[np.float16]] = {}

    def _layers(self, number: int, size: Size) -> NDArray[np.float32]:
        """Return 7×H×W: the picture's CIELAB less its region's mean, the region's weight, and the sRGB behind it."""
        layers = layers_of(self._objects[number], size, self._surround)
        color, region, behind = np.split(layers, [3, 4])
        lab = spaces.channels(srgb_to_lab(np.moveaxis(color, 0, 2)))
        mean = (lab * region).sum(axis=(1, 2), keepdims=True) / region.sum()
        return np.concatenate([lab - mean, region, behind], dtype=np.float32)

    def _cached_layers(self, number: int, size: Size) -> NDArray[np.float16]:
        """Read each picture once. In half precision, a thousand take 0.7 GB at 224 px."""
        if (number, size) not in self._cache:
            self._cache[number, size] = self._layers(number, size).astype(np.float16)
        return self._cache[number, size]

    @cached_property
    def _samples(self) -> Floats:
        """Return picture × pixel × 3 CIELAB departures from the region's mean, at pixels spread evenly over it."""
        samples = []
        for number in range(len(self._objects)):
            layers = self._cached_layers(number, EXAMPLE_SIZE).reshape(7, -1).astype(float)
            cumulative_weight = layers[3].cumsum()
            even_steps = cumulative_weight[-1] * (np.arange(_SAMPLED_PIXELS) + 0.5) / _SAMPLED_PIXELS
            pixels = np.searchsorted(cumulative_weight, even_steps)
            samples.append(layers[:3, pixels].T)
        return np.stack(samples) - np.mean(samples, axis=1, keepdims=True)

    def shown(self, lab: Floats, objects: NDArray[np.intp]) -> Floats:
        """Return the mean … × 3 CIELAB of these regions when drawn in these colours, after clipping to sRGB."""
        pixels = lab[..., None, :] + self._samples[objects]
        clipped = lab_to_srgb(pixels).clip(0, 1)
        return srgb_to_lab(clipped).mean(axis=-2)

    def draw(self, shots: Shots, size: Size, device: "torch.device") -> "Tensor":
        """Draw N×3×H×W sRGB in [0, 1]."""
        import torch

        step = 1 if device.type == "cpu" else len(shots.lab)  # one image's layers stay in a CPU's cache
        parts = [shots[start : start + step] for start in range(0, len(shots.lab), step)]
        return torch.cat([self._drawn(part, size, device) for part in parts])

    def _drawn(self, shots: Shots, size: Size, device: "torch.device") -> "Tensor":
        import torch

        cached = np.stack([self._cached_layers(int(number), size) for number in shots.objects])
        layers = _placed(torch.from_numpy(cached).to(device).float(), shots.placements)
        departures, region, behind = layers.split([3, 1, 3], dim=1)
        mean = (departures * region).sum(dim=(2, 3), keepdim=True) / region.sum(dim=(2, 3), keepdim=True)
        if np.isfinite(shots.backdrops).any():
            backdrops = _planes(shots.backdrops, device)
            behind = behind.where(backdrops.isnan(), backdrops)
        shift = _planes(shots.lab, device) - mean
        return behind.lerp(_to_srgb(departures + shift), region)


Views = ObjectViews | PictureViews
