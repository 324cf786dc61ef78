"""The 202 conditions of the nine tests, and their images on a display with the sRGB curve and a peak of 400 cd/m².

In cd/m² of linear Rec. 709, an image is luminance × (ground × (1 + mask contrast × mask) + contrast × axis × target).
"""

from collections.abc import Sequence
from functools import cache, partial
from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import yaml
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats, linear_to_srgb
from encoder_probe.stimuli.pictures import Size
from encoder_probe.stimuli.scenes import Scene

if TYPE_CHECKING:
    from torch import Tensor

Rgb = tuple[float, float, float]

PIXELS_PER_DEGREE = 60
PEAK, FLOOR = 400, 1e-4  # of the display, in cd/m²
PUBLISHED_SIZE = (224, 224)
MATCHED_FREQUENCY = 5
FACTORS = 0.5 * 4 ** (np.arange(10) / 9)  # of the human threshold, at which distances are measured
_EQUAL = (1.0, 1.0, 1.0)
_GREY = (1.00011462, 1.00004575, 0.99980445)
# The unit axes of DKL space.
_ACHROMATIC = (0.92650231, 0.96084250, 0.94031592)
_AXES = {
    "gabor_ach": _ACHROMATIC,
    "gabor_rg": (6.44887957, -2.07485417, 0.10048627),
    "gabor_yv": (0.18167044, -0.19006403, 1.08034519),
}

_KNEE = 0.04045 / 12.92  # of the sRGB curve, in linear light


def _degrees_from_centre(pixels: int) -> Floats:
    """Place the pixels as the published images do, which run from −112 to 112 pixels in 223 steps."""
    return (np.arange(pixels) - (pixels - 1) / 2) * 224 / 223 / PIXELS_PER_DEGREE


class Pattern(NamedTuple):
    kind: str  # sin, cos or noise
    frequency: float  # cycles per degree; of noise, the lowest
    highest: float = 0  # of noise
    sigma: float = np.inf  # of the Gaussian window, in degrees

    def draw(self, size: Size) -> Floats:
        """Draw H×W. Another size shows more or less of the same field, about the same centre."""
        return self._noise(size) if self.kind == "noise" else self._grating(size)

    def _noise(self, size: Size) -> Floats:
        """Draw band-limited noise of variance 1, or zeros if no frequency of this size falls in the band."""
        down, across = (np.fft.fftfreq(side, 1 / PIXELS_PER_DEGREE) for side in size)
        frequency = np.hypot(down[:, None], across)
        spectrum = np.fft.fft2(np.random.RandomState(8).randn(*size))
        band = spectrum * (self.frequency <= frequency) * (frequency <= self.highest)
        noise = np.fft.ifft2(band).real
        return noise / noise.std() if noise.std() > 1e-9 else 0 * noise

    def _grating(self, size: Size) -> Floats:
        y = _degrees_from_centre(size[0])[:, None]
        x = _degrees_from_centre(size[1])[None, :]
        if self.kind == "sin":
            carrier = np.sin(2 * np.pi * self.frequency * x)
        else:  # the published cosines begin at the image's left edge
            carrier = np.cos(2 * np.pi * self.frequency * (x + 112 / PIXELS_PER_DEGREE))
        window = np.exp(-(x**2 + y**2) / (2 * self.sigma**2))
        return np.where(window > 1e-20, window, 0) * carrier  # denormal numbers are slow


class Condition(NamedTuple):
    test: str
    x: float  # what the test varies, such as the frequency
    level: float  # for matching, the contrast at 5 cycles per degree; otherwise NaN
    human: float  # the threshold, or the matching contrast
    target: Pattern
    luminance: float
    ground: Rgb = _EQUAL
    axis: Rgb = _EQUAL
    mask: Pattern = Pattern("sin", 0)
    mask_contrast: float = 0

    @property
    def most_contrast(self) -> float:
        """Return the contrast beyond which a channel would go below zero.

        Noise is taken to reach three standard deviations.
        """
        peak = 3 if self.target.kind == "noise" else 1
        return 1 / max(map(abs, self.axis)) / peak


def _condition(test: str, x: float, level: float, human: float) -> Condition:
    showing = partial(Condition, test, x, level, human)
    match test:
        case "noise_ach":
            return showing(Pattern("noise", x / np.sqrt(2), x * np.sqrt(2)), luminance=100)
        case "luminance":
            return showing(Pattern("sin", 2, sigma=1), luminance=x, ground=_GREY, axis=_ACHROMATIC)
        case "area":
            return showing(Pattern("sin", 8, sigma=np.sqrt(x / np.pi)), luminance=100, ground=_GREY, axis=_ACHROMATIC)
        case "masking_coherent":
            return showing(Pattern("cos", 2, sigma=0.5), luminance=32, mask=Pattern("cos", 2), mask_contrast=x)
        case "masking_incoherent":
            return showing(Pattern("cos", 1.2, sigma=0.8), luminance=37, mask=Pattern("noise", 0, 12), mask_contrast=x)
        case "matching":
            return showing(Pattern("sin", x), luminance=10)
    return showing(Pattern("sin", x, sigma=1), luminance=100, ground=_GREY, axis=_AXES[test])


@cache
def conditions(tests: tuple[str, ...]) -> list[Condition]:
    path = resources.files(__package__) / "human.yaml"
    human_data = yaml.safe_load(path.read_text(encoding="utf-8"))
    listed = []
    for test in tests:
        data = human_data[test]
        by_level = data["levels"] if "levels" in data else {np.nan: data["contrast"]}
        for level, contrasts in by_level.items():
            for x, human in zip(data["x"], contrasts, strict=True):
                listed.append(_condition(test, x, level, human))
    return listed


def example(condition: Condition, contrast: float, size: Size) -> Floats:
    """Draw H×W×3 sRGB in [0, 1], for a figure."""
    mask = condition.mask.draw(size)[..., None]
    target = condition.target.draw(size)[..., None]
    light = (1 + condition.mask_contrast * mask) * condition.ground + contrast * target * condition.axis
    return linear_to_srgb((condition.luminance * light).clip(FLOOR, PEAK) / PEAK)


class PatternScene(Scene):
    """Takes (condition, contrast, 0) in place of a colour, so that an embedder can batch it."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        super().__init__()
        self.is_flat = False
        self._conditions = conditions
        grounds = [
            (condition.luminance, condition.ground, condition.mask, condition.mask_contrast) for condition in conditions
        ]
        self._first_with_ground = np.array([grounds.index(ground) for ground in grounds])

    def codes(self, condition: NDArray[Any] | int, contrast: NDArray[Any] | float) -> NDArray[np.float32]:
        """Return the … × 3 codes that stand for these images."""
        return np.stack(np.broadcast_arrays(condition, contrast, 0), axis=-1).astype(np.float32)

    def references(self, condition: NDArray[Any] | int) -> NDArray[np.float32]:
        """Return the codes of the images with no target. Equal images get equal codes."""
        return self.codes(self._first_with_ground[condition], 0)

    def _tables(self, size: Size) -> list[NDArray[Any]]:
        """Return the three arrays that images are drawn from.

        - pattern × 1 × H × W: the distinct patterns.
        - condition × 2: the indices of its mask and its target among those.
        - condition × 3 × 3: the colours of its ground, mask and target, in linear sRGB.
        """
        index_of: dict[Pattern, int] = {}
        indices = []
        colors = []
        for condition in self._conditions:
            mask = index_of.setdefault(condition.mask, len(index_of))
            target = index_of.setdefault(condition.target, len(index_of))
            indices.append([mask, target])
            mask_color = np.multiply(condition.mask_contrast, condition.ground)
            colors.append(condition.luminance / PEAK * np.array([condition.ground, mask_color, condition.axis]))
        planes = np.array([pattern.draw(size) for pattern in index_of], dtype=np.float32)
        return [planes[:, None], np.array(indices), np.array(colors)]

    def __call__(self, colors: "Tensor", size: Size) -> "Tensor":
        key = (size, colors.device)
        if key not in self._on_device:
            self._on_device[key] = tuple(colors.new_tensor(table) for table in self._tables(size))
        planes, pattern_indices, condition_colors = self._on_device[key]
        condition = colors[:, 0].long()
        contrast = colors[:, 1, None, None, None]
        mask, target = pattern_indices[condition].long().T
        ground, mask_color, axis = condition_colors[condition, :, :, None, None].unbind(1)
        linear = ground.addcmul(mask_color, planes[mask])
        linear.addcmul_(contrast * axis, planes[target])
        linear.clamp_(FLOOR / PEAK, 1)
        # The sRGB curve is the lower of its two parts. On a CPU, pow and where would take several times as long.
        upper = linear.clamp_min(_KNEE).log_().div_(2.4).exp_().mul_(1.055).sub_(0.055)
        return upper.clamp_max_(linear.mul_(12.92))
