"""What both kinds of stage do with their scores."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import xarray as xr

from encoder_probe.errors import ProbeError, describe
from encoder_probe.scores import findings
from encoder_probe.scores.score import Score
from encoder_probe.scores.verdict import Verdict, judge_all


class Judged(Protocol):
    @property
    def source(self) -> str: ...

    @property
    def scores(self) -> Callable[[xr.Dataset], Iterable[Score]] | None: ...

    @property
    def remarks(self) -> Callable[[xr.Dataset], str] | None: ...


def verdicts_of(stage: Judged, cube: xr.Dataset) -> list[Verdict]:
    if stage.scores is None:
        return []
    if not stage.source:
        return judge_all(stage.scores(cube), cube)
    try:
        scores = stage.scores(cube)
        return judge_all([scores] if isinstance(scores, Score) else scores, cube)
    except Exception as error:
        raise ProbeError(f"The scores of stage={stage.source} fail ({describe(error)}). Its cube is saved.") from error


def finding_of(stage: Judged, cube: xr.Dataset, verdicts: Sequence[Verdict]) -> list[str]:
    """Give a paragraph for each main score, and then what only this stage can say."""
    return list(filter(None, [*findings.finding(verdicts), stage.remarks(cube) if stage.remarks else ""]))
