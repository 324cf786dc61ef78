"""What is asked, and what comes back."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Question:
    id: str
    prompt: str
    image: Path | None = None  # a PNG
    schema: dict[str, Any] | None = None  # of the JSON wanted
    stratum: str = ""  # a limit spreads over strata
    group: str = ""  # questions that are related, and that balance one another
    entry: Any = None  # the benchmark's own record of it, for its baselines and its grader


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


def stable_hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def select_evenly(questions: Sequence[Question], limit: int | None) -> list[Question]:
    """Takes from each stratum in turn, group by group. A higher limit keeps all that a lower one chose."""
    strata = defaultdict(list)
    for question in sorted(questions, key=lambda each: stable_hash(each.group)):
        strata[question.stratum].append(question)
    turns = zip_longest(*(strata[name] for name in dict.fromkeys(each.stratum for each in questions)))
    return [question for turn in turns for question in turn if question][:limit]
