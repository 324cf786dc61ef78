"""A study's tracks, and the trials that a model's replies make of them. A track is one threshold to be measured."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from encoder_probe.experiments.psychometric import Design
from encoder_probe.experiments.psychometric.staircase import Outcome, Staircase
from encoder_probe.models.vlm.reading import final_text, why_unscored
from encoder_probe.stimuli.discs import LINES, SIDES, Ladder, direction_ladder, draw, line_ladder
from encoder_probe.stimuli.question import stable_hash
from encoder_probe.store.replies import Replies, Reply

SITES = ("vision tower", "projector", "language 25%", "language 50%", "language 75%", "language 100%")
_NAMED_CHOICE = re.compile(r"""\b(?:choice|answer|boxed)\W*(?:is\W+|text\W+)?(left|right)\b(?!\W*or\b)""")
_SIDE_WORD = re.compile(r"\b(left|right)\b")
_NO_ANSWER = re.compile(r"\b(?:not|no|neither|cannot|unable)\b|n['’]t\b")


@dataclass(frozen=True)
class Track:
    name: str
    ladder: Ladder
    seed: int

    def image(self, number: int, rung: int, side: str | None) -> NDArray[np.uint8]:
        return draw(self.ladder, rung, side, self.seed, number)

    def side(self, number: int) -> str:
        """Give a trial's side.

        Trials come in pairs at one level, with one on each side, so a bias to one side cannot pass for seeing.
        """
        return SIDES[(number + stable_hash(f"{self.seed} {number // 2}")) % 2]


def directions(design: Design) -> list[float]:
    return [360 * place / design.directions for place in range(design.directions)]


def track_name(chroma: float, hue: float, direction: float) -> str:
    """Name a track. Grey has no hue, so its tracks are measured once."""
    return f"C{chroma:.10g} h{hue if chroma else 0:.10g} d{direction:.10g}"


@lru_cache(maxsize=4)
def tracks_of(design: Design) -> dict[str, Track]:
    with_dots = design.task == "dots"
    cells = {track_name(*cell): cell for cell in product(design.chromas, design.hues, directions(design))}
    ladders = {name: direction_ladder(design.lightness, *cell, with_dots=with_dots) for name, cell in cells.items()}
    if with_dots and design.lines:
        ladders |= {line: line_ladder(design.lightness, line) for line in LINES}
    return {name: Track(name, ladder, stable_hash(f"{design.seed} {name}")) for name, ladder in ladders.items()}


def trace_plan(track: Track, trials: int) -> tuple[list[int], list[str]]:
    """Give the rung and the side of each of the trace's images: `trials` pairs, evenly spaced in log level."""
    log_levels = np.log(track.ladder.levels)
    wanted = np.linspace(log_levels[0], log_levels[-1], trials).repeat(2)
    nearest_rungs = np.abs(wanted[:, None] - log_levels).argmin(axis=1)
    return nearest_rungs.tolist(), list(SIDES) * trials


def chosen_side(text: str) -> str | None:
    """Find the side that a reply gives as its choice. Failing that, take the only side named, if nothing is denied."""
    text = text.lower()
    sides = set(_NAMED_CHOICE.findall(text))
    if not sides and not _NO_ANSWER.search(text):
        sides = set(_SIDE_WORD.findall(text))
    return sides.pop() if len(sides) == 1 else None


def spoken_outcome(side: str, replies: Sequence[Reply]) -> Outcome:
    if why_unscored(replies[0]):
        return Outcome.UNSCORED
    said = chosen_side(final_text(replies[0]))
    return Outcome(said == side) if said else Outcome.INVALID


def mirror_outcome(side: str, replies: Sequence[Reply]) -> Outcome:
    """Tell whether the log-odds of the true side are higher for the image than for its mirror."""
    other = "right" if side == "left" else "left"

    def log_odds(reply: Reply) -> float:
        log_probabilities = reply.log_probabilities or {}
        return log_probabilities[side] - log_probabilities[other]

    image, mirror = map(log_odds, replies)
    return Outcome.INVALID if image == mirror else Outcome(image > mirror)


class Method(NamedTuple):
    """How a trial is put and judged."""

    views: tuple[str, ...]  # each is one question; "mirror" is the image flipped
    outcome: Callable[[str, Sequence[Reply]], Outcome]


SPOKEN = Method(("image",), spoken_outcome)
MIRROR = Method(("image", "mirror"), mirror_outcome)


class Trial(NamedTuple):
    rung: int
    side: str
    outcome: Outcome


def question_id(track: Track, number: int, rung: int, view: str) -> str:
    """Name a question by its level too, so that saved replies are enough to take a staircase up again."""
    return f"{track.name}/{number}/{rung}/{view}"


def rungs_asked(replies: Replies) -> dict[tuple[str, int], int]:
    """List the rungs by track and pair of trials. Where two runs asked a pair, the first stands."""
    rungs: dict[tuple[str, int], int] = {}
    for asked_id in replies:
        name, number, rung, _ = asked_id.split("/")
        rungs.setdefault((name, int(number) // 2), int(rung))
    return rungs


def answered_trials(
    track: Track, method: Method, replies: Replies, rungs: Mapping[tuple[str, int], int], numbers: range
) -> Iterator[Trial]:
    for number in numbers:
        rung = rungs.get((track.name, number // 2), 0)
        names = [question_id(track, number, rung, view) for view in method.views]
        if all(name in replies for name in names):
            side = track.side(number)
            yield Trial(rung, side, method.outcome(side, [replies[name] for name in names]))


def all_trials(design: Design, method: Method, replies: Replies) -> dict[str, list[Trial]]:
    rungs = rungs_asked(replies)
    numbers = range(design.trials)
    tracks = tracks_of(design)
    return {name: list(answered_trials(track, method, replies, rungs, numbers)) for name, track in tracks.items()}


def staircase_after(track: Track, trials: Sequence[Trial]) -> Staircase:
    staircase = Staircase(track.ladder.levels)
    for trial in trials:
        staircase.record(trial.rung, trial.outcome)
    return staircase
