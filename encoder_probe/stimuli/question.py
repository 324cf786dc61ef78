"""What a VLM is asked."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from encoder_probe.errors import ProbeError
from encoder_probe.hashing import sha256
from encoder_probe.store.replies import Failure, Reply


@dataclass(frozen=True)
class Question:
    id: str
    prompt: str
    image: Path | bytes | None = None  # a PNG, or its file
    schema: dict[str, Any] | None = None  # of the JSON wanted
    stratum: str = ""  # a limit on the number of questions takes evenly from the strata
    group: str = ""  # questions that are related, and that balance one another
    entry: Any = None  # the benchmark's own record of it, for its baselines and its grader
    image_sha256: str = ""  # if a manifest lists it, so that the image need not be read

    @property
    def options(self) -> list[str]:
        """List the options, if the question is a choice."""
        properties = (self.schema or {}).get("properties", {})
        return properties.get("choice", {}).get("enum", [])

    def png(self) -> bytes:
        assert self.image is not None
        data = self.image if isinstance(self.image, bytes) else self.image.read_bytes()
        if self.image_sha256 not in ("", sha256(data)):
            raise ProbeError(f"{self.image!s} is not the image that its manifest lists.")
        return data

    @property
    def sha256(self) -> str:
        """Hash the image and the prompt. A question with no image hashes the word None in its place."""
        image = self.image_sha256 or (self.image and sha256(self.png()))
        return sha256(f"{image} {self.prompt}")


Save = Callable[[Question, Reply | Failure], None]  # how a backend hands over what came back


def stable_hash(text: str) -> int:
    return int(sha256(text)[:16], 16)


def select_evenly(questions: Sequence[Question], limit: int | None) -> list[Question]:
    """Take from each stratum in turn, group by group. A higher limit keeps all that a lower one chose."""
    strata: dict[str, list[Question]] = {question.stratum: [] for question in questions}
    for question in sorted(questions, key=lambda question: stable_hash(question.group)):
        strata[question.stratum].append(question)
    interleaved = []
    for turn in zip_longest(*strata.values()):
        interleaved += [question for question in turn if question is not None]
    return interleaved[:limit]


def choice_schema(options: Sequence[str]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {"choice": {"type": "string", "enum": list(options)}},
        "required": ["choice"],
        "additionalProperties": False,
    }


def choice_reply(option: str) -> str:
    return json.dumps({"choice": option}, ensure_ascii=False)
