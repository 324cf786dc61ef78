"""Scenes turn colours into images. docs/guides/scenes.md describes each.

A scene's function gives a gain (H×W) and backgrounds (picture × 3 × H × W, sRGB in [0, 1]). An image is
gain × colour + background, so a batch takes one operation on the device.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats, in_gamut, lab_to_srgb
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.pictures import load_picture
from encoder_probe.stimuli.protocol import SceneSettings

if TYPE_CHECKING:
    from torch import Tensor

Size = tuple[int, int]  # height, width
Layers = tuple[NDArray[Any], NDArray[Any]]

EXAMPLE_SIZE = (224, 224)
_CONTRAST = 0.08
_RECTANGLES = 80
_NOISE_KEY, _MONDRIAN_KEY = 1, 2


def _pixel_centres(size: Size) -> tuple[NDArray[Any], NDArray[Any]]:
    return np.arange(size[0])[:, None] + 0.5, np.arange(size[1]) + 0.5


def surround_srgb(settings: SceneSettings) -> Floats:
    srgb = lab_to_srgb(settings.surround)
    if not in_gamut(srgb, tolerance=1e-3):  # CIELAB's white is 2e-4 off sRGB's
        raise ProbeError(f"protocol.surround={list(settings.surround)} is outside sRGB. Lower its chroma.")
    return srgb.clip(0, 1)


def _disc_on(backgrounds: NDArray[Any], settings: SceneSettings, size: Size) -> Layers:
    y, x = _pixel_centres(size)
    inside = np.hypot(y - size[0] / 2, x - size[1] / 2) <= settings.size * min(size) / 2
    if not inside.any():
        raise ProbeError(f"A disc of protocol.size={settings.size:g} covers none of {size[0]}×{size[1]} pixels.")
    return inside, backgrounds * ~inside


def _pink_noise(seed: int, size: Size) -> Floats:
    """Draw noise of amplitude 1/f, mean 0 and variance 1. A frequency has one phase at any size, for all encoders."""
    if size == (1, 1):
        raise ProbeError("A texture needs more than one pixel. Raise input_size.")
    down = np.fft.fftfreq(size[0], 1 / size[0]).round()
    across = np.arange(size[1] // 2 + 1)
    phase = np.stack([uniform(stream(seed, _NOISE_KEY, int(row) % 2**16), len(across)) for row in down])
    frequency = np.hypot(down[:, None], across)
    noise = np.fft.irfft2(np.exp(2j * np.pi * phase) / np.where(frequency > 0, frequency, np.inf), size)
    return noise / noise.std()


def flat(settings: SceneSettings, size: Size) -> Layers:
    return np.ones(size), np.zeros((1, 3, *size))


def disc(settings: SceneSettings, size: Size) -> Layers:
    return _disc_on(surround_srgb(settings).reshape(1, 3, 1, 1), settings, size)


def texture(settings: SceneSettings, size: Size) -> Layers:
    return 1 + _CONTRAST * _pink_noise(settings.seed, size), np.zeros((1, 3, *size))


def mondrian(settings: SceneSettings, size: Size) -> Layers:
    (y, x) = _pixel_centres(size)
    background = np.empty((3, *size))
    for place, draw in enumerate(uniform(stream(settings.seed, _MONDRIAN_KEY), _RECTANGLES, 7)):
        centre = draw[:2]
        reach = 0.05 + 0.15 * draw[2:4]
        color = draw[4:]
        covers = (np.abs(y / size[0] - centre[0]) <= reach[0]) & (np.abs(x / size[1] - centre[1]) <= reach[1])
        background[:, covers | (place == 0)] = color[:, None]
    return _disc_on(background[None], settings, size)


def image(settings: SceneSettings, size: Size) -> Layers:
    behind = tuple(surround_srgb(settings).tolist())
    return _disc_on(np.stack([load_picture(each, size, behind) for each in settings.image or ()]), settings, size)


_DRAW = {each.__name__: each for each in (flat, disc, texture, mondrian, image)}


def with_picture(srgb: NDArray[Any], turn: NDArray[Any], settings: SceneSettings) -> NDArray[np.float32]:
    """Give what a Scene takes: … × 3 sRGB, and among several pictures a fourth column, with the one whose `turn` it
    is.
    """
    if settings.pictures == 1:
        return srgb.astype(np.float32, copy=False)
    picture = np.broadcast_to((turn + settings.seed) % settings.pictures, srgb.shape[:-1])
    return np.concatenate([srgb, picture[..., None]], axis=-1, dtype=np.float32)


def fill(srgb: "Tensor", size: Size) -> "Tensor":
    """Make flat patches, as a view that stores one pixel an image.

    Encoders recognise that, and skip the repeated work.
    """
    return srgb[:, :, None, None].expand(-1, -1, *size)


class Scene:
    """Draws batches of colours on a device."""

    def __init__(self, settings: SceneSettings | None = None) -> None:
        self.settings = settings or SceneSettings()
        self.is_flat = self.settings.scene == "flat"
        self.columns = 3 if self.settings.pictures == 1 else 4  # of `with_picture`
        self._on_device: dict[tuple[Size, object], tuple[Tensor, ...]] = {}
        self.own = None
        if self.settings.is_own:
            from encoder_probe.stimuli.own_scenes import OwnScene

            self.own = OwnScene(self.settings.scene)
            if self.own.drawing_hash() != self.settings.scene_sha256:
                raise ProbeError(f"The scene {self.settings.scene} has changed since the command began. Run it again.")

    def layers(self, size: Size) -> Layers:
        return _DRAW[self.settings.scene](self.settings, size)

    def examples(self) -> Layers:
        return self.layers(EXAMPLE_SIZE)

    def __call__(self, colors: "Tensor", size: Size) -> "Tensor":
        """Draw N colours, as `with_picture` gives them, as N×3×H×W sRGB in float on their device."""
        if self.is_flat:
            return fill(colors, size)
        if self.own:
            images = self.own(colors, size)
            return images.clamp(0, 1) if self.settings.clips else images
        if (key := (size, colors.device)) not in self._on_device:
            self._on_device[key] = tuple(colors.new_tensor(each.astype(np.float32)) for each in self.layers(size))
        gain, backgrounds = self._on_device[key]
        background = backgrounds[colors[:, 3].long()] if colors.shape[1] > 3 else backgrounds[:1]
        images = background.addcmul(gain, colors[:, :3, None, None])
        return images.clamp_(0, 1) if self.settings.clips else images


FLAT = Scene()


def hashed_layers(settings: SceneSettings) -> Layers | tuple[()]:
    """Give the scene's part of a study's stimuli. Pictures and the user's own scenes have hashes of their own."""
    if settings.scene == "flat" or settings.is_own:
        return ()
    return disc(settings, EXAMPLE_SIZE) if settings.scene == "image" else Scene(settings).examples()
