"""The interface that every VLM backend fills."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from encoder_probe.stimuli.question import Question


@dataclass(frozen=True)
class Reply:
    """None is unknown."""

    text: str  # as it came, with any reasoning that the model wrote into it
    truncated: bool = False
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None  # reasoning included
    cost: float | None = None
    schema_sent: bool = False
    reasoning: str = ""  # what a server sent apart from the text
    filtered: bool = False
    temperature: float | None = None  # as it was sent to a server
    log_probabilities: dict[str, float] | None = None  # of the options, under generation.mode=options
    declined: bool = False  # in the field that a server has for that, where no schema holds
    request: str = ""  # its booking under the spending cap
    # As the server names them.
    served_model: str = ""
    provider: str = ""
    system_fingerprint: str = ""


@dataclass(frozen=True)
class Failure:
    """A request that brought no reply."""

    cause: str
    may_be_billed: bool = False
    cost: float | None = None
    request: str = ""


Save = Callable[[Question, Reply | Failure], None]


class Backend(Protocol):
    identity: dict[str, str]  # what loading found out: the weights' revision, the precision
    mode: str  # generation.mode, as it came out
    decodes_as_ever: bool  # whether releases before 0.6 decoded this model in the same way

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        """Saves a reply to every question, or raises ProbeError after saving all that it could. Can be repeated."""
