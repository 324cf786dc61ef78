"""Which term is the right one for a colour. `human` is colour × term: people's shares, or NaN where there are none."""

import numpy as np
from numpy.typing import NDArray

from encoder_probe.color.spaces import Floats

NO_TERM = -1


def has_answers(human: Floats) -> NDArray[np.bool_]:
    """Tell which colours people have a term for."""
    return np.isfinite(human[:, 0])


def commonest_terms(human: Floats) -> NDArray[np.intp]:
    """Give each colour's commonest term, the first in a tie, or NO_TERM."""
    return np.where(has_answers(human), human.argmax(axis=1), NO_TERM)


def right_terms(human: Floats) -> NDArray[np.bool_]:
    """Tell whether each term is right: people's commonest, or tied for that. `human` may also be one colour's row."""
    return human == human.max(axis=-1, keepdims=True)
