"""The interface that every VLM backend fills."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from encoder_probe.stimuli.question import Question


@dataclass(frozen=True)
class Reply:
    """None is unknown."""

    text: str
    truncated: bool = False
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    schema_sent: bool = False


Save = Callable[[Question, Reply], None]


class Backend(Protocol):
    identity: dict[str, str]  # what loading found out: the weights' revision, the precision

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        """Saves a reply to every question, or raises ProbeError after saving all that it could. Can be repeated."""
