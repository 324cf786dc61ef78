"""What both kinds of stage do with their scores."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import xarray as xr

from encoder_probe.errors import ProbeError, describe
from encoder_probe.scores import findings
from encoder_probe.scores.score import Score
from encoder_probe.scores.shipped import with_shipped
from encoder_probe.scores.verdict import Verdict, judge_all
from encoder_probe.wording import count

_MOST_FAULTS_TOLD = 4


class Judged(Protocol):
    @property
    def source(self) -> str: ...

    @property
    def scores(self) -> Callable[[xr.Dataset], Iterable[Score]] | None: ...

    @property
    def remarks(self) -> Callable[[xr.Dataset], str] | None: ...

    @property
    def opening(self) -> Callable[[xr.Dataset, Sequence[Verdict]], str] | None: ...

    @property
    def faults(self) -> Callable[[xr.Dataset], dict[str, str]] | None: ...


def verdicts_of(stage: Judged, cube: xr.Dataset) -> list[Verdict]:
    if stage.scores is None:
        return []
    if not stage.source:
        return judge_all(stage.scores(with_shipped(cube)), cube)
    try:
        scores = stage.scores(cube)
        return judge_all([scores] if isinstance(scores, Score) else scores, cube)
    except Exception as error:
        raise ProbeError(f"The scores of stage={stage.source} fail ({describe(error)}). Its cube is saved.") from error


def _opening(stage: Judged, cube: xr.Dataset, verdicts: Sequence[Verdict]) -> str:
    """Give what must be read before any score: the rows' faults, and the stage's advice."""
    sentences = list(filter(None, stage.faults(cube).values())) if stage.faults else []
    if (untold := len(sentences) - _MOST_FAULTS_TOLD) > 0:
        sentences[_MOST_FAULTS_TOLD:] = [f"There is a fault in {count(untold, 'more row')}."]
    if stage.opening and verdicts:
        sentences.append(stage.opening(cube, verdicts))
    return " ".join(sentences)


def headline_of(stage: Judged, cube: xr.Dataset, verdicts: Sequence[Verdict]) -> str:
    """Sum up a stage that has a main score."""
    return f"{_opening(stage, cube, verdicts)} {findings.headline(verdicts)}".strip()


def finding_of(stage: Judged, cube: xr.Dataset, verdicts: Sequence[Verdict]) -> list[str]:
    """Give the opening, a paragraph for each main score, and then what only this stage can say."""
    remarks = stage.remarks(cube) if stage.remarks else ""
    return list(filter(None, [_opening(stage, cube, verdicts), *findings.finding(verdicts), remarks]))
