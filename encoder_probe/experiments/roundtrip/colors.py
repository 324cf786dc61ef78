"""The colours that are sent, and those that are held out to test the correcting table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from encoder_probe.color.spaces import Floats, in_gamut, lab_to_srgb, lattice
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import hashed_layers

_HELD_OUT = 32
_KEY = 4  # of the random stream


def held_out() -> Floats:
    return uniform(stream(0, _KEY), _HELD_OUT, 3)


def colors_of(shared: Mapping[str, Any]) -> tuple[list[str], Floats]:
    """Give the labels, and colour × 3 sRGB."""
    if not shared["references"]:
        srgb = lattice(shared["steps"], float)
        return [f"#{bytes(each).hex()}" for each in np.round(255 * srgb).astype(np.uint8)], srgb
    names = [name for name, *_ in shared["references"]]
    srgb = lab_to_srgb(np.array([lab for _, *lab in shared["references"]]))
    if not (inside := in_gamut(srgb, 1e-3)).all():
        raise ProbeError(f"The reference {names[int(inside.argmin())]} is outside sRGB, so it cannot be shown.")
    return names, srgb.clip(0, 1)


def stimulus_arrays(shared: Mapping[str, Any]) -> list[ArrayLike]:
    return [colors_of(shared)[1], held_out(), *hashed_layers(SceneSettings.parse(shared))]
