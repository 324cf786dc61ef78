"""Random numbers that are the same on every machine and in every version of numpy."""

import numpy as np

from encoder_probe.color.spaces import Floats


def stream(*key: int) -> np.random.PCG64:
    return np.random.PCG64(np.random.SeedSequence(key))


def uniform(bits: np.random.PCG64, *shape: int) -> Floats:
    """Draw numbers in [0, 1). numpy guarantees the raw stream across versions, but not its distributions."""
    return (bits.random_raw(shape) >> np.uint64(11)) / 2.0**53
