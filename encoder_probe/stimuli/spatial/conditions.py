"""The 202 conditions of the nine tests, and their images on a display with the sRGB curve and a peak of 400 cd/m².

In cd/m² of linear Rec. 709, an image is luminance × (ground × (1 + mask contrast × mask) + contrast × axis × target).
"""

from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import yaml
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats, linear_to_srgb
from encoder_probe.stimuli.scenes import Scene

if TYPE_CHECKING:
    from torch import Tensor

Size = tuple[int, int]  # height, width
Rgb = tuple[float, float, float]

PIXELS_PER_DEGREE, PEAK, FLOOR = 60, 400, 1e-4
PUBLISHED_SIZE = (224, 224)
MATCHED_FREQUENCY = 5
FACTORS = 0.5 * 4 ** (np.arange(10) / 9)  # of the human threshold, at which distances are measured
_EQUAL, _GREY = (1.0, 1.0, 1.0), (1.00011462, 1.00004575, 0.99980445)
# The unit axes of DKL space.
_ACHROMATIC = (0.92650231, 0.96084250, 0.94031592)
_AXES = {
    "gabor_ach": _ACHROMATIC,
    "gabor_rg": (6.44887957, -2.07485417, 0.10048627),
    "gabor_yv": (0.18167044, -0.19006403, 1.08034519),
}

_KNEE = 0.04045 / 12.92


class Pattern(NamedTuple):
    kind: str  # sin, cos or noise
    frequency: float  # cycles per degree; of noise, the lowest
    highest: float = 0  # of noise
    sigma: float = np.inf  # of the Gaussian window, in degrees

    def draw(self, size: Size) -> Floats:
        """Draw H×W. Another size shows more or less of the same field, about the same centre. An empty band is zero."""
        if self.kind == "noise":
            radius = np.hypot(*np.ix_(*(np.fft.fftfreq(side, 1 / PIXELS_PER_DEGREE) for side in size)))
            spectrum = np.fft.fft2(np.random.RandomState(8).randn(*size))
            noise = np.fft.ifft2(spectrum * (self.frequency <= radius) * (radius <= self.highest)).real
            return noise / noise.std() if noise.std() > 1e-9 else 0 * noise
        # The published images run from −112 to 112 pixels in 223 steps, and the cosines begin at their left edge.
        w, u = np.ix_(*((np.arange(side) - (side - 1) / 2) * 224 / 223 / PIXELS_PER_DEGREE for side in size))
        phase = 2 * np.pi * self.frequency * (u if self.kind == "sin" else u + 112 / PIXELS_PER_DEGREE)
        window = np.exp(-(u**2 + w**2) / (2 * self.sigma**2))
        return np.where(window > 1e-20, window, 0) * getattr(np, self.kind)(phase)  # denormal numbers are slow


class Condition(NamedTuple):
    test: str
    x: float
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
        """Give the contrast beyond which a channel would go below zero.

        Noise is taken to reach three standard deviations.
        """
        return 1 / max(map(abs, self.axis)) / (3 if self.target.kind == "noise" else 1)


def _stimulus(test: str, x: float) -> tuple[object, ...]:
    """Give a Condition's fields from `target` on."""
    match test:
        case "noise_ach":
            return Pattern("noise", x / np.sqrt(2), x * np.sqrt(2)), 100
        case "luminance":
            return Pattern("sin", 2, sigma=1), x, _GREY, _ACHROMATIC
        case "area":
            return Pattern("sin", 8, sigma=np.sqrt(x / np.pi)), 100, _GREY, _ACHROMATIC
        case "masking_coherent":
            return Pattern("cos", 2, sigma=0.5), 32, _EQUAL, _EQUAL, Pattern("cos", 2), x
        case "masking_incoherent":
            return Pattern("cos", 1.2, sigma=0.8), 37, _EQUAL, _EQUAL, Pattern("noise", 0, 12), x
        case "matching":
            return Pattern("sin", x), 10
    return Pattern("sin", x, sigma=1), 100, _GREY, _AXES[test]


@cache
def conditions(tests: tuple[str, ...]) -> list[Condition]:
    table = yaml.safe_load((resources.files(__package__) / "human.yaml").read_text(encoding="utf-8"))
    return [
        Condition(test, x, level, human, *_stimulus(test, x))  # type: ignore[arg-type]
        for test in tests
        for level, contrasts in table[test].get("levels", {np.nan: table[test].get("contrast")}).items()
        for x, human in zip(table[test]["x"], contrasts, strict=True)
    ]


def example(condition: Condition, contrast: float, size: Size) -> Floats:
    """Draw H×W×3 sRGB in [0, 1], for a figure."""
    mask, target = (each.draw(size)[..., None] for each in (condition.mask, condition.target))
    light = (1 + condition.mask_contrast * mask) * condition.ground + contrast * target * condition.axis
    return linear_to_srgb((condition.luminance * light).clip(FLOOR, PEAK) / PEAK)


class PatternScene(Scene):
    """Takes (condition, contrast, 0) in place of a colour, so that an embedder can batch it."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        super().__init__()
        self.is_flat = False
        self._conditions = conditions
        grounds = [(each.luminance, each.ground, each.mask, each.mask_contrast) for each in conditions]
        self._first_with_ground = np.array([grounds.index(each) for each in grounds])

    def codes(self, condition: NDArray[Any] | int, contrast: NDArray[Any] | float) -> NDArray[np.float32]:
        """Give … × 3 codes."""
        return np.stack(np.broadcast_arrays(condition, contrast, 0), axis=-1).astype(np.float32)

    def references(self, condition: NDArray[Any] | int) -> NDArray[np.float32]:
        """Give the codes of the references, which are equal for equal images."""
        return self.codes(self._first_with_ground[condition], 0)

    def _tables(self, size: Size) -> list[NDArray[Any]]:
        """Give the patterns; for each condition, which are its mask and its target; and its three colours."""
        used = [(each.mask, each.target) for each in self._conditions]
        patterns = list(dict.fromkeys(pattern for pair in used for pattern in pair))
        colors = [
            each.luminance / PEAK * np.array([each.ground, np.multiply(each.mask_contrast, each.ground), each.axis])
            for each in self._conditions
        ]
        planes = np.array([each.draw(size) for each in patterns], dtype=np.float32)
        return [planes[:, None], np.array([list(map(patterns.index, pair)) for pair in used]), np.array(colors)]

    def __call__(self, colors: "Tensor", size: Size) -> "Tensor":
        if (key := (size, colors.device)) not in self._on_device:
            self._on_device[key] = tuple(map(colors.new_tensor, self._tables(size)))
        planes, places, own_colors = self._on_device[key]
        condition = colors[:, 0].long()
        contrast = colors[:, 1, None, None, None]
        (mask, target) = places[condition].long().T
        (ground, mask_color, axis) = own_colors[condition, :, :, None, None].unbind(1)
        linear = (
            ground.addcmul(mask_color, planes[mask]).addcmul_(contrast * axis, planes[target]).clamp_(FLOOR / PEAK, 1)
        )
        # The sRGB curve is the lower of its two parts. On a CPU, pow and where would take several times as long.
        upper = linear.clamp_min(_KNEE).log_().div_(2.4).exp_().mul_(1.055).sub_(0.055)
        return upper.clamp_max_(linear.mul_(12.92))
