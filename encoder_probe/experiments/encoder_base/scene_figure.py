"""What a section says about the scene: example images, and the settings that reproduce it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from numpy.typing import NDArray

from encoder_probe.experiments.encoder_base.examples import examples
from encoder_probe.plotting import new_figure, text
from encoder_probe.stimuli.scene_settings import SceneSettings

_SHOWN = 6


def plot_scenes(out: Path, rows: Sequence[tuple[SceneSettings, NDArray[Any]]]) -> Figure:
    """A row for each scene, with a few of its colours, which are given as the scene takes them."""
    figure = new_figure(8.5, 0.15 + 1.35 * len(rows))
    for panels, (scene, colors) in zip(figure.subplots(len(rows), _SHOWN, squeeze=False), rows, strict=True):
        for axes, image in zip(panels, examples(out, scene, colors, _SHOWN), strict=False):
            axes.imshow(image, interpolation="none")
        for axes in panels:
            axes.set(xticks=[], yticks=[], frame_on=False)
        panels[0].set_ylabel(text(scene.scene))
    return figure


def changed_settings(protocol: SceneSettings) -> dict[str, object]:
    """Those that differ from the defaults, by their keys. A study knows its pictures only by their hashes."""
    changed = protocol.model_dump(exclude_defaults=True, exclude={"sampling"})
    return {f"protocol.{key}": "YOUR_PICTURES" if key == "image" else value for key, value in changed.items()}
