"""The scenes as docs/guides/scenes.md describes them, drawn pixel by pixel with none of the product's drawing."""

import colour
import numpy as np
import torch

from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import Scene


def in_disc(size, share=0.5):
    height, width = size
    reach = share * min(size) / 2
    rows = [[(y + 0.5 - height / 2) ** 2 + (x + 0.5 - width / 2) ** 2 for x in range(width)] for y in range(height)]
    return np.array(rows) <= reach**2


def probe_image(scene, size):
    """H×W×3, for mid-grey. The random parts come from here; test_scenes.py checks their statistics."""
    return Scene(SceneSettings(scene=scene))(torch.full((1, 3), 0.5), size)[0].permute(1, 2, 0).double().numpy()


def draw(scene, colors, size, picture=None):
    """N×H×W×3 sRGB, from N×3 colours."""
    if scene in ("flat", "texture"):
        gain = np.ones((*size, 3)) if scene == "flat" else 2 * probe_image(scene, size)
        return np.stack([gain * color for color in colors]).clip(0, 1)
    ground = {
        "disc": lambda: colour.XYZ_to_sRGB(colour.Lab_to_XYZ([50, 0, 0])),
        "mondrian": lambda: probe_image(scene, size),
        "image": lambda: picture / 255,
    }[scene]()
    return np.stack([np.where(in_disc(size)[..., None], color, ground) for color in colors])


def dimmed(srgb, size):
    return 0.9 * srgb[:, :, None, None].expand(-1, -1, *size)


def posterised(srgb, size):
    return (63 * dimmed(srgb, size)).round() / 63
