"""The whole method on encoders of colours alone, whose true thresholds come from trials drawn one at a time."""

from types import SimpleNamespace

import colour
import numpy as np

from encoder_probe.color.spaces import srgb_to_lab
from encoder_probe.experiments.discrimination import DiscriminationSettings
from encoder_probe.experiments.discrimination.cube import with_scores
from encoder_probe.experiments.discrimination.measure import measure

REFERENCE = np.array([50.0, 20, 0])
HEADINGS = np.array([(0, 1, 0), (0, -0.5, 0.75**0.5), (0, -0.5, -(0.75**0.5)), (1, 0, 0), (-1, 0, 0)])
# Each gives count × D: what a view adds to the embedding, whose first three numbers are CIELAB.
NOISES = {
    "a place in a square": lambda random, count: random.uniform(-3, 3, (count, 2)) @ np.eye(5)[3:],
    "along the colour too": lambda random, count: random.normal(0, 2, (count, 3)),
    "in many dimensions": lambda random, count: random.normal(0, 3, (count, 40)) / np.arange(1, 41) ** 0.5,
    "with odd objects": lambda random, count: random.normal(size=(count, 8)) * random.lognormal(0, 0.6, (count, 1)),
    "none": lambda random, count: np.zeros((count, 3)),
    "slight": lambda random, count: random.normal(0, 0.5, (count, 3)),
}


def smooth(lab):
    return lab


def stepped(lab):
    """Round to 7 units, on a grid that is off the reference."""
    return 7 * np.round((lab - REFERENCE + (1.3, -0.9, 0.4)) / 7)


def embedded(lab, noise, code):
    return noise + np.pad(code(lab), ((0, 0), (0, noise.shape[1] - 3)))


def simulated(draw_noise, code=smooth, seed=0):
    """Measure and score one row. `draw_noise(count)` is called for the images in their order."""
    options = {"variations": ["place"], "hues": [0], "directions": 3}
    settings = DiscriminationSettings.parse({"discrimination": options, "protocol": {"seed": seed}})
    embedder = SimpleNamespace(
        encoder=SimpleNamespace(is_baseline=True),
        batch_size=10**6,
        embed_finite=lambda srgb: embedded(srgb_to_lab(srgb), draw_noise(len(srgb)), code),
        points=lambda embeddings: embeddings,
    )
    arrays = {}
    for _ in measure(embedder, settings, arrays):
        pass
    return with_scores(arrays, settings.shared())


def true_thresholds(noise, code=smooth):
    """Give the overall threshold, and then that of each heading, in ΔE00."""
    first, second, third = (NOISES[noise](np.random.default_rng(seed), 20_000) for seed in range(3))
    first, second = (embedded(REFERENCE[None], each, code) for each in (first, second))
    pair = np.square(first - second).sum(axis=1)

    def accuracy(lab):
        odd = embedded(lab[None], third, code)
        nearest = np.minimum(*(np.square(odd - each).sum(axis=1) for each in (first, second)))
        return np.where(pair == nearest, 1 / 3, pair < nearest).mean()

    steps = np.geomspace(0.5, 25, 400)
    tracks = REFERENCE + HEADINGS[:, None] * steps[:, None]
    levels = colour.delta_E(REFERENCE, tracks)

    def threshold(headings):
        low, high = 0.0, 12.0
        for _ in range(12):
            level = (low + high) / 2
            shown = [REFERENCE + HEADINGS[each] * np.interp(level, levels[each], steps) for each in headings]
            low, high = (level, high) if np.mean([accuracy(lab) for lab in shown]) < 2 / 3 - 1e-9 else (low, level)
        return high

    return np.array([threshold(range(5)), *(threshold([each]) for each in range(5))])


def by_distance(row):
    """Give (overall, then each heading) × (threshold, low, high)."""
    names = ("overall_threshold", "threshold", "lightness_threshold")
    ends = [np.concatenate([np.ravel(row[name + end][0, 0]) for name in names]) for end in ("", "_low", "_high")]
    return np.transpose(ends)
