"""What the encoders saw, for the report. A study keeps small copies of the user's pictures for it."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from encoder_probe.hashing import sha256
from encoder_probe.stimuli.scene_settings import SceneSettings
from encoder_probe.stimuli.scenes import EXAMPLE_SIZE, Scene, disc
from encoder_probe.store.atomic import replacing

_PICTURES_KEPT = 6


def _file(out: Path, settings: SceneSettings) -> Path:
    return (
        out
        / "parts"
        / "pictures"
        / f"{sha256(repr(settings.model_dump(include={'image', 'size', 'surround'})))[:16]}.png"
    )


def keep_example(out: Path, settings: SceneSettings) -> None:
    """The first backgrounds, one below the other."""
    if settings.scene == "image" and not (path := _file(out, settings)).exists():
        backgrounds = np.hstack(list(Scene(settings).examples()[1][:_PICTURES_KEPT]))
        png = io.BytesIO()
        Image.fromarray(np.round(255 * np.moveaxis(backgrounds, 0, 2)).astype(np.uint8)).save(png, "png")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(png.getvalue())


def examples(out: Path, settings: SceneSettings, colors: NDArray[Any], pictures: int) -> NDArray[Any]:
    """N×H×W×3 sRGB in [0, 1]: the N×3 sRGB `colors` in the scene, on its first `pictures`. Empty if those are lost."""
    if settings.scene != "image":
        gain, backgrounds = Scene(settings).examples()
        backgrounds = np.moveaxis(backgrounds, 1, 3)
    elif (path := _file(out, settings)).exists():
        gain, backgrounds = (
            disc(settings, EXAMPLE_SIZE)[0],
            np.asarray(Image.open(path)).reshape(-1, *EXAMPLE_SIZE, 3) / 255,
        )
    else:
        return np.empty((0, *EXAMPLE_SIZE, 3))
    return (
        backgrounds[np.arange(len(colors)) % min(pictures, len(backgrounds))] + gain[..., None] * colors[:, None, None]
    ).clip(0, 1)
