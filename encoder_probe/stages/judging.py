"""Judges a stage's scores, and puts its finding together. Stages on encoders and on VLMs share this."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import xarray as xr

from encoder_probe.errors import ProbeError, describe
from encoder_probe.scores import findings
from encoder_probe.scores.score import Score
from encoder_probe.scores.shipped import with_shipped
from encoder_probe.scores.verdict import Verdict, judge_all
from encoder_probe.wording import count

_MOST_FAULTS_LISTED = 4


class Judged(Protocol):
    """What this module needs of a stage. `source` is empty unless the stage is the user's own."""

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
    try:  # the user's own code
        scores = stage.scores(cube)
        if isinstance(scores, Score):
            scores = [scores]
        return judge_all(scores, cube)
    except Exception as error:
        raise ProbeError(f"The scores of stage={stage.source} fail ({describe(error)}). Its cube is saved.") from error


def _opening(stage: Judged, cube: xr.Dataset, verdicts: Sequence[Verdict]) -> str:
    """Give what must be read before any score: the rows' faults, and the stage's advice."""
    faults = stage.faults(cube) if stage.faults else {}
    sentences = [fault for fault in faults.values() if fault]
    unlisted = len(sentences) - _MOST_FAULTS_LISTED
    if unlisted > 0:
        sentences[_MOST_FAULTS_LISTED:] = [f"There is a fault in {count(unlisted, 'more row')}."]
    if stage.opening and verdicts:
        sentences.append(stage.opening(cube, verdicts))
    return " ".join(sentences)


def headline_of(stage: Judged, cube: xr.Dataset, verdicts: Sequence[Verdict]) -> str:
    """Sum up a stage that has a main score."""
    return f"{_opening(stage, cube, verdicts)} {findings.headline(verdicts)}".strip()


def finding_of(stage: Judged, cube: xr.Dataset, verdicts: Sequence[Verdict]) -> list[str]:
    """Give the opening, a paragraph for each main score, and then what only this stage can say."""
    remarks = stage.remarks(cube) if stage.remarks else ""
    paragraphs = [_opening(stage, cube, verdicts), *findings.finding(verdicts), remarks]
    return [paragraph for paragraph in paragraphs if paragraph]
