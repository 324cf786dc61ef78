"""What a stage declares about each of its scores. Who leads and who gains is decided in verdict.py."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from encoder_probe.color.spaces import Floats
from encoder_probe.errors import ProbeError

Rows = NDArray[np.intp]  # positions in a cube
Test = dict[str, Floats]  # by TEST_KEYS
TEST_KEYS = ("difference", "low", "high", "p")

# Common bounds.
SHARE = (0.0, 1.0)
POSITIVE = (0.0, math.inf)
CORRELATION = (-1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Score:
    """One score of every row of a cube. Intervals, tests, ties, gains, curves and the card all follow from it.

    Parameters
    ----------
    name
        As it would stand in a sentence, such as "mean IoU".
    better
        "higher" or "lower".
    bounds
        The least and the largest value that it can have. Intervals stay within them.
    by_unit
        row × unit values, whose mean is the score. Units are independent, and the same for every row, so tests
        are paired. A row with a NaN has no score.
    ends
        3 × row: the value and the ends of its 95% interval, by a method of your own. An infinite value is a
        threshold that was not reached. With neither `by_unit` nor `compare`, rows are tested as independent.
    compare
        In place of `by_unit`: takes two arrays of rows' places, and tests the first minus the second, pair by pair.
        It gives a dict of arrays: `difference`, `low`, `high` and `p`.
    chance
        The score of a model that knows nothing.
    yardsticks
        Other levels to read it against, by name.
    main
        Whether it is on the card. A stage has one or a few such, and the first leads its finding.
    error
        For each row, how far its measurement may be off, beyond what shows in `by_unit`.

    Examples
    --------
    >>> from encoder_probe.extend import Score
    >>> Score("accuracy", "higher", (0, 1), by_unit=[[1, 1, 0, 1], [0, 1, 0, 0]], chance=0.5).values.tolist()
    [0.75, 0.25]
    """

    name: str
    better: Literal["higher", "lower"]
    bounds: tuple[float, float] = (-math.inf, math.inf)
    _: KW_ONLY
    by_unit: ArrayLike | None = None
    ends: ArrayLike | None = None
    compare: Callable[[Rows, Rows], Test] | None = None
    chance: float = math.nan
    yardsticks: Mapping[str, float] = field(default_factory=dict)
    main: bool = True
    error: ArrayLike = 0

    def __post_init__(self) -> None:
        if self.better not in ("higher", "lower"):
            raise ProbeError(f"The score {self.name!r} needs better='higher' or 'lower', not {self.better!r}.")
        if self.by_unit is None and self.ends is None:
            raise ProbeError(f"The score {self.name!r} needs by_unit or ends.")
        if self.by_unit is not None and np.ndim(self.by_unit) != 2:
            raise ProbeError(f"by_unit of the score {self.name!r} must be row × unit, not {np.shape(self.by_unit)}.")
        if self.ends is not None and np.shape(self.ends)[:-1] != (3,):
            raise ProbeError(f"ends of the score {self.name!r} must be 3 × row, not {np.shape(self.ends)}.")
        dims = getattr(self.by_unit, "dims", None)  # of a DataArray
        if dims is not None and dims[1] == "encoder":
            raise ProbeError(f"by_unit of the score {self.name!r} must have encoder as its first dimension.")

    @property
    def values(self) -> Floats:
        if self.ends is not None:
            return np.asarray(self.ends, float)[0]
        return np.asarray(self.by_unit, float).mean(axis=1)

    @property
    def sign(self) -> int:
        """Give the factor that makes a higher value the better one."""
        return 1 if self.better == "higher" else -1
