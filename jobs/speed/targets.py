"""A measured figure beside the bound that it should keep."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jobs.support.markdown import print_rows

CELL_TOLERANCE, MEAN_TOLERANCE = 0.01, 0.002  # of IoU, adaptive against exact
_KEEPS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Target:
    name: str
    figure: float
    relation: Literal["≥", "≤", "<"]
    bound: float

    @property
    def met(self) -> bool:
        return bool(_KEEPS[self.relation](self.figure, self.bound))


def print_targets(targets: Sequence[Target]) -> None:
    print_rows(
        [
            {
                "target": target.name,
                "bound": f"{target.relation} {target.bound:.3g}",
                "measured": f"{target.figure:.3g}",
                "verdict": "met" if target.met else "MISSED",
            }
            for target in targets
        ]
    )
