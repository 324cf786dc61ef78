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

SHOWN = 6
COLORS = np.array([[0.8, 0.3, 0.2], [0.7, 0.65, 0.15], [0.25, 0.6, 0.3], [0.2, 0.4, 0.8], [0.6, 0.25, 0.65], [0.5] * 3])


def _file(out: Path, settings: SceneSettings) -> Path:
    key = settings.scene_sha256 or sha256(repr(settings.model_dump(include={"image", "size", "surround"})))
    return out / PICTURES / f"{key[:16]}.png"


def is_kept(settings: SceneSettings) -> bool:
    """Tell whether the scene cannot be drawn from its settings alone."""
    return settings.scene == "image" or settings.is_own


def keep_example(out: Path, settings: SceneSettings) -> None:
    """Save the first backgrounds, or a few colours in the user's own scene, one below the other."""
    if not is_kept(settings) or (path := _file(out, settings)).exists():
        return
    import torch
    from PIL import Image

    scene = Scene(settings)
    images = scene(torch.tensor(COLORS).float(), EXAMPLE_SIZE).numpy() if settings.is_own else scene.examples()[1]
    pixels = np.moveaxis(np.hstack(list(images[:SHOWN])), 0, 2)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        Image.fromarray(np.round(255 * pixels.clip(0, 1)).astype(np.uint8)).save(file, "png")


def examples(out: Path, settings: SceneSettings, colors: NDArray[Any]) -> NDArray[Any]:
    """Draw a few of `colors`, given as a scene takes them, as N×H×W×3 sRGB in [0, 1]. N is 0 if the copies are lost."""
    from PIL import Image

    if not is_kept(settings):
        gain, backgrounds = Scene(settings).examples()
        backgrounds = np.moveaxis(backgrounds, 1, 3)
    elif (path := _file(out, settings)).exists():
        backgrounds = np.asarray(Image.open(path)).reshape(-1, *EXAMPLE_SIZE, 3) / 255
        if settings.is_own:
            return backgrounds
        gain = disc(settings, EXAMPLE_SIZE)[0]
    else:
        return np.empty((0, *EXAMPLE_SIZE, 3))
    picture = colors[:, 3].astype(int) if colors.shape[1] > 3 else np.zeros(len(colors), dtype=int)
    kept = np.flatnonzero(picture < len(backgrounds))
    kept = kept[np.argsort(picture[kept], kind="stable")]  # so that an even spread meets every picture
    rows = kept[np.linspace(0, len(kept), min(SHOWN, len(kept)), endpoint=False).astype(int)]
    return (backgrounds[picture[rows]] + gain[..., None] * colors[rows, None, None, :3]).clip(0, 1)
