"""What the encoders saw, for the report. A study keeps small copies of the user's pictures and own scenes for it."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoder_probe.hashing import sha256
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import EXAMPLE_SIZE, Scene, disc
from encoder_probe.store.files import replacing
from encoder_probe.store.study import PICTURES

SHOWN = 6  # images of a scene
# 6×3 sRGB in [0, 1], for a stage that has no colours of its own to show.
COLORS = np.array([[0.8, 0.3, 0.2], [0.7, 0.65, 0.15], [0.25, 0.6, 0.3], [0.2, 0.4, 0.8], [0.6, 0.25, 0.65], [0.5] * 3])


def _file(out: Path, settings: SceneSettings) -> Path:
    key = settings.scene_sha256 or sha256(repr(settings.model_dump(include={"image", "size", "surround"})))
    return out / PICTURES / f"{key[:16]}.png"


def is_kept(settings: SceneSettings) -> bool:
    """Tell whether the study keeps a copy of the scene, because it cannot be drawn from its settings alone."""
    return settings.scene == "image" or settings.is_users_scene


def keep_example(out: Path, settings: SceneSettings) -> None:
    """Save the first backgrounds, or a few colours in the user's own scene, one below the other."""
    if not is_kept(settings):
        return
    path = _file(out, settings)
    if path.exists():
        return
    import torch
    from PIL import Image

    scene = Scene(settings)
    if settings.is_users_scene:
        images = scene(torch.tensor(COLORS).float(), EXAMPLE_SIZE).numpy()
    else:
        _, images = scene.examples()
    strip = np.hstack(list(images[:SHOWN]))  # 3 × NH × W
    pixels = np.round(255 * np.moveaxis(strip, 0, 2).clip(0, 1)).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        Image.fromarray(pixels).save(file, "png")


def examples(out: Path, settings: SceneSettings, colors: NDArray[Any]) -> NDArray[Any]:
    """Draw a few of `colors` in the scene, as N×H×W×3 sRGB in [0, 1]. N is 0 if the study's copies are lost.

    `colors` is as a scene takes them: sRGB, and in a fourth column, if there is one, the number of a picture.
    """
    from PIL import Image

    if not is_kept(settings):
        gain, backgrounds = Scene(settings).examples()
        backgrounds = np.moveaxis(backgrounds, 1, 3)
    elif (path := _file(out, settings)).exists():
        backgrounds = np.asarray(Image.open(path)).reshape(-1, *EXAMPLE_SIZE, 3) / 255
        if settings.is_users_scene:
            return backgrounds
        gain = disc(settings, EXAMPLE_SIZE)[0]
    else:
        return np.empty((0, *EXAMPLE_SIZE, 3))
    pictures = colors[:, 3].astype(int) if colors.shape[1] > 3 else np.zeros(len(colors), dtype=int)
    drawable = np.flatnonzero(pictures < len(backgrounds))
    drawable = drawable[np.argsort(pictures[drawable], kind="stable")]  # so that an even spread meets every picture
    spread = np.linspace(0, len(drawable), min(SHOWN, len(drawable)), endpoint=False).astype(int)
    rows = drawable[spread]
    return (backgrounds[pictures[rows]] + gain[..., None] * colors[rows, None, None, :3]).clip(0, 1)
