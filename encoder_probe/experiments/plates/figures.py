"""Pictures of the plates themselves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from encoder_probe.color.deficiency import DEFICIENCIES, simulate
from encoder_probe.color.spaces import linear_to_srgb, srgb_to_xyz
from encoder_probe.plotting import new_figure
from encoder_probe.stimuli.question import Question


def plot_examples(questions: Sequence[Question]) -> Figure:
    """For each kind of palette, its plate of the highest contrast: as shown, in luminance alone, and simulated."""
    by_contrast = sorted(questions, key=lambda question: question.entry["contrast"])
    chosen = {question.entry["axis"]: question for question in by_contrast}
    kinds = [kind for kind in ("hue", *DEFICIENCIES, "control") if kind in chosen]
    figure = new_figure(10, 0.3 + 2 * len(kinds))
    for kind, row in zip(kinds, figure.subplots(len(kinds), 5, squeeze=False), strict=True):
        with Image.open(str(chosen[kind].image)) as image:
            srgb = np.asarray(image.reduce(2)) / 255
        views = {"as shown": srgb, "luminance": linear_to_srgb(srgb_to_xyz(srgb)[..., [1, 1, 1]]).clip(0, 1)}
        views |= {f"{name} simulation": simulate(srgb, name) for name in DEFICIENCIES}
        for axes, (title, view) in zip(row, views.items(), strict=True):
            axes.imshow(view)
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_title(title if kind == kinds[0] else "", fontsize=10)
        row[0].set_ylabel(f"{kind} (ΔE00 {chosen[kind].entry['contrast']:.0f})")
    return figure
