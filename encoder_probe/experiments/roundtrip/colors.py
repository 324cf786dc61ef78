"""The colours that are sent, and those that are held out to test the correcting table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from encoder_probe.color.spaces import Floats, hex_codes, in_gamut, lab_to_srgb, lattice
from encoder_probe.errors import ProbeError
from encoder_probe.stimuli.draws import stream, uniform
from encoder_probe.stimuli.protocol import SceneSettings
from encoder_probe.stimuli.scenes import hashed_layers

_HELD_OUT_COUNT = 32
_KEY = 4  # of the random stream


def held_out() -> Floats:
    """Return colour × 3 sRGB in [0, 1], which is random but always the same."""
    return uniform(stream(0, _KEY), _HELD_OUT_COUNT, 3)


def colors_of(shared: Mapping[str, Any]) -> tuple[list[str], Floats]:
    """Return the labels of the colours to send, and the colours as colour × 3 sRGB in [0, 1]."""
    if not shared["references"]:
        srgb = lattice(shared["steps"], float)
        return hex_codes(srgb), srgb
    names = [name for name, *_ in shared["references"]]
    srgb = lab_to_srgb(np.array([lab for _, *lab in shared["references"]]))
    inside = in_gamut(srgb, 1e-3)
    if not inside.all():
        raise ProbeError(f"The reference {names[int(inside.argmin())]} is outside sRGB, so it cannot be shown.")
    return names, srgb.clip(0, 1)


def stimulus_arrays(shared: Mapping[str, Any]) -> list[ArrayLike]:
    _, srgb = colors_of(shared)
    return [srgb, held_out(), *hashed_layers(SceneSettings.parse(shared))]
