"""Outlines of objects that differ in shape. Each fills the square from −1 to 1 one way, and covers its centre."""

from collections.abc import Callable

import numpy as np

from encoder_probe.color.spaces import Floats


def _round(radius: Callable[[Floats], Floats | float], corners: int = 72) -> Floats:
    angle = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.stack([np.sin(angle), np.cos(angle)], axis=1) * np.reshape(radius(angle), (-1, 1))


def _polygon(corners: int) -> Floats:
    return _round(lambda _: 1, corners)


def _star(points: int, inner: float) -> Floats:
    return _round(lambda angle: np.where(np.arange(len(angle)) % 2, inner, 1), 2 * points)


def _mirrored(*right_half: tuple[float, float]) -> Floats:
    return np.array([*right_half, *((-x, y) for x, y in reversed(right_half))])


def _fitted(outline: Floats) -> Floats:
    low, high = outline.min(axis=0), outline.max(axis=0)
    return (outline - (low + high) / 2) * 2 / (high - low).max()


DISC = _polygon(180)
_OUTLINES = {
    "disc": DISC,
    "oval": DISC * (0.55, 1),
    "dome": np.maximum(DISC, (-1, 0)),
    "triangle": _polygon(3),
    "square": _mirrored((1, 1), (1, -1)),
    "diamond": _polygon(4),
    "pentagon": _polygon(5),
    "bar": _mirrored((1, 0.35), (1, -0.35)),
    "sparkle": _star(4, 0.4),
    "star": _star(5, 0.5),
    "sun": _star(12, 0.7),
    "flower": _round(lambda angle: 0.75 + 0.25 * np.cos(6 * angle)),
    "clover": _round(lambda angle: 0.7 + 0.3 * np.cos(3 * angle)),
    "cross": _mirrored((0.35, 1), (0.35, 0.35), (1, 0.35), (1, -0.35), (0.35, -0.35), (0.35, -1)),
    "arrow": _mirrored((0, 1), (0.9, 0), (0.4, 0), (0.4, -1)),
    "heart": _mirrored((0, 0.5), (0.3, 0.9), (0.7, 0.9), (1, 0.55), (0.95, 0.1), (0, -0.95)),
    "hourglass": _mirrored((0.8, 1), (0.2, 0), (0.8, -1)),
    "house": _mirrored((0, 1), (1, 0.1), (0.7, 0.1), (0.7, -1)),
    "shirt": _mirrored((0, 0.7), (0.25, 0.9), (0.6, 0.85), (1, 0.35), (0.75, 0.15), (0.55, 0.35), (0.55, -0.9)),
    "trousers": _mirrored((0.5, 1), (0.7, -1), (0.2, -1), (0, -0.25)),
    "bottle": _mirrored((0.15, 1), (0.15, 0.55), (0.45, 0.2), (0.45, -1)),
    "goblet": _mirrored((0.7, 1), (0.6, 0.2), (0.12, -0.25), (0.12, -0.8), (0.5, -1)),
    "tree": _mirrored((0, 1), (0.5, 0.3), (0.25, 0.3), (0.85, -0.6), (0.15, -0.6), (0.15, -1)),
    "boot": np.array([(-0.8, 1), (0.2, 1), (0.2, -0.2), (1, -0.55), (1, -1), (-0.8, -1)]),
}
SHAPES = {name: _fitted(outline) for name, outline in _OUTLINES.items()}  # corner × 2, with y upwards
