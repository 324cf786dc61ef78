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
from encoder_probe.stimuli.pictures import Size, load_picture
from encoder_probe.stimuli.protocol import SceneSettings

if TYPE_CHECKING:
    from torch import Tensor

Layers = tuple[NDArray[Any], NDArray[Any]]  # the gain, and the backgrounds

EXAMPLE_SIZE = (224, 224)
_CONTRAST = 0.08  # of the texture
_RECTANGLES = 80  # of the Mondrian
_NOISE_KEY, _MONDRIAN_KEY = 1, 2  # of their random streams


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
    """Draw H×W noise of amplitude 1/f, mean 0 and variance 1.

    Each frequency has the same phase at any size, so that all encoders see the same texture.
    """
    if size == (1, 1):
        raise ProbeError("A texture needs more than one pixel. Raise input_size.")
    down = np.fft.fftfreq(size[0], 1 / size[0]).round()
    across = np.arange(size[1] // 2 + 1)
    streams = [stream(seed, _NOISE_KEY, int(row) % 2**16) for row in down]
    phase = np.stack([uniform(bits, len(across)) for bits in streams])
    frequency = np.hypot(down[:, None], across)
    frequency[frequency == 0] = np.inf  # which makes the mean 0
    noise = np.fft.irfft2(np.exp(2j * np.pi * phase) / frequency, size)
    return noise / noise.std()


def flat(settings: SceneSettings, size: Size) -> Layers:
    return np.ones(size), np.zeros((1, 3, *size))


def disc(settings: SceneSettings, size: Size) -> Layers:
    return _disc_on(surround_srgb(settings).reshape(1, 3, 1, 1), settings, size)


def texture(settings: SceneSettings, size: Size) -> Layers:
    return 1 + _CONTRAST * _pink_noise(settings.seed, size), np.zeros((1, 3, *size))


def mondrian(settings: SceneSettings, size: Size) -> Layers:
    y, x = _pixel_centres(size)
    rectangles = uniform(stream(settings.seed, _MONDRIAN_KEY), _RECTANGLES, 7)
    centres = rectangles[:, :2]
    half_sides = 0.05 + 0.15 * rectangles[:, 2:4]
    colors = rectangles[:, 4:]
    background = np.empty((3, *size))
    background[:] = colors[0, :, None, None]  # the first colour fills any gaps
    for centre, half_side, color in zip(centres, half_sides, colors, strict=True):
        in_rows = np.abs(y / size[0] - centre[0]) <= half_side[0]
        in_columns = np.abs(x / size[1] - centre[1]) <= half_side[1]
        background[:, in_rows & in_columns] = color[:, None]
    return _disc_on(background[None], settings, size)


def image(settings: SceneSettings, size: Size) -> Layers:
    behind = tuple(surround_srgb(settings).tolist())
    backgrounds = [load_picture(picture, size, behind) for picture in settings.image or ()]
    return _disc_on(np.stack(backgrounds), settings, size)


_DRAW = {function.__name__: function for function in (flat, disc, texture, mondrian, image)}


def with_picture(srgb: NDArray[Any], turn: NDArray[Any], settings: SceneSettings) -> NDArray[np.float32]:
    """Put … × 3 sRGB in the form that a Scene takes.

    If the scene has several pictures, the colours take turns on them: a fourth column holds the picture for `turn`.
    """
    if settings.pictures == 1:
        return srgb.astype(np.float32, copy=False)
    picture = np.broadcast_to((turn + settings.seed) % settings.pictures, srgb.shape[:-1])
    return np.concatenate([srgb, picture[..., None]], axis=-1, dtype=np.float32)


def fill(srgb: "Tensor", size: Size) -> "Tensor":
    """Make flat N×3×H×W patches of N×3 sRGB.

    The result is a view that stores one pixel for each image. Encoders recognise that, and skip the repeated work.
    """
    return srgb[:, :, None, None].expand(-1, -1, *size)


class Scene:
    """Draws batches of colours on a device."""

    def __init__(self, settings: SceneSettings | None = None) -> None:
        self.settings = settings or SceneSettings()
        self.is_flat = self.settings.scene == "flat"
        self.columns = 3 if self.settings.pictures == 1 else 4  # of `with_picture`
        self._on_device: dict[tuple[Size, object], tuple[Tensor, ...]] = {}
        self.users_scene = None
        if self.settings.is_users_scene:
            from encoder_probe.stimuli.own_scenes import OwnScene

            self.users_scene = OwnScene(self.settings.scene)
            if self.users_scene.drawing_hash() != self.settings.scene_sha256:
                raise ProbeError(f"The scene {self.settings.scene} has changed since the command began. Run it again.")

    def layers(self, size: Size) -> Layers:
        return _DRAW[self.settings.scene](self.settings, size)

    def examples(self) -> Layers:
        return self.layers(EXAMPLE_SIZE)

    def __call__(self, colors: "Tensor", size: Size) -> "Tensor":
        """Draw N colours, as `with_picture` gives them, as N×3×H×W sRGB in float on their device."""
        if self.is_flat:
            return fill(colors, size)
        if self.users_scene:
            images = self.users_scene(colors, size)
            return images.clamp(0, 1) if self.settings.clips else images
        key = (size, colors.device)
        if key not in self._on_device:
            self._on_device[key] = tuple(colors.new_tensor(layer.astype(np.float32)) for layer in self.layers(size))
        gain, backgrounds = self._on_device[key]
        names_picture = colors.shape[1] > 3
        background = backgrounds[colors[:, 3].long()] if names_picture else backgrounds[:1]
        images = background.addcmul(gain, colors[:, :3, None, None])
        return images.clamp_(0, 1) if self.settings.clips else images


FLAT = Scene()


def hashed_layers(settings: SceneSettings) -> Layers | tuple[()]:
    """Return the scene's part in the hash of a study's stimuli. Pictures and users' scenes are hashed separately."""
    if settings.scene == "flat" or settings.is_users_scene:
        return ()
    if settings.scene == "image":
        return disc(settings, EXAMPLE_SIZE)
    return Scene(settings).examples()
