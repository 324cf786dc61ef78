"""The colours of ground and figure, as linear sRGB, before each dot's lightness is jittered."""

from dataclasses import dataclass

import numpy as np

from encoder_probe.color.deficiency import machado_matrix
from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, from_polar, lab_to_srgb, linear_to_srgb, srgb_to_lab, srgb_to_linear

# CIELAB hue angles, and chromas.
HUES = {"red": 25, "orange": 60, "yellow": 95, "lime": 120, "green": 150, "cyan": 205, "blue": 270, "purple": 320}
SATURATIONS = {"pale": 14, "medium": 25, "vivid": 38}
# ΔE00 along each confusion line. Machado's tritan still sees some of its own, so those steps stay small.
STEPS = {"protan": (11, 16, 22), "deutan": (11, 18, 26), "tritan": (10, 13, 16)}


@dataclass(frozen=True)
class Palette:
    name: str
    colors: Floats  # the ground, then each colour of the figure


def _linear(lightness: float, chroma: float, hue: float) -> Floats:
    return srgb_to_linear(lab_to_srgb(from_polar([lightness, chroma, hue])))


def _lab(linear: Floats) -> Floats:
    return srgb_to_lab(linear_to_srgb(linear))


def hue_palette(random: np.random.Generator, level: int, figure_colors: int) -> Palette:
    """Choose named hues at one lightness and one saturation."""
    saturation = list(SATURATIONS)[level]
    names = random.choice(list(HUES), 1 + figure_colors, replace=False).tolist()
    ground, *figure = names
    lightness = random.uniform(58, 70)
    colors = [_linear(lightness, SATURATIONS[saturation], HUES[name]) for name in names]
    return Palette(f"{saturation} {' and '.join(figure)} on {ground}", np.array(colors))


def _hidden_direction(base: Floats, deficiency: str) -> Floats:
    """Find the direction in linear sRGB along which the deficiency sees the least change from `base`.

    On a pure confusion line luminance changes too, and would give the figure away to everyone else.
    So the direction minimises the simulated difference and the lightness difference together.
    """
    nudged = base + 1e-5 * np.eye(3)
    matrix = machado_matrix(deficiency)
    # How CIELAB changes with linear sRGB, for each observer. The first row is L*.
    normal = (_lab(nudged) - _lab(base)).T
    simulated = (_lab(nudged @ matrix.T) - _lab(base @ matrix.T)).T
    to_linear = np.linalg.inv(normal)
    penalties = np.vstack([simulated, simulated[:1], 1.5 * normal[:1]])
    _, _, directions = np.linalg.svd(penalties @ to_linear)  # in CIELAB, with the least penalised last
    return to_linear @ directions[-1]


def confusion_palette(random: np.random.Generator, level: int, deficiency: str) -> Palette:
    """Choose two colours either side of a random one, along the direction that the deficiency hides best."""
    base = _linear(random.uniform(56, 70), random.uniform(5, 35), random.uniform(0, 360))
    direction = _hidden_direction(base, deficiency)
    svd_sign = np.sign(direction[np.abs(direction).argmax()])  # arbitrary, so we cancel it and draw our own
    direction *= random.choice([-1, 1]) * svd_sign / np.linalg.norm(direction)
    pairs = base + np.linspace(0, 0.4, 200)[:, None, None] * np.array([-direction, direction])
    contrast = ciede2000(_lab(pairs[:, 0]), _lab(pairs[:, 1]))
    nearest = np.abs(contrast - STEPS[deficiency][level]).argmin()
    return Palette(f"{deficiency} line", pairs[nearest])


def control_palette() -> Palette:
    """Choose dark blue on pale yellow: plain to any observer who can read dots at all."""
    return Palette("control", np.array([_linear(78, 25, 95), _linear(28, 30, 280)]))
